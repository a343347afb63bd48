"""Deletions that depend on the order of deliveries, against plain Python: `within`, and dated histories."""

import random
from itertools import pairwise

import pytest

from kms_pipeline_tests.feed import day, loaded

DAYS = 6


def load_with_a_correction(feed, options, header, some_rows):
    """Yields each day's rows once they are loaded, and then those of a sequence with one day sent again."""
    columns = ", ".join(f"{name}: {'date' if name == 'since' else 'integer'}" for name in header.split(","))
    table = f"file: 'rows_{{date}}.csv', max_deletes: 100%, {options}, columns: {{{columns}}}"
    feed.topic(f"anomalies: false\ntables: {{rows: {{{table}}}}}", days=DAYS)
    days = []
    for number in [*range(1, DAYS + 1), 2]:
        days[number - 1 : number] = [rows := some_rows()]
        feed.deliver(
            "rows", number, header, *(",".join("" if v is None else str(v) for v in row) for row in rows)
        )
        loaded(feed.run_days(number))
        yield days


def test_a_delivery_replaces_the_groups_that_it_holds(feed):
    draw = random.Random(1)

    def some_rows():
        return [
            (id, draw.choice([1, 2, 3, None]), draw.randrange(2))
            for id in draw.sample(range(12), draw.randrange(7))
        ]

    for days in load_with_a_correction(
        feed, "key: id, delivery: full, within: part", "id,part,size", some_rows
    ):
        table = {}
        for rows in days:
            sent = {part for _, part, _ in rows}
            table = {id: row for id, row in table.items() if row[1] not in sent} | {
                row[0]: row for row in rows
            }
        assert set(feed.rows("SELECT id, part, size FROM t_raw.rows")) == set(table.values())


@pytest.mark.parametrize("delivery", ["full", "delta, delete_when: size IS NULL"])
def test_deletions_without_a_date_leave_a_history_whose_ranges_never_overlap(feed, delivery):
    draw, is_full = random.Random(2), delivery == "full"

    def some_rows():
        versions = [(draw.randrange(6), day(draw.choice([0, 3, 8])), draw.randrange(2)) for _ in range(7)]
        rows = versions + [(draw.randrange(6), None, None) for _ in range(0 if is_full else 3)]
        return draw.sample(rows, len(rows))

    options = f"key: id, history: {{valid_from: since}}, delivery: {delivery}"
    for days in load_with_a_correction(feed, options, "id,since,size", some_rows):
        versions, present = {}, set()
        for rows in days:
            versions |= {(id, since): size for id, since, size in rows if since}
            latest = dict(sorted(versions))
            # A key is back with its latest version. In a full delivery, any version says that it exists.
            present = {id for id, since, _ in rows if is_full or since == latest.get(id, 0)} | (
                set() if is_full else present
            )
            present -= {id for id, since in {id: since for id, since, _ in rows}.items() if not since}
        history = feed.rows("SELECT id, valid_from, size, valid_to FROM t_raw.rows_hist ORDER BY 1, 2")
        assert {(id, since): size for id, since, size, _ in history} == versions
        assert all(one[1] <= one[3] <= two[1] for one, two in pairwise(history) if one[0] == two[0])
        current = feed.rows("SELECT id, since, size FROM t_raw.rows ORDER BY 1")
        assert current == [row[:3] for row in history if row[3] is None]
        assert {id for id, *_ in current} == present
        assert feed.value("SELECT min(value) FROM etl.monitoring_log WHERE key LIKE 'raw%'") >= 0
