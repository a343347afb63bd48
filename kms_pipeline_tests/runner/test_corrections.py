import threading

import pytest

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.steps.base import Listener
from kms_pipeline_tests.feed import day, loaded, problem

TREES = """
tables:
  trees:
    file: "trees_{date}.csv"
    key: [id]
    delivery: delta
    history: true
    columns: {id: integer, name: text}
    refined: {columns: {loud: upper(name)}}
"""


def three_days(feed, spec=TREES):
    feed.topic(spec, days=3)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm")
    feed.deliver("trees", 2, "id,name", "1,ash", "3,fir")
    feed.deliver("trees", 3, "id,name", "2,yew", "3,fir")
    loaded(feed.run())


def trees(feed):
    return feed.rows("SELECT id, loud FROM t_refined.trees ORDER BY id")


def test_a_resent_day_gives_a_clean_load_and_says_what_changed(feed, clean_load):
    three_days(feed)
    feed.deliver("trees", 2, "id,name", "1,box", "4,gum")
    [correction] = loaded(feed.run_days(2)).corrections
    assert trees(feed) == [(1, "BOX"), (2, "YEW"), (3, "FIR"), (4, "GUM")]
    assert feed.state() == clean_load()
    changed = {day_: rows for (w, day_), rows in correction.changed_rows.items() if w.kind == "raw"}
    assert changed == {day(2): 3, day(3): 1}
    assert not correction.is_late


def test_a_day_that_had_never_loaded_is_late_and_not_wrong(feed):
    feed.topic(f"prior_day: none\n{TREES}", days=2)
    feed.deliver("trees", 2, "id,name", "1,yew")
    feed.run()
    feed.deliver("trees", 1, "id,name", "1,oak")
    [correction] = loaded(feed.run()).corrections
    assert correction.is_late


def test_an_old_file_loaded_again_writes_nothing(feed):
    three_days(feed)
    logs = "SELECT l::text FROM etl.etl_log l UNION ALL SELECT r::text FROM etl.run_log r ORDER BY 1"
    before = feed.rows(logs)
    report = feed.run_days(1)
    assert {outcome.result for outcome in report.outcomes.values()} == {"unchanged"}
    assert feed.rows(logs) == before
    assert trees(feed) == [(1, "ASH"), (2, "YEW"), (3, "FIR")]


def test_force_replays_a_range_once_and_keeps_later_values(feed):
    three_days(feed)
    before = feed.state()
    [correction] = loaded(feed.run_days(1, 2, force=True)).corrections
    assert correction.changed_rows == {}
    assert feed.state() == before


def test_staging_new_bytes_alone_makes_raw_stale_and_the_next_run_corrects_it(feed, clean_load):
    three_days(feed)
    feed.deliver("trees", 2, "id,name", "1,box")
    loaded(feed.run_days(2, only="stage/trees"))
    assert feed.statuses("raw/trees") == ["success", "stale", "success"]
    assert "is stale" in problem(feed.run_days(2, only="refined/trees"), "refined/trees", 2)
    loaded(feed.run())
    assert feed.state() == clean_load()


def test_raw_and_refined_asked_together_take_the_corrected_file(feed, clean_load):
    three_days(feed)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm", "9,bay")
    loaded(feed.run_days(1, 2, 3, only=["raw/trees", "refined/trees"]))
    assert feed.state() == clean_load()


def test_a_repair_stays_while_the_source_keeps_the_bad_file(feed):
    three_days(feed)
    repaired = feed.write("repaired.csv", "id,name\n1,box\n")
    loaded(feed.run_days(2, only="trees", file=str(repaired)))
    loaded(feed.run_days(1, 2, 3))
    feed.rewind(1)
    loaded(feed.run())
    assert trees(feed)[0] == (1, "BOX")
    feed.deliver("trees", 2, "id,name", "1,new")
    loaded(feed.run_days(2))
    assert trees(feed)[0] == (1, "NEW")


def test_a_full_file_resynchronises_a_delta_table(feed):
    three_days(feed)
    export = feed.write("export.csv", "id,name\n1,ash\n2,yew\n")
    loaded(feed.run_days(3, only="trees", file=str(export), full=True))
    assert trees(feed) == [(1, "ASH"), (2, "YEW")]


def test_skipping_a_loaded_day_takes_it_out_and_a_backfill_leaves_it_out(feed):
    three_days(feed)
    loaded(feed.skip("trees", 2))
    loaded(feed.run_days(1, 2, 3))
    assert feed.statuses("raw/trees") == ["success", "skipped", "success"]
    assert trees(feed) == [(1, "OAK"), (2, "YEW"), (3, "FIR")]
    assert feed.metrics("raw/trees", 3)["insert"] == 1


def test_rewind_then_run(feed, clean_load):
    three_days(feed)
    original, after_one = feed.state(), clean_load(until=1)
    feed.rewind(1)
    assert feed.state() == after_one
    assert feed.rows("SELECT data_date FROM etl.process_log WHERE success") == [(day(1),)]
    for file in (feed.root / "deliveries").iterdir():
        file.unlink()
    loaded(feed.run())
    assert feed.state() == original


