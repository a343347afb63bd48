"""What the sensors keep from one tick to the next, and what they must not keep."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import dagster as dg
import pytest

from kms_pipeline.defs.tick_warehouse import tick_warehouse
from kms_pipeline.sources.files import FileSource
from kms_pipeline.sql import connection
from kms_pipeline.sql.locks import topic_is_busy, topic_lock
from kms_pipeline_tests.defs.site import ORDERS, deliver_orders, eventually
from kms_pipeline_tests.feed import day, loaded, with_database

OTHERS = (
    "FROM pg_stat_activity WHERE application_name = 'kms' AND datname = current_database() "
    "AND pid <> pg_backend_pid()"
)
IDLE = f"All is loaded, up to {day(1)}."


@pytest.fixture
def idle(feed, site):
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    loaded(feed.run())
    feed.close()
    eventually(lambda: not feed.rows(f"SELECT {OTHERS}"))
    return site


def test_ticks_share_their_connections_and_replace_lost_ones(feed, idle):
    assert idle.tick() == IDLE
    first = feed.rows(f"SELECT pid {OTHERS} ORDER BY 1")
    idle.tick("t_failure")
    assert idle.tick() == IDLE
    assert first
    assert feed.rows(f"SELECT pid {OTHERS} ORDER BY 1") == first
    assert not feed.rows(f"SELECT FROM pg_locks WHERE pid IN (SELECT pid {OTHERS})")

    feed.execute(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}")
    assert idle.tick() == IDLE


def test_a_kept_connection_that_does_not_answer_is_replaced(feed, idle, monkeypatch):
    monkeypatch.setattr(connection, "_TRUSTED_SECONDS", 0)
    assert idle.tick() == IDLE
    kept = [pid for (pid,) in feed.rows(f"SELECT pid {OTHERS}")]
    assert kept
    monkeypatch.setattr(connection, "_PING_SECONDS", 1)
    with ThreadPoolExecutor(1) as pool:
        try:
            for pid in kept:
                os.kill(pid, signal.SIGSTOP)
            assert pool.submit(idle.tick).result(timeout=60) == IDLE
        finally:
            for pid in kept:
                os.kill(pid, signal.SIGCONT)


def test_sensors_that_begin_at_once_share_one_pool(feed):
    together = threading.Barrier(8)

    def engine(_):
        with tick_warehouse(feed.root) as warehouse:
            together.wait()
            return warehouse.engine

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(engine, range(8)))) == 1


def test_another_url_counts_from_the_next_tick_and_frees_the_old_connections(feed, idle):
    assert idle.tick() == IDLE
    (feed.root / "kms.yaml").write_text(f'warehouse: "{with_database(feed.url, "absent")}"\n')
    assert idle.tick().startswith("Cannot reach the warehouse")
    eventually(lambda: not feed.rows(f"SELECT {OTHERS}"), seconds=30)


def test_a_connection_that_began_read_only_does_not_outlast_the_maintenance(feed, idle):
    database = feed.value("SELECT current_database()")
    assert idle.instance
    feed.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
    assert "read-only" in idle.tick()
    feed.execute(f"ALTER DATABASE {database} RESET default_transaction_read_only")
    assert idle.tick() == IDLE


def test_a_connection_on_which_a_lock_could_not_be_freed_is_not_kept(feed):
    with feed.warehouse.session() as watcher:
        with feed.warehouse.session() as session:
            cancelled = "SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(60)"
            run = session.run
            with topic_lock(session, "t"):
                session.run = lambda *_, **__: run(cancelled)
            assert topic_is_busy(watcher, "t")
        eventually(lambda: not topic_is_busy(watcher, "t"), seconds=30)


def test_a_tick_that_waits_asks_the_source_once_and_the_next_one_sees_the_file(feed, site):
    feed.topic(ORDERS, days=1)
    with patch.object(FileSource, "listings", autospec=True, side_effect=FileSource.listings) as listings:
        assert "no file" in site.tick()
    assert [call.args[1] for call in listings.call_args_list if call.args[1]] == [[day(1)]]

    deliver_orders(feed, 1)
    assert isinstance(site.tick(), dg.RunRequest)


@pytest.mark.parametrize("batch", ["*", "{number}"])
def test_a_listing_that_a_run_has_overtaken_is_no_changed_delivery(feed, site, monkeypatch, batch):
    def deliver(number):
        feed.write(f"deliveries/orders_{day(1)}_{number}.csv", f"id,price\n{number},1\n")

    def slowly(source, days):
        listings = list_now(source, days)
        monkeypatch.setattr(FileSource, "listings", list_now)
        deliver(3)
        loaded(feed.run_days(1))
        logged.append(feed.rows(looks))
        return listings

    feed.topic(ORDERS.replace(".csv", f"_{batch}.csv"), days=1)
    deliver(1)
    loaded(feed.run())
    deliver(2)
    looks, logged = "SELECT look FROM etl.etl_log WHERE workflow = 'stage/orders'", []
    list_now = FileSource.listings
    monkeypatch.setattr(FileSource, "listings", slowly)
    assert site.tick() == IDLE
    assert logged == [feed.rows(looks)]
