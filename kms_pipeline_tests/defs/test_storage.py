import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest
from dagster_postgres import PostgresEventLogStorage
from sqlalchemy import make_url

from kms_pipeline.defs.storage import ProjectStorage
from kms_pipeline.spec.errors import KmsError
from kms_pipeline_tests.defs.site import ORDERS, deliver_orders
from kms_pipeline_tests.feed import loaded, with_database

PASSWORD = "p@ss%25w/rd"
KILLED_HALFWAY = """
import os, pathlib, sys
from dagster_postgres import PostgresScheduleStorage
from kms_pipeline.defs.storage import ProjectStorage
PostgresScheduleStorage._init_db = lambda _: os._exit(9)
ProjectStorage(pathlib.Path(sys.argv[1]))
"""


def schemas_with_runs(feed):
    return [schema for (schema,) in feed.rows("SELECT schemaname FROM pg_tables WHERE tablename = 'runs'")]


def log_in_as_plain_user(feed, *, may_create):
    role, url = f"etl_{uuid.uuid4().hex[:8]}", make_url(feed.url)
    feed.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    if may_create:
        feed.execute(f"GRANT CREATE ON DATABASE {url.database} TO {role}")
    feed.url = url.set(username=role, password=PASSWORD).render_as_string(hide_password=False)
    feed.settings()


def test_several_set_it_up_at_once_after_one_was_killed_at_it(feed):
    assert subprocess.run([sys.executable, "-c", KILLED_HALFWAY, feed.root], check=False).returncode == 9
    assert schemas_with_runs(feed) == []
    with ThreadPoolExecutor() as pool:
        storages = list(pool.map(ProjectStorage, [feed.root] * 3))
    assert [storage.run_storage.get_runs() for storage in storages] == [[]] * 3
    assert schemas_with_runs(feed) == ["dagster"]
    current, newest = storages[0].run_storage.alembic_version()
    assert current == newest


def test_a_plain_user_runs_it_and_the_password_is_stored_nowhere(feed, site):
    log_in_as_plain_user(feed, may_create=True)
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    assert site.materialize(1).success

    run = site.runs()[0]
    shown = [site.instance.info_str(), site.instance.get_ref(), run, site.instance.all_logs(run.run_id)]
    shown.append(site.instance.get_job_snapshot(run.job_snapshot_id))
    shown += [path.read_text() for path in (feed.root / ".kms").rglob("*.yaml")]
    assert "raw_insert_count" in str(shown)
    assert not [spelling for spelling in (PASSWORD, "p%40ss") if spelling in str(shown)]


def test_a_user_who_may_not_create_the_schema_is_told(feed):
    log_in_as_plain_user(feed, may_create=False)
    with pytest.raises(KmsError, match=r"Cannot keep Dagster's runs .* permission denied"):
        ProjectStorage(feed.root)


def test_kms_dagster_url_names_another_database(feed, site, monkeypatch):
    name = f"dagster_{uuid.uuid4().hex[:8]}"
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    monkeypatch.setenv("KMS_DAGSTER_URL", with_database(feed.url, name))
    with pytest.raises(KmsError, match=r"the database in KMS_DAGSTER_URL: .* does not exist"):
        ProjectStorage(feed.root)
    feed.execute(f"CREATE DATABASE {name}")
    assert site.materialize(1).success
    assert schemas_with_runs(feed) == []


def test_the_quick_way_of_storing_checks_writes_the_rows_that_dagster_writes(feed, site):
    feed.topic(ORDERS, days=3)
    deliver_orders(feed, 1, 3)
    feed.deliver("orders", 2, "id,price", "1,1", "2,dear")
    loaded(feed.run(until=1))
    site.settle()
    events = """
        SELECT run_id, event, dagster_event_type, timestamp, step_key, asset_key, partition
        FROM dagster.event_logs ORDER BY id
    """
    checks = (
        "SELECT to_jsonb(c) - 'id' - 'create_timestamp' FROM dagster.asset_check_executions c ORDER BY id"
    )
    ours = feed.rows(events), feed.rows(checks)
    assert {row["execution_status"] for (row,) in ours[1]} == {"SUCCEEDED", "FAILED"}

    storage = site.instance.event_log_storage
    entries = [dg.deserialize_value(event) for _, event, *_ in ours[0]]
    feed.execute("TRUNCATE dagster.event_logs, dagster.asset_check_executions RESTART IDENTITY CASCADE")
    for entry in entries:
        PostgresEventLogStorage.store_event(storage, entry)
    assert (feed.rows(events), feed.rows(checks)) == ours