def test_rebuild_without_an_archived_file_is_refused_before_anything_changes(feed):
    three_days(feed)
    before = feed.state()
    [archived] = [file for file in (feed.root / "archive").rglob("*.csv") if str(day(1)) in file.name]
    archived.unlink()
    assert "is gone" in problem(feed.rebuild(), "raw/trees", 1)
    assert feed.state() == before


def test_a_replay_that_fails_on_its_last_day_changes_nothing(feed):
    three_days(feed, TREES + "    expect: {raw_insert_count: {max: 2, severity: error}}\n")
    feed.deliver("trees", 3, "id,name", "1,a", "2,b", "3,c")
    loaded(feed.run_days(3))
    before = feed.state()
    feed.deliver("trees", 1, "id,name", "7,oak")
    feed.deliver("trees", 2, "id,name", "8,oak")
    report = feed.run_days(1, 2)
    assert f"nothing has changed, because raw/trees of {day(3)} failed" in problem(report, "raw/trees", 1)
    assert feed.state() == before
    assert feed.value("SELECT bool_and(status = 'success') FROM etl.etl_log")

    loaded(feed.run_days(3, accept=True))
    loaded(feed.run_days(1, 2))
    loaded(feed.rebuild())
    assert feed.metrics("raw/trees", 3)["insert"] == 3


def test_a_reader_is_never_blocked_and_never_sees_half_a_correction(feed, monkeypatch):
    three_days(feed)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm", "9,bay")
    tables = ("t_raw.trees", "t_raw.trees_hist", "t_refined.trees")
    counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM {table})" for table in tables)
    seen, turn = [], threading.Lock()
    with feed.warehouse.session() as reader, reader.transaction():
        reader.run("SET LOCAL lock_timeout = '2s'")
        before = reader.rows(counts)

        def read(*_):
            with turn:
                seen.append(reader.rows(counts))

        monkeypatch.setattr(Listener, "progress", read)
        loaded(feed.run_days(1))
        assert seen == [before] * 6
        assert reader.rows(counts) == [(4, 6, 4)]


def test_a_day_older_than_undo_days_needs_a_rebuild(feed, clean_load):
    feed.settings("undo_days: 1")
    three_days(feed)
    assert feed.rows('SELECT DISTINCT _changed_on FROM t_state."trees$raw_before" ORDER BY 1') == [
        (day(2),),
        (day(3),),
    ]
    feed.settings("undo_days: 30")
    feed.deliver("trees", 1, "id,name", "9,bay")
    assert "kms rebuild t" in problem(feed.run_days(1), "raw/trees", 1)
    with pytest.raises(KmsError, match="too old"):
        feed.rewind(0)
    loaded(feed.rebuild())
    assert feed.state() == clean_load()


@pytest.mark.parametrize(("policy", "name"), [("notify", "ASH"), ("apply", "BOX")])
def test_a_changed_past_file_follows_redelivery(feed, policy, name):
    three_days(feed, f"redelivery: {policy}\n{TREES}")
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm")  # only touched
    feed.deliver("trees", 2, "id,name", "1,box", "3,fir")
    loaded(feed.run())
    assert trees(feed)[0] == (1, name)
    noticed = feed.rows("SELECT data_date FROM etl.etl_log WHERE (look -> 'resent')::boolean")
    assert noticed == ([(day(2),)] if policy == "notify" else [])
    assert feed.plan() == []


def test_a_bad_resent_file_keeps_the_day_and_lets_the_night_go_on(feed):
    three_days(feed, f"redelivery: apply\n{TREES}")
    feed.topic(f"redelivery: apply\n{TREES}", days=4)
    feed.deliver("trees", 2, "id,name", "x,box")
    feed.deliver("trees", 4, "id,name", "4,gum")
    assert "1 of 1 rows were rejected" in problem(feed.run(), "stage/trees", 2)
    assert trees(feed) == [(1, "ASH"), (2, "YEW"), (3, "FIR"), (4, "GUM")]
    assert feed.rows("SELECT line, loaded FROM etl.rejects") == [(2, False)]


@pytest.mark.parametrize(
    "option", ["prior_day: none\n" + TREES, TREES + "    missing: skip\n", TREES + "    days: any\n"]
)
def test_a_late_day_loads_unasked_as_a_correction(feed, clean_load, option):
    feed.topic(option, days=3)
    feed.deliver("trees", 1, "id,name", "1,oak")
    feed.deliver("trees", 3, "id,name", "1,yew", "2,elm")
    feed.run()
    assert trees(feed) == [(1, "YEW"), (2, "ELM")]
    feed.deliver("trees", 2, "id,name", "1,ash", "2,elm")
    assert len(loaded(feed.run()).corrections) == 1
    assert feed.state() == clean_load()


