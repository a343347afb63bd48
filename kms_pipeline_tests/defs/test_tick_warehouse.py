"""What the sensors keep from one tick to the next, and what they must not keep."""

from unittest.mock import patch

import dagster as dg
import pytest

from kms_pipeline.sources.files import FileSource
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
