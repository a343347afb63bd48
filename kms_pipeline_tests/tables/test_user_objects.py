"""Users' own foreign keys, triggers, publications and tables, on and beside ours."""

import pytest

from kms_pipeline_tests.feed import loaded, problem

SPEC = """
tables:
  customers:
    file: "customers_{date}.csv"
    key: [id]
    delivery: full
    history: true
    columns: {id: integer, name: text}
    refined: {}
  visits: {file: "customers_{date}.csv", columns: {id: integer}, refined: {}}
workflows:
  sizes: {sql: select count(*) as customers from t_raw.customers}
"""


@pytest.fixture
def two_days(feed):
    feed.topic(SPEC, days=3)
    feed.deliver("customers", 1, "id,name", "1,Ann", "2,Bob")
    feed.deliver("customers", 2, "id,name", "1,Anna", "2,Bob", "3,Cid")
    feed.deliver("customers", 3, "id,name", "1,Annette", "3,Cid", "4,Dee")
    loaded(feed.run(until=2))


def messages(report):
    return " ".join(outcome.message for outcome in report.problems)


def correct(feed):
    feed.deliver("customers", 2, "id,name", "1,Anna", "2,Bob", "3,Sid")
    return feed.run_days(2)


def add_notes(feed, how):
    feed.execute(f"CREATE TABLE notes (id integer CONSTRAINT about REFERENCES t_refined.customers {how})")
    feed.execute("INSERT INTO notes VALUES (1), (2), (3)")


@pytest.mark.parametrize("how", ["ON DELETE CASCADE", "ON DELETE SET NULL", ""])
def test_a_foreign_key_loses_no_row_and_is_named_when_it_is_in_the_way(feed, two_days, how):
    add_notes(feed, how)
    before = feed.state()
    assert "the foreign key about on notes" in messages(correct(feed))
    assert "the foreign key about on notes" in messages(feed.rebuild())
    assert feed.rows("SELECT id FROM notes ORDER BY 1") == [(1,), (2,), (3,)]
    assert feed.state()["t_refined.customers"] == before["t_refined.customers"]


def test_a_deferrable_foreign_key_lets_corrections_and_rebuilds_through(feed, two_days):
    add_notes(feed, "DEFERRABLE")
    loaded(correct(feed))
    loaded(feed.rebuild())
    assert feed.value("SELECT max(name) FROM notes JOIN t_refined.customers USING (id)") == "Sid"


@pytest.mark.parametrize(
    ("event", "table"),
    [
        ("INSERT", "t_raw.customers"),
        ("UPDATE", "t_raw.customers"),
        ("DELETE", "t_refined.customers"),
        ("INSERT", "t_raw.customers_hist"),
        ("INSERT", "t_refined.visits"),
        ("INSERT", "t_stage.customers"),
    ],
)
def test_a_trigger_that_drops_rows_fails_the_workflow(feed, two_days, event, table):
    feed.execute(
        "CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
        f"CREATE TRIGGER swallow BEFORE {event} ON {table} FOR EACH ROW EXECUTE FUNCTION swallow()"
    )
    message = messages(feed.run())
    assert "the counts do not add up" in message
    assert "trigger" in message


@pytest.mark.parametrize("created_by", ["this release", "an earlier one"])
def test_a_publication_for_all_tables_stops_nothing(feed, two_days, created_by):
    if created_by == "an earlier one":
        ours = "SELECT oid::regclass::text FROM pg_class WHERE relreplident = 'f' AND oid::regclass::text ^@ 't_'"
        feed.execute(
            ";".join(f"ALTER TABLE {table} REPLICA IDENTITY DEFAULT" for (table,) in feed.rows(ours))
        )
    feed.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    loaded(correct(feed))
    feed.settings("undo_days: 0")
    loaded(feed.run())
    loaded(feed.rebuild())
    assert feed.value("SELECT count(*) FROM t_refined.visits") == 8


@pytest.mark.parametrize("table", ["t_raw.customers", "t_raw.customers_hist", "t_refined.customers"])
def test_a_table_that_exists_already_is_named_in_plan_and_run_and_never_emptied(feed, table):
    feed.topic(SPEC, days=1)
    feed.deliver("customers", 1, "id,name", "1,Ann")
    feed.execute(f"CREATE SCHEMA {table.split('.')[0]}; CREATE TABLE {table} AS SELECT 7 AS id")
    [reason] = [step.reason for step in feed.plan() if step.workflow.name == "stage/customers"]
    for message in (reason, problem(feed.run_days(1), "stage/customers", 1)):
        assert f"{table} already exists" in message
        assert "kms adopt" in message
    feed.rebuild()
    assert feed.rows(f"SELECT * FROM {table}") == [(7,)]
    feed.execute(reason[reason.index("(ALTER") + 1 : reason.index("_old)") + 4])
    loaded(feed.run_days(1))
