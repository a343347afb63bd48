"""Faults of what the load stands on: the archive, the source, the clock, the role and the format."""

import os
import resource
import time
import uuid
from datetime import date, timedelta
from urllib.parse import quote

import pytest
from sqlalchemy import make_url

from kms_pipeline.state.migrations import REVISIONS
from kms_pipeline.storage import folder
from kms_pipeline_tests.feed import START, day, loaded, problem

TREES = 'tables: {trees: {file: "trees_{date}.csv", key: [id], delivery: delta, columns: {id: integer}, refined: {}}}'


@pytest.fixture
def trees(feed):
    feed.topic(TREES, days=2)
    feed.deliver("trees", 1, "id", *map(str, range(200_000)))
    feed.deliver("trees", 2, "id", "-1")
    return feed


def test_a_full_archive_fails_the_day_and_the_next_run_loads_it(trees):
    no_room = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))  # noqa: E731
    process = trees.start("run", preexec_fn=no_room)
    _, errors = process.communicate()
    assert (process.returncode, "archive" in errors, "Traceback" in errors) == (1, True, False)
    assert not [file for file in (trees.root / "archive").rglob("*") if file.is_file()]
    loaded(trees.run())
    assert trees.value("SELECT count(*) FROM t_refined.trees") == 200_001


def test_an_archive_that_cannot_be_written_is_named(trees):
    # Permissions do not hold root back, but the kernel's own folders do.
    locked = "/sys/archive" if os.geteuid() == 0 else trees.root / "locked"
    (trees.root / "locked").mkdir(mode=0o500)
    trees.settings(f"archive: {locked}")
    assert str(locked) in problem(trees.run(), "stage/trees", 1)
    assert trees.rows("SELECT may_pass FROM etl.setbacks") == [(True,)]


def test_a_damaged_archived_file_stops_a_replay_until_its_day_is_asked_for(trees):
    trees.deliver("trees", 1, "id", "1")
    loaded(trees.run())
    [archived] = [file for file in (trees.root / "archive").rglob("*.csv") if str(day(2)) in file.name]
    archived.chmod(0o600)
    archived.write_text("id\n-7\n")
    trees.execute("DELETE FROM t_stage.trees")
    trees.deliver("trees", 1, "id", "2")
    assert str(archived) in problem(trees.run_days(1), "raw/trees", 2)
    assert trees.rows("SELECT id FROM t_raw.trees ORDER BY 1") == [(-1,), (1,)]
    loaded(trees.run_days(2))
    loaded(trees.run_days(1))
    assert trees.state() == trees.clean_load()


def test_a_source_that_changes_while_it_is_read_does_not_enter(trees, monkeypatch):
    read = folder.Folder.read

    def read_and_change(self, name):
        yield from read(self, name)
        trees.deliver("trees", 1, "id", "5")

    with monkeypatch.context() as patch:
        patch.setattr(folder.Folder, "read", read_and_change)
        assert "changed while it was read" in problem(trees.run(), "stage/trees", 1)
    loaded(trees.run())
    assert trees.rows("SELECT id FROM t_raw.trees ORDER BY 1") == [(-1,), (5,)]


@pytest.mark.parametrize(("change", "hours"), [(date(2022, 3, 27), 23), (date(2022, 10, 30), 25)])
def test_on_the_days_on_which_clocks_change_each_row_loads_once(feed, change, hours):
    first, last = change - timedelta(days=1), change + timedelta(days=1)
    feed.execute(
        "CREATE TABLE ticks AS "
        f"SELECT generate_series(timestamptz '{first}' - interval '1 day', '{last}'::date + 2, '1 hour') AS at"
    )
    feed.write(
        "topics/t.yaml",
        f"""
        topic: t
        start: {first}
        end: {last}
        timezone: Europe/Berlin
        tables:
          ticks:
            query: {{url: "{feed.url}", sql: "SELECT at FROM ticks WHERE at >= :start AND at < :end"}}
            key: [at]
            delivery: delta
            columns: {{at: timestamptz}}
            metrics: {{that_day: "count(*) filter (where at::date = :day)"}}
        """,
    )
    loaded(feed.run())
    metrics = [feed.metrics("raw/ticks", (first - START).days + n) for n in (1, 2, 3)]
    assert [(found["insert"], found["that_day"]) for found in metrics] == [(24, 24), (hours, hours), (24, 24)]


@pytest.mark.parametrize(
    "escape",
    [lambda text: quote(text, safe=""), lambda text: text.replace("%", "%25")],
    ids=["escaped", "as typed"],
)
def test_an_ordinary_role_with_an_awkward_password(trees, escape):
    role, password, url = f"loader_{uuid.uuid4().hex}", "p@ss%41/word", make_url(trees.url)
    trees.deliver("trees", 1, "id", "1")
    trees.execute(
        f"CREATE ROLE {role} LOGIN PASSWORD '{password}'; GRANT CREATE ON DATABASE {url.database} TO {role}"
    )
    login = "postgresql://{}:{}@" + trees.url.partition("@")[2]
    refused = trees.kms(
        "status", env={"KMS_WAREHOUSE_URL": login.format(role, escape(password + "s"))}, status=1
    )
    assert "password authentication failed" in refused.stderr
    done = trees.kms("run", env={"KMS_WAREHOUSE_URL": login.format(role, escape(password))})
    assert trees.rows("SELECT status FROM dagster.runs") == [("SUCCESS",)]
    stored = trees.value(
        "SELECT string_agg(event, '') || (SELECT string_agg(run_body, '') FROM dagster.runs) FROM dagster.event_logs"
    )
    assert not [
        text for text in (refused.output, done.output, stored) if "ss%41" in text or "ss%2541" in text
    ]


def test_a_kill_in_the_middle_of_a_migration_leaves_nothing_half_made(trees):
    trees.execute(
        """
        CREATE FUNCTION linger() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(500); END $$;
        CREATE EVENT TRIGGER linger ON ddl_command_end WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION linger()
        """
    )
    process = trees.start("status")
    while not trees.rows(
        "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    ):
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.communicate()
    trees.execute("DROP EVENT TRIGGER linger")
    assert trees.value("SELECT to_regnamespace('etl')") is None
    loaded(trees.run())
    assert trees.value("SELECT version_num FROM etl.alembic_version") == REVISIONS[-1]


def test_a_warehouse_of_a_newer_release_is_refused(trees):
    trees.plan()
    trees.execute("UPDATE etl.alembic_version SET version_num = '9999'")
    for command in ("status", "run"):
        assert "newer release" in trees.kms(command, status=1).stderr
    assert trees.rows("SELECT * FROM etl.etl_log") == []
