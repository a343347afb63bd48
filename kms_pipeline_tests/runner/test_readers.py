"""What has read a corrected day: later topics, custom code and rules across tables."""

from kms_pipeline.planning.planner import with_back_off
from kms_pipeline_tests.feed import day, loaded
from kms_pipeline_tests.runner.test_corrections import TREES, three_days

COUNT = "{sql: 'SELECT count(*) AS n FROM t_raw.trees', depends_on: [%s]}"


def correct(feed, number=1):
    feed.deliver("trees", number, "id,name", "1,oak", "2,elm", "9,bay")
    return loaded(feed.run_days(number))


def test_a_stale_topic_keeps_its_pins(feed):
    lands = "{file: lands.csv, key: [code], delivery: delta, history: true, columns: {code: text}}"
    three_days(feed)
    feed.topic(f"after: [t]\ntables: {{lands: {lands}}}", name="u", days=3)
    feed.write("deliveries/lands.csv", "code\nDE\n")
    loaded(feed.run(until=2))
    feed.write("deliveries/lands.csv", "code\nFR\n")
    loaded(feed.run())
    correct(feed)
    loaded(feed.run())
    assert feed.rows("SELECT code, valid_from FROM u_raw.lands_hist ORDER BY 1") == [
        ("DE", day(1)),
        ("FR", day(3)),
    ]


def test_repeated_custom_code_costs_its_readers_one_replay(feed):
    feed.topic(f"after: [t]\nworkflows: {{far: {COUNT % ''}}}", name="u", days=3)
    code = "{command: ['true'], replay: true, depends_on: [stage/trees]}"
    three_days(feed, f"{TREES}workflows: {{code: {code}, near: {COUNT % 'code, raw/trees'}}}")
    assert len(correct(feed).corrections) == 2
    assert len(loaded(feed.run()).corrections) == 1
    assert feed.value("SELECT count(*) FROM etl.run_log WHERE workflow = 'code'") == 6
    assert feed.plan() == []


def test_days_of_a_later_topic_that_are_too_old_are_listed_and_hold_nothing_up(feed):
    feed.settings("undo_days: 1")
    feed.topic(f"after: [t]\nworkflows: {{far: {COUNT % ''}}}", name="u", days=3)
    three_days(feed)
    [correction] = loaded(feed.rebuild()).corrections
    assert [(workflow.name, on) for workflow, on in correction.not_repeated] == [("far", day(1))]
    loaded(feed.run())
    assert feed.plan() == []


def test_a_failed_step_is_tried_again_when_the_topic_that_it_reads_is_corrected(feed):
    three_days(feed)
    share = "{sql: 'SELECT 1 / count(*) AS n FROM t_raw.trees WHERE id = 9'}"
    feed.topic(f"after: [t]\nworkflows: {{share: {share}}}", name="u", days=1)
    assert feed.run(retry=with_back_off).problems
    assert feed.run(retry=with_back_off).outcomes == {}
    correct(feed)
    loaded(feed.run(retry=with_back_off))
    assert feed.statuses("share", "u") == ["success"]


def test_a_rule_across_tables_sees_a_corrected_day_as_that_day_wrote_it(feed):
    three_days(feed, TREES + "rules: {no_oak: {table: trees, where: name = 'oak'}}")
    correct(feed)
    assert feed.rows("SELECT data_date, row_key FROM etl.findings") == [(day(1), "1")]


def test_a_rule_does_not_see_the_singleton(feed):
    rule = "    rules: {named: {sql: SELECT id FROM changed WHERE name IS NULL, severity: error}}\n"
    birds = "  birds: {file: birds.csv, columns: {tree: {type: integer, references: trees}}}\n"
    feed.write("deliveries/birds.csv", "tree\n1\n")
    three_days(feed, TREES + rule + birds)
    assert feed.rows("SELECT * FROM etl.findings") == []


def test_the_summary_counts_refined_rows_that_changed_with_another_topic(feed):
    three_days(feed)
    refined = "{sql: 'SELECT id, (SELECT count(*) FROM t_raw.trees) AS n FROM changed'}"
    table = f"{{file: 'nests_{{date}}.csv', key: [id], delivery: delta, columns: {{id: integer}}, refined: {refined}}}"
    feed.topic(f"after: [t]\ntables: {{nests: {table}}}", name="u", days=1)
    feed.deliver("nests", 1, "id", "1", "2")
    loaded(feed.run())
    correct(feed)
    [correction] = loaded(feed.run()).corrections
    assert {(w.name, on): rows for (w, on), rows in correction.changed_rows.items()} == {
        ("refined/nests", day(1)): 2
    }
    feed.deliver("trees", 1, "id,name", "1,oak")
    loaded(feed.run_days(1))
    assert f"{day(1)} changed by 2 rows in refined/nests" in feed.kms("run").output


def test_a_topic_that_was_out_of_the_project_during_a_correction_is_stale_when_it_returns(feed):
    feed.topic(f"after: [t]\nworkflows: {{far: {COUNT % ''}}}", name="u", days=3)
    three_days(feed)
    (feed.root / "topics/u.yaml").rename(feed.root / "u.away")
    feed.close()
    correct(feed)
    assert feed.statuses("far", "u") == ["stale"] * 3