def test_what_read_a_corrected_day_runs_again_but_an_export_does_not(feed):
    feed.write(
        "counting.py",
        "def count(c):\n    return {'n': c.connection.exec_driver_sql('select count(*) from t_raw.trees').scalar()}\n",
    )
    feed.topic(
        "after: [t]\nworkflows: {names: {sql: 'SELECT count(*) AS n FROM t_raw.trees'}}", name="u", days=3
    )
    three_days(
        feed,
        TREES
        + """
workflows:
  counted: {python: "counting:count", depends_on: [raw/trees], start: 2022-04-06}
  export: {command: [sh, -c, 'echo {date} >> sent'], depends_on: [refined/trees]}
""",
    )
    feed.deliver("trees", 2, "id,name", "1,ash", "3,fir", "4,gum")
    [correction] = loaded(feed.run_days(2)).corrections
    assert [(w.name, d) for w, d in correction.not_repeated] == [("export", day(2)), ("export", day(3))]
    assert feed.metrics("counted", 3) == {"n": 4}
    assert feed.statuses("names", "u") == ["success", "stale", "stale"]
    loaded(feed.run())
    assert feed.rows("SELECT n FROM u_refined.names ORDER BY _data_date") == [(2,), (4,), (4,)]
    assert (feed.root / "sent").read_text().split() == [str(day(n)) for n in (1, 2, 3)]
    loaded(feed.run_days(2, only="export"))
    assert (feed.root / "sent").read_text().split()[3:] == [str(day(2))]


def test_resent_days_that_are_found_together_share_one_correction(feed, clean_load):
    three_days(feed, f"redelivery: apply\n{TREES}")
    feed.deliver("trees", 1, "id,name", "7,box")
    feed.deliver("trees", 3, "id,name", "8,gum")
    assert len(loaded(feed.run()).corrections) == 1
    assert feed.state() == clean_load()


def test_a_file_that_was_replaced_after_a_rewind_is_loaded(feed, clean_load):
    three_days(feed)
    feed.rewind(1)
    feed.deliver("trees", 2, "id,name", "1,box")
    loaded(feed.run())
    assert feed.state() == clean_load()


def test_a_rebuild_does_not_take_a_changed_file_that_was_only_noticed(feed):
    three_days(feed)
    before = feed.state()
    feed.deliver("trees", 2, "id,name", "1,box")
    loaded(feed.run())
    loaded(feed.rebuild())
    assert feed.state() == before


def test_two_rows_that_swap_a_value_count_as_changed(feed):
    three_days(feed)
    feed.deliver("trees", 1, "id,name", "1,elm", "2,oak")
    [correction] = loaded(feed.run_days(1)).corrections
    assert list(correction.changed_rows.values()) == [2]


def test_a_rebuild_that_cannot_empty_its_tables_says_so_and_logs_an_attempt(feed):
    three_days(feed)
    before = feed.state()
    feed.execute(
        """
        CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END';
        CREATE TRIGGER hang_up BEFORE DELETE ON t_raw.trees EXECUTE FUNCTION hang_up()
        """
    )
    assert "connection" in feed.kms("rebuild", "t", "--yes", status=1).stderr
    assert feed.value("SELECT count(*) FROM etl.run_log WHERE status = 'failed'") == 1
    assert feed.state() == before


def test_a_refined_table_that_left_the_spec_during_a_correction_is_replayed_when_it_returns(feed, clean_load):
    three_days(feed)
    feed.topic(TREES.replace("    refined: {columns: {loud: upper(name)}}\n", ""), days=3)
    feed.deliver("trees", 2, "id,name", "1,box")
    loaded(feed.run_days(2))
    feed.topic(TREES, days=3)
    assert [(step.workflow.name, step.state) for step in feed.plan()] == [("refined/trees", "stale")] * 2
    loaded(feed.run())
    assert feed.state() == clean_load()


def test_where_one_of_two_corrections_fails_the_message_says_which_has_changed(feed):
    for number in (1, 2, 3):
        feed.deliver("birds", number, "n", "1")
    three_days(feed, TREES + "  birds: {file: 'birds_{date}.csv', columns: {n: integer}}\n")
    feed.deliver("trees", 2, "id,name", "1,box")
    feed.deliver("birds", 2, "n", "many")
    output = feed.kms("run", "t", "--day", day(2), status=1).output
    assert "nothing has changed in birds" in output
    assert "The correction of trees is committed all the same." in output
    assert trees(feed)[0] == (1, "BOX")


def test_an_archived_file_that_was_edited_is_called_damaged(feed):
    three_days(feed)
    [archived] = [file for file in (feed.root / "archive").rglob("*.csv") if str(day(1)) in file.name]
    archived.write_text("id,name\n")
    assert "is damaged" in problem(feed.rebuild(), "raw/trees", 1)


def test_the_loaded_file_put_back_ends_a_failed_correction(feed):
    three_days(feed)
    good = (feed.root / f"deliveries/trees_{day(2)}.csv").read_bytes()
    feed.deliver("trees", 2, "id,name", "x,box")
    assert feed.run_days(2).problems
    feed.write(f"deliveries/trees_{day(2)}.csv", good)
    loaded(feed.run())
    assert feed.rows("SELECT * FROM etl.setbacks") == []
