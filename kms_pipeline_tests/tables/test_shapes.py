import uuid
from contextlib import closing

import psycopg2
import pytest

from kms_pipeline.tables import shapes
from kms_pipeline_tests.feed import day, loaded, problem


def spec(feed, columns="id: integer, name: varchar(5)", options="key: [id], history: true", more="", days=2):
    table = f"file: 'trees_{{date}}.csv', delivery: delta, surrogate_key: tree_sk, columns: {{{columns}}}, {options}"
    feed.topic(f"tables: {{trees: {{{table}, refined: {{}}}}{more}}}", days=days)


@pytest.fixture
def one_day(feed):
    spec(feed)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm")
    feed.deliver("trees", 2, "id,name,colour", "1,oak,red", "2,elm,")
    loaded(feed.run(until=1))


@pytest.mark.parametrize(
    "options", ["type: text", "type: text, default: plain", "type: text, required: true"]
)
def test_a_new_column_is_optional_in_the_days_before_it(feed, one_day, options):
    spec(feed, f"id: integer, name: varchar(5), colour: {{{options}}}")
    loaded(feed.run())
    versions = "SELECT id, count(*) FROM t_raw.trees_hist GROUP BY 1 ORDER BY 1"
    assert feed.rows(versions) == [(1, 2), (2, 1)]
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm", "3,fir")
    loaded(feed.run_days(1))
    loaded(feed.rebuild())
    assert feed.rows(versions) == [(1, 2), (2, 1), (3, 1)]
    feed.deliver("trees", 2, "id,name", "1,oak")
    assert "colour" in problem(feed.run_days(2), "stage/trees", 2)


def test_a_wider_type_applies_by_itself(feed, one_day):
    spec(feed, "id: bigint, name: text")
    feed.deliver("trees", 2, "id,name", "9000000000,sequoia", "1,chestnut")
    loaded(feed.run())
    assert feed.rows("SELECT max(id), max(name) FROM t_refined.trees") == [(9000000000, "sequoia")]


def test_a_column_that_leaves_the_spec_keeps_its_values(feed, one_day):
    spec(feed, "id: integer, colour: text")
    loaded(feed.run())
    assert feed.rows("SELECT name, colour FROM t_raw.trees ORDER BY id") == [("oak", "red"), ("elm", None)]


@pytest.mark.parametrize(
    "change",
    [
        {"columns": "id: integer, name: varchar(4)"},
        {"columns": "id: text, name: varchar(5)"},
        {"options": "key: [name], history: true"},
        {"options": "key: [id]"},
    ],
)
def test_any_other_change_blocks_the_table_until_a_rebuild(feed, one_day, clean_load, change):
    spec(feed, **change)
    feed.run()
    assert "kms rebuild t/trees --yes" in feed.plan()[0].reason
    assert "kms rebuild" in problem(feed.run_days(2), "stage/trees", 2)
    loaded(feed.rebuild())
    loaded(feed.run())
    assert feed.state() == clean_load()


def test_a_table_that_has_never_loaded_takes_any_change(feed):
    spec(feed, "id: date, name: integer")
    feed.deliver("trees", 1, "id,name", "1,oak")
    assert feed.run(until=1).problems
    spec(feed, options="key: [name]")
    loaded(feed.run(until=1))
    assert feed.rows("SELECT id, name FROM t_refined.trees") == [(1, "oak")]


def test_a_rebuild_keeps_views_or_refuses_and_names_them(feed, one_day):
    feed.execute(
        "CREATE VIEW numbers AS SELECT id FROM t_raw.trees; CREATE VIEW names AS SELECT name FROM t_raw.trees"
    )
    spec(feed, "id: integer, name: varchar(4)")
    before = feed.state()
    assert "view names" in " ".join(outcome.message for outcome in feed.rebuild().problems)
    assert feed.state() == before
    feed.execute("DROP VIEW names")
    loaded(feed.rebuild())
    assert feed.rows("SELECT * FROM numbers ORDER BY 1") == [(1,), (2,)]


