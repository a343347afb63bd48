"""Each row reaches each instance once: by file, INSERT or replication, with late commits and kills."""

import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime

import pytest

from kms_pipeline.hub import admin
from kms_pipeline.hub.batches import Batches
from kms_pipeline.hub.load_report import report_to_hubs
from kms_pipeline.spec.errors import DeliveryError, KmsError
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.hub.team import NOTES, PROD, in_days

BOTH = """
instances:
  prod: {role: $prod, access: full}
  dev: {role: $dev, access: masked, tables: {t/notes: {clear: [id]}}}
"""
KILLED_RUN = """
import os, signal, sys
from kms_pipeline.hub.batches import Batches
from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner.day import Runner
from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.connection import Warehouse

root, call, when = sys.argv[1:]
real = getattr(Batches, call)

def deadly(*arguments, **options):
    if when == "after":
        real(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(Batches, call, deadly)
warehouse = Warehouse(load_project(root))
CatchUp(Runner(warehouse), warehouse.project.select([])).run()
"""


def insert(number, id_):
    return f"INSERT INTO hub.t_notes (id, _data_date) VALUES ({id_}, '{day(number)}')"


def ids(warehouse):
    return [id_ for (id_,) in warehouse.rows("SELECT id FROM t_raw.notes ORDER BY 1")]


