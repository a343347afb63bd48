import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest
from dagster_postgres import DagsterPostgresStorage
from sqlalchemy import make_url

from kms_pipeline.defs.storage import ProjectStorage
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline_tests.defs.site import ORDERS, deliver_orders
from kms_pipeline_tests.feed import with_database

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


def test_calls_share_connections_that_outlive_an_instance_and_are_replaced_when_lost(feed, site):
    feed.topic(ORDERS, days=1)
    ours = "FROM pg_stat_activity WHERE application_name = 'kms dagster' AND datname = current_database()"
    assert site.runs() == []
    before = feed.rows(f"SELECT pid {ours}")
    for _ in range(3):
        with dg.DagsterInstance.from_ref(site.instance.get_ref()) as again:
            assert again.get_runs() == again.all_asset_keys() == []
    assert set(feed.rows(f"SELECT pid {ours}")) <= set(before)
    assert before

    feed.execute(f"SELECT pg_terminate_backend(pid, 60000) {ours}")
    assert site.runs() == []


def test_a_lost_connection_leaves_none_of_dagsters_tables_and_the_next_try_makes_all(feed, monkeypatch):
    feed.topic(ORDERS)
    feed.execute("CREATE SCHEMA dagster")
    tables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'dagster'"

    def cut_off(*arguments, **options):
        feed.rows(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'kms dagster'"
        )
        return DagsterPostgresStorage(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(TransientError, match="connection was lost"):
        patch.setattr("kms_pipeline.defs.storage.DagsterPostgresStorage", cut_off)
        ProjectStorage(feed.root)
    assert feed.value(tables) == 0
    ProjectStorage(feed.root)
    assert feed.value(tables) > 10