def test_an_open_reader_makes_a_change_wait_and_an_ordinary_day_not(feed, one_day, monkeypatch):
    monkeypatch.setattr(shapes, "_LOCK_TRIES", 1)
    spec(feed, days=3)
    feed.deliver("trees", 3, "id,name,colour", "1,oak,red")
    with closing(psycopg2.connect(feed.url)) as reader:
        reader.cursor().execute("SELECT FROM t_raw.trees, t_refined.trees AS r, t_stage.trees AS s")
        loaded(feed.run(until=2))
        spec(feed, "id: integer, name: varchar(5), colour: text", days=3)
        assert "a reader keeps it open" in problem(feed.run_days(3), "stage/trees", 3)
    loaded(feed.run())


def test_a_table_that_joins_needs_a_recent_start_or_a_rebuild(feed, one_day, clean_load):
    feed.settings("undo_days: 0")
    loaded(feed.run())
    spec(
        feed, more=", birds: {file: 'birds_{date}.csv', columns: {tree: {type: integer, references: trees}}}"
    )
    feed.deliver("birds", 1, "tree", "7")
    feed.deliver("birds", 2, "tree", "1")
    feed.run()
    assert f"'start' within undo_days, on {day(2)} or later" in feed.plan()[0].reason
    loaded(feed.rebuild())
    assert feed.state() == clean_load()


def test_a_table_that_joins_within_undo_days_fills_in(feed, one_day, clean_load):
    loaded(feed.run())
    spec(
        feed, more=", birds: {file: 'birds_{date}.csv', columns: {tree: {type: integer, references: trees}}}"
    )
    feed.deliver("birds", 1, "tree", "7")
    feed.deliver("birds", 2, "tree", "1")
    loaded(feed.run())
    assert feed.rows("SELECT id FROM t_refined.trees WHERE _embryo") == [(7,)]
    assert feed.metrics("raw/birds", 2)["after"] == 2


def test_only_options_that_shape_rows_count_as_a_change(feed, one_day):
    spec(
        feed,
        options="key: [id], history: true, max_rejects: 1, timeout: 5m, expect: {raw_insert_count: {min: 1}}",
    )
    assert not loaded(feed.run_days(1)).corrections
    spec(feed, options="key: [id], history: true, filter: id > 1")
    assert loaded(feed.run_days(1)).corrections
    assert feed.rows("SELECT id FROM t_refined.trees") == [(2,)]


def test_readers_may_read_their_parts_and_later_tables_and_nothing_else(feed, one_day):
    role = f"Bi {uuid.uuid4().hex}"
    feed.execute(f'CREATE ROLE "{role}"')
    feed.settings(f"readers: {{{role}: [refined, logs], nobody_here: [raw]}}")
    spec(
        feed,
        more=f", birds: {{file: 'birds_{{date}}.csv', start: {day(2)}, columns: {{name: text}}, refined: {{}}}}",
    )
    feed.deliver("birds", 2, "name", "owl")
    loaded(feed.run())
    tables = [
        "t_refined.trees",
        "t_refined.birds",
        "etl.etl_log",
        "etl.anomalies",
        "t_raw.trees",
        "etl.rejects",
        "t_stage.trees",
    ]

    def readable():
        may = "SELECT has_table_privilege('{0}', '{1}', 'select') AND has_schema_privilege('{0}', '{2}', 'usage')"
        return [table for table in tables if feed.value(may.format(role, table, table.split(".")[0]))]

    assert readable() == tables[:4]
    feed.settings(f"readers: {{{role}: [rejects]}}")
    feed.run_days(2)
    assert readable() == ["etl.rejects"]


def test_a_table_without_deliveries_has_kept_up_with_its_topic(feed):
    feed.settings("undo_days: 0")
    spec(feed, more=", birds: {file: 'birds_{date}.csv', days: any, columns: {tree: integer}}", days=3)
    for number in (1, 2, 3):
        feed.deliver("trees", number, "id,name", f"{number},oak")
    feed.deliver("birds", 3, "tree", "1")
    loaded(feed.run())
    assert feed.rows("SELECT tree FROM t_raw.birds") == [(1,)]
