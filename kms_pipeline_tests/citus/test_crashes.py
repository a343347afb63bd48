"""After a node is killed and started again, a plain run gives a clean load."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.sql.citus import set_everywhere
from kms_pipeline.sql.session import Session
from kms_pipeline_tests.feed import loaded

ORDERS = """
anomalies: false
tables:
  orders:
    file: "orders_{date}.csv"
    key: [id]
    delivery: delta
    history: true
    columns: {id: integer, price: integer}
    refined: {columns: {twice: price * 2}}
"""
WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def clean(cluster, feed):
    """The state after two days on one server. The cluster has loaded the first."""
    for one in (cluster, feed):
        one.topic(ORDERS, days=2)
        for number in (1, 2):
            one.deliver(
                "orders", number, "id,price", *(f"{n},{number}" for n in range(10 * number, 10 * number + 20))
            )
    loaded(feed.run()), loaded(cluster.run(until=1))
    return in_order(feed)


def in_order(feed):
    return {name: sorted(rows, key=str) for name, rows in feed.state().items()}


def run_with(cluster, monkeypatch, accident):
    """Loads the second day. The accident comes once raw's rows are updated."""
    run = Session.run

    def run_and_suffer(session, sql, /, **values):
        rows = run(session, sql, **values)
        if sql.split()[:2] == ["UPDATE", '"t_raw"."orders"']:
            accident(session)
        return rows

    with monkeypatch.context() as patch, suppress(TransientError):
        patch.setattr(Session, "run", run_and_suffer)
        assert cluster.run().problems


def test_a_worker_is_killed_in_a_load(cluster, nodes, clean, monkeypatch):
    run_with(cluster, monkeypatch, lambda _: nodes.workers[0].kill())
    assert cluster.run().problems
    nodes.workers[0].start()
    assert cluster.rows("SELECT DISTINCT price FROM t_raw.orders") == [(1,)]
    loaded(cluster.run())
    assert in_order(cluster) == clean


@pytest.mark.parametrize("has_committed", [False, True])
def test_the_coordinator_is_killed_between_prepare_and_commit(
    cluster, nodes, clean, monkeypatch, has_committed
):
    """Both workers have prepared. The coordinator has, or has not, written its own commit, with the log's row."""
    stopping = [nodes.coordinator] if has_committed else nodes.workers

    def kill_when_stopped():
        while not all(node.query(WAITING) for node in stopping):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        nodes.coordinator.kill()
        for worker in nodes.workers:
            worker.query(f"SELECT pg_cancel_backend(pid) FROM ({WAITING}) AS waiting")

    def stop_at_the_commit(session):
        if has_committed:
            session.run("SET LOCAL synchronous_commit = on")
        else:
            set_everywhere(session, {"synchronous_commit": "on"})

    deadline = time.monotonic() + 300
    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill_when_stopped)
        run_with(cluster, monkeypatch, stop_at_the_commit)
        killed.result()
    nodes.coordinator.start()
    assert all(worker.query("SELECT gid FROM pg_prepared_xacts") for worker in nodes.workers)
    assert (cluster.statuses("raw/orders") == ["success", "success"]) == has_committed

    loaded(cluster.run())
    assert in_order(cluster) == clean
    assert not any(worker.query("SELECT gid FROM pg_prepared_xacts") for worker in nodes.workers)
