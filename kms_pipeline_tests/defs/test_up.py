"""`kms up`, with the real daemon."""

import signal
import socket

import dagster as dg

from kms_pipeline_tests.defs.site import ORDERS, deliver_orders, eventually, with_command
from kms_pipeline_tests.defs.stack import (
    fetch,
    free_ports,
    graphql,
    held_at,
    holding_up,
    kms_up,
    living,
    terminate,
)

Status = dg.DagsterRunStatus
AFTER = {"a": "", "b": "", "c": "a", "d": "a, b", "e": "b", "f": "c, d", "g": "e", "h": "f, g"}


def days_done(feed):
    return dict(
        feed.rows("SELECT topic, count(*) FILTER (WHERE success) FROM etl.process_log GROUP BY topic")
    )


def test_eight_dependent_topics_catch_up_unaided_and_a_late_file_is_picked_up(feed, site, clean_load):
    for name, after in AFTER.items():
        table = ORDERS.replace("orders_", "late_") if name == "g" else ORDERS
        feed.topic(f"after: [{after}]\n{table}", name=name, days=3)
    deliver_orders(feed, 1, 2, 3)
    for number in (1, 2):
        feed.deliver("late", number, "id,price", f"{number},1")

    with kms_up(feed, KMS_SENSOR_SECONDS="5") as up:
        up.until(lambda: days_done(feed) == dict.fromkeys("abcdef", 3) | dict.fromkeys("gh", 2))
        feed.deliver("late", 3, "id,price", "3,1")
        up.until(lambda: site.green("refined/orders", "h") == [1, 2, 3])
        assert "<html" in fetch(up.dashboard)

        family = up.family()
        up.until(lambda: all(run.is_finished for run in site.runs()))
        up.process.send_signal(signal.SIGINT)
        assert up.process.wait(120) == 0
        assert living(family) == []
        assert "Traceback" not in up.output

    assert {run.status for run in site.runs()} == {Status.SUCCESS}
    assert feed.value("SELECT count(*) FROM etl.run_log") == 8 * 3 * 3
    assert feed.state() == clean_load()


def test_a_run_is_terminated_the_spec_is_edited_and_all_is_stopped_in_the_middle_of_a_load(feed, site):
    feed.topic(holding_up(ORDERS), days=2)
    deliver_orders(feed, 1, 2)
    attempts = "SELECT error FROM etl.run_log WHERE workflow = 'refined/orders' ORDER BY id"
    with held_at(feed, 2) as is_held, kms_up(feed) as up:
        up.until(is_held)
        terminate(up.url, site.runs()[0])
        up.until(lambda: site.runs()[0].status == Status.CANCELED)
        assert feed.rows(attempts)[:2] == [(None,), ("the run was stopped",)]
        # No run is launched while this one is held, so none meets the spec halfway through its edits.
        up.until(lambda: len(feed.rows(attempts)) == 3 and is_held())

        feed.topic(ORDERS + "histroy: true", days=2)
        up.until(lambda: "unknown option 'histroy'" in up.output)
        feed.topic(holding_up(with_command("true")), days=2)
        up.until(lambda: "is in effect" in up.output)
        assert {"assetKey": {"path": ["t", "export"]}} in graphql(
            up.url, "{ assetNodes { assetKey { path } } }"
        )
        assert is_held()

        family, before = up.family(), up.output
        up.process.terminate()
        assert up.process.wait(120) == 0
        [line] = up.output.removeprefix(before).splitlines()
        assert line.startswith("Stopped. A workflow that was loading has rolled back")
        assert living(family) == []
        eventually(lambda: not is_held())
    assert feed.rows(attempts)[-1] == ("the run was stopped",)
    assert feed.rows("SELECT id, price FROM t_refined.orders ORDER BY id") == [(0, 1), (1, 10)]


def test_a_port_that_is_taken_is_named(feed):
    feed.topic(ORDERS, days=1)
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken, [free] = other.getsockname()[1], free_ports(1)
        for mine, theirs in [("--port", "--dashboard-port"), ("--dashboard-port", "--port")]:
            said = feed.kms("up", mine, taken, theirs, free, status=1).stderr
            assert f"Cannot listen on port {taken}" in said
            assert f"another port with {mine}" in said
