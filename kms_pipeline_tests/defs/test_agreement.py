"""The command line, the dashboard and Dagster say the same of each day."""

import json

from kms_pipeline_tests.dashboard.visitor import serving
from kms_pipeline_tests.defs.site import ALL, ORDERS, deliver_orders
from kms_pipeline_tests.defs.stack import fetch
from kms_pipeline_tests.feed import day

DAYS = [str(day(number)) for number in range(1, 5)]
LETTERS = {"success": "g", "ok": "g", "warning": "g", "skipped": "s", "failed": "r", "late": "l"}
# Dagster has no colour of its own for a skipped or a late day.
IN_DAGSTER = str.maketrans("sl", "g.")


def test_they_agree_after_a_missing_file_a_bad_file_a_skip_two_corrections_and_a_rewind(feed, site):
    def agree(*wanted, dagster=None, status=0):
        """A row for each layer: green, skipped, red, late, or a dot for a day that waits its turn."""
        steps = json.loads(feed.kms("status", "--json", status=status).stdout)
        told = {(step["workflow"], step["data_date"]): step["status"] for step in steps}
        page = json.loads(fetch(f"{address}data/days/{DAYS[-1]}"))["topics"]["t"]["steps"]
        for workflow, row, colours in zip(ALL, wanted, dagster or wanted, strict=True):
            assert "".join(LETTERS.get(told[workflow, name], ".") for name in DAYS) == row
            assert "".join(LETTERS.get(page[name][workflow]["state"], ".") for name in DAYS) == row
            assert site.colours(workflow) == colours.translate(IN_DAGSTER)

    feed.topic(ORDERS, days=4)
    with serving(feed.warehouse) as address:
        deliver_orders(feed, 1, 3, 4)
        site.settle()
        agree("gl..", "g...", "g...", status=1)

        feed.deliver("orders", 2, "id,prize", "2,10")
        site.settle()
        # Dagster also blames a failed run for what it had planned and never reached.
        agree("gr..", "g...", "g...", dagster=["gr.."] * 3, status=1)

        feed.kms("skip", "t/orders", "--day", day(2), "--reason", "garbled")
        site.settle()
        agree("gsgg", "gsgg", "gsgg")

        feed.deliver("orders", 3, "id,price", "3,0")
        assert not site.materialize(3).success
        assert "a correction failed" in site.tick()
        agree("gsrg", "gsrg", "gsrg", status=1)

        deliver_orders(feed, 3)
        assert site.tick() == f"All is loaded, up to {day(4)}."
        agree("gsgg", "gsgg", "gsgg")

        feed.deliver("orders", 3, "id,price", "3,50")
        assert site.materialize(3).success
        agree("gsgg", "gsgg", "gsgg")

        # No tick follows: the command itself brings Dagster in line.
        feed.kms("rewind", "t", "--to", day(2), "--yes")
        agree("gs..", "gs..", "gs..", dagster=["gsrr"] * 3)