def kill_run(warehouse, call, when):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, warehouse.root, call, when]).returncode == -9


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def source(team):
    """The source's own database, with a function that subscribes the hub to its table."""
    url, name = team.database("source"), f"s{uuid.uuid4().hex}"
    run = team.connect(url)

    def subscribe(table):
        run(f"CREATE PUBLICATION {name} FOR TABLE {table}")
        # Within one server, a subscription that made its own slot would wait for itself.
        run(f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")

        team.admin(
            f"CREATE SUBSCRIPTION {name} CONNECTION '{url}' PUBLICATION {name} WITH (create_slot = false)"
        )

    run.subscribe, run.url, run.name = subscribe, url, name
    yield run
    team.admin(f"DROP SUBSCRIPTION IF EXISTS {name}")


def test_rows_that_commit_after_a_pull_go_with_the_next(team, source):
    source("CREATE SCHEMA crm; CREATE TABLE crm.notes (id integer PRIMARY KEY, text text)")
    source("INSERT INTO crm.notes VALUES (1)")
    team.apply(NOTES, BOTH + "replicas: {t/notes: crm.notes}")
    source.subscribe("crm.notes")
    arrived = lambda count: team.hub.value("SELECT count(*) FROM hub.t_notes") == count  # noqa: E731
    wait_until(lambda: arrived(1))
    today = team.hub.value("SELECT _data_date FROM hub.t_notes")
    assert today in (in_days(-1), in_days(0))
    # From here on it is the first day, as far as the hub can tell.
    team.hub.execute(f"UPDATE hub.t_notes SET _data_date = '{day(1)}'")
    team.hub.execute(f"ALTER TABLE hub.t_notes ALTER _data_date SET DEFAULT '{day(1)}'")
    slow, quick = team.login("writer"), team.login("writer")
    slow(f"BEGIN; {insert(1, 2)}")
    source("BEGIN; INSERT INTO crm.notes VALUES (3)")
    quick("INSERT INTO hub.t_notes (id) VALUES (4)")
    team.push("notes", 1, "id,text", "5,")
    prod, dev = team.instance("prod"), team.instance("dev")

    loaded(prod.run(until=1))
    assert ids(prod) == [1, 4, 5]
    slow("COMMIT")
    source("COMMIT")
    wait_until(lambda: arrived(5))
    for warehouse in (prod, dev):
        loaded(warehouse.run(until=3))
        assert ids(warehouse) == [1, 2, 3, 4, 5]
    assert prod.rows(f"SELECT id FROM t_raw.notes WHERE _data_date = '{day(2)}' ORDER BY 1") == [(2,), (3,)]
    assert team.hub.rows("SELECT status, count(*) FROM hub.row_status GROUP BY 1") == [("delivered", 10)]


def test_replication_brings_updates_and_deletions(team, source):
    topic = f"""
        topic: t
        start: {in_days(-1)}
        lag: 0
        tables:
          notes:
            file: unused_{{date}}.csv
            key: [id]
            delivery: delta
            delete_when: gone
            columns: {{id: integer, text: text, long: text, gone: {{type: boolean, store: false}}}}
    """
    body = topic[topic.index("        lag") :]
    team.apply(body, PROD + '\nreplicas: {t/notes: {table: crm.notes, on_delete: {gone: "true"}}}')
    source("CREATE SCHEMA crm; CREATE TABLE crm.notes (id integer PRIMARY KEY, text text, long text)")
    source.subscribe("crm.notes")
    source(
        "INSERT INTO crm.notes SELECT 1, 'a', string_agg(md5(n::text), '') FROM generate_series(1, 999) AS n"
    )
    wait_until(lambda: team.hub.value("SELECT count(*) FROM hub.t_notes") == 1)
    source("INSERT INTO crm.notes VALUES (2, 'b'), (3, 'c')")
    source("UPDATE crm.notes SET text = 'changed' WHERE id = 1; DELETE FROM crm.notes WHERE id = 2")
    source("UPDATE crm.notes SET id = 4 WHERE id = 3")
    wait_until(lambda: team.hub.value("SELECT count(*) FROM hub.t_notes") == 7)
    prod = team.instance("prod")
    prod.write("topics/t.yaml", topic + f'    source: {{hub: "{team.url("prod")}", instance: prod}}\n')

    loaded(prod.run())
    assert prod.rows("SELECT id, text, length(long) FROM t_raw.notes ORDER BY 1") == [
        (1, "changed", 999 * 32),
        (4, "c", None),
    ]


def test_a_replica_whose_key_is_not_the_sources_identity_is_refused_and_shows_as_stopped(team, source):
    keyed = NOTES + "    key: [%s]\n    delivery: delta\n"
    unchecked = PROD + "\nreplicas: {t/notes: crm.notes}"
    checked = PROD + f'\nreplicas: {{t/notes: {{table: crm.notes, source: "{source.url}"}}}}'
    source("CREATE SCHEMA crm; CREATE TABLE crm.notes (id integer PRIMARY KEY, text text)")
    for topic in (keyed % "text", NOTES):
        with pytest.raises(
            KmsError, match=r'but the replica identity of crm.notes at the source is \["id"\]'
        ):
            team.apply(topic, checked)

    # With no way to ask the source it can only warn, and status shows what comes of it.
    team.describe(keyed % "text", unchecked)
    assert "was not compared with the replica identity" in admin.apply(team.project).warnings[0]
    source("INSERT INTO crm.notes VALUES (1, 'a')")
    source.subscribe("crm.notes")
    wait_until(lambda: team.admin("SELECT 1 FROM pg_subscription_rel WHERE srsubstate = 'r'"))
    assert admin.problems(team.project) == ([], [])
    team.admin(f"ALTER SUBSCRIPTION {source.name} SET (disable_on_error = true)")
    source("UPDATE crm.notes SET text = 'b'")
    wait_until(
        lambda: team.admin(
            f"SELECT 1 FROM pg_subscription WHERE subname = '{source.name}' AND NOT subenabled"
        )
    )
    stopped = f"subscription {source.name} is disabled"
    assert f"t/notes: the {stopped}" in team.hub.kms("hub", "status", status=1).stderr
    assert stopped in problem(team.instance("prod").run_days(1), "stage/notes", 1)

    # A superuser reads the source's address from the subscription. With the right key, replication goes on.
    team.describe(keyed % "text", f'url: "{team.admin_url}"\n{unchecked}')
    with pytest.raises(KmsError, match="would stop at the first update"):
        admin.apply(team.project)
    team.apply(keyed % "id", checked)
    team.admin(f"ALTER SUBSCRIPTION {source.name} ENABLE")
    wait_until(lambda: team.hub.rows("SELECT FROM hub.t_notes WHERE text = 'b'"))
    assert admin.problems(team.project) == ([], [])


def test_a_report_that_does_not_reach_the_hub_is_a_warning(team):
    team.apply()
    prod = team.instance("prod")
    team.admin(f"ALTER ROLE {team.roles['prod']} NOLOGIN")
    with prod.warehouse.session() as session:
        [warning] = report_to_hubs(session, prod.warehouse.project, prod.graph())
    assert "keeps this instance's rows until it learns that they are loaded. Cannot reach the hub" in warning


def test_a_commit_in_the_middle_of_a_pull_goes_with_the_next(team, monkeypatch):
    team.apply()
    slow, copy = team.login("writer"), Batches.copy
    slow(f"BEGIN; {insert(1, 1)}")
    team.login("writer")(insert(1, 2))

    def commit_then_copy(batches, file):
        slow("COMMIT")
        return copy(batches, file)

    monkeypatch.setattr(Batches, "copy", commit_then_copy)
    prod = team.instance("prod")
    loaded(prod.run(until=2))
    assert prod.rows("SELECT id, _data_date FROM t_raw.notes ORDER BY 1") == [(1, day(2)), (2, day(1))]


@pytest.mark.parametrize(
    ("call", "when", "first_day"),
    [("acknowledge", "before", [1, 2, 3]), ("acknowledge", "after", [1, 2]), ("report", "before", [1, 2])],
)
def test_a_killed_pull_loses_and_repeats_nothing(team, call, when, first_day):
    team.apply()
    writer = team.login("writer")
    team.push("notes", 1, "id,text", "1,a")
    writer(f"{insert(1, 2)}; {insert(1, 'NULL')}")
    prod = team.instance("prod")

    kill_run(prod, call, when)
    assert team.cleanup()["notes"].dropped == 0
    writer(insert(1, 3))
    loaded(prod.run(until=1))
    assert ids(prod) == first_day
    assert team.hub.rows("SELECT error FROM hub.row_status WHERE status = 'faulty'") == [
        ("id: is empty, but a value is required",)
    ]
    writer(insert(2, 4))
    loaded(prod.run(until=2))
    assert ids(prod) == [1, 2, 3, 4]


def test_a_push_is_whole_or_not_at_all(team):
    team.apply(NOTES + "    max_rejects: 1\n")
    with pytest.raises(DeliveryError, match=r"2 of 3 rows were rejected.*:3: id 'x'.*--accept"):
        team.push("notes", 1, "id,text", "1,a", "x,b", "y,c")
    assert team.hub.rows("SELECT 1 FROM hub.t_notes UNION ALL SELECT 1 FROM hub.pushes") == []
    assert team.push("notes", 1, "id,text", "1,a", "x,b", "y,c", accept=True).rejected == 2


def test_inserted_rows_are_checked_and_mapped_once_and_belong_to_their_day_of_arrival(team):
    team.apply(
        "timezone: Pacific/Kiritimati\n"
        + NOTES.replace("text: text", "text: {type: text, map: {a: b, b: c}}")
    )
    writer = team.login("writer")
    writer(f"INSERT INTO hub.t_notes (id, text, _data_date) VALUES (1, 'a', '{day(1)}')")
    writer("INSERT INTO hub.t_notes (id) VALUES (2)")
    prod = team.instance("prod")
    loaded(prod.run(until=1))
    assert prod.rows("SELECT id, text FROM t_raw.notes") == [(1, "b")]
    [(data_date, arrived_at)] = team.login("prod")(
        "SELECT _data_date, _arrived_at FROM hub_prod.t_notes WHERE id = 2"
    )
    assert data_date == arrived_at.astimezone(prod.graph().topic.zone).date()
    assert arrived_at <= datetime.now(UTC)
