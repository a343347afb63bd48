import pytest

from kms_pipeline.quality.checks import run_checks
from kms_pipeline_tests.feed import day, loaded, problem


def trees(feed, options, *days, more=""):
    table = "file: 'trees_{date}.csv', key: [id], delivery: delta, columns: {id: integer, height: integer}"
    feed.topic(f"tables: {{trees: {{{table}, {options}}}}}\n{more}", days=len(days))
    for number, rows in enumerate(days, start=1):
        feed.deliver("trees", number, "id,height", *rows)
    return feed.run()


def failing(feed, number, **options):
    graph = feed.graph()
    with feed.warehouse.session() as session:
        return {
            (workflow.name, check.name): " ".join(check.problems)
            for workflow in graph.values()
            for check in run_checks(session, graph, workflow, day(number), **options)
            if not check.passed
        }


def findings(feed):
    return feed.rows("SELECT data_date, rule, row_key FROM etl.findings ORDER BY 1, 2, 3")


def test_a_clean_day_passes_every_check(feed):
    loaded(trees(feed, "refined: {}, rules: {low: {where: height < 0}}", ["1,5"], ["1,6", "2,5"]))
    assert failing(feed, 1, recount=True) == failing(feed, 2, recount=True) == {}


@pytest.mark.parametrize(
    ("options", "rows", "check"),
    [
        ("expect: {stage_insert_count: {min: 3}}", ["2,5"], ("stage/trees", "inserts")),
        ("expect: {raw_update_count: {max: 0}}", ["1,6"], ("raw/trees", "updates")),
        ("refined: {}, expect: {refined_insert_count: {min: 1}}", ["1,6"], ("refined/trees", "inserts")),
        ("expect: {stage_duplicate_count: {max: 0}}", ["2,5", "2,5"], ("stage/trees", "duplicates")),
        ("", ["2,5", "2,6"], ("raw/trees", "duplicates")),
        ("", ["2,5", "x,6"], ("stage/trees", "rejects")),
        ("rules: {low: {where: height < 0}}", ["2,-5"], ("raw/trees", "rules")),
        ("refined: {rules: {low: {where: height < 0}}}", ["2,-5"], ("refined/trees", "rules")),
        ("metrics: {top: max(height)}, expect: {top: {max: 99}}", ["2,100"], ("raw/trees", "expect")),
    ],
)
def test_each_check_fails_by_itself_and_the_day_loads(feed, options, rows, check):
    loaded(trees(feed, options, ["1,5"], rows))
    assert list(failing(feed, 2)) == [check]


def test_a_metric_over_no_rows_breaks_a_minimum_but_no_maximum(feed):
    metrics = "metrics: {total: sum(height), top: max(height)}, expect: {total: {min: 1}, top: {max: 99}}"
    loaded(trees(feed, metrics, ["1,5"], []))
    assert failing(feed, 2) == {
        ("raw/trees", "expect"): "total has no value, and 'expect' asks for at least 1"
    }


def test_row_balance_notices_a_change_by_hand(feed):
    trees(feed, "refined: {}", ["1,5", "2,5"])
    feed.execute("DELETE FROM t_raw.trees WHERE id = 1")
    assert failing(feed, 1, recount=True) == {
        ("raw/trees", "row_balance"): "the table has 1 rows now, and the log says 2"
    }
    loaded(trees(feed, "refined: {}", ["1,5", "2,5"], ["3,5"], ["4,5"]))
    assert list(failing(feed, 2)) == [("raw/trees", "row_balance")]
    assert failing(feed, 3, recount=True) == {}


def test_duplicates_notices_a_key_that_stands_twice(feed):
    trees(feed, "", ["1,5"])
    feed.execute(
        "ALTER TABLE t_raw.trees DROP CONSTRAINT trees_pkey; INSERT INTO t_raw.trees TABLE t_raw.trees"
    )
    assert (
        failing(feed, 1, recount=True)["raw/trees", "duplicates"]
        == "1 keys occur more than once in the table"
    )


def test_a_count_outside_its_forecast_fails_and_a_skipped_day_is_not_judged(feed):
    counts = [200, 204, 196, 202, 198, 201, 199, 2]
    loaded(trees(feed, "", *([f"{1000 * d + n},5" for n in range(count)] for d, count in enumerate(counts))))
    assert "raw_insert_count is 2, expected about 20" in failing(feed, 8)["raw/trees", "inserts"]
    assert feed.rows("SELECT DISTINCT data_date FROM etl.anomalies") == [(day(8),)]
    loaded(feed.skip("trees", 8))
    assert (failing(feed, 8), feed.rows("SELECT * FROM etl.anomalies")) == ({}, [])


def test_runtime_fails_when_a_day_takes_far_longer_than_forecast(feed, monkeypatch):
    feed.topic("workflows: {one: {sql: SELECT 1 AS n}}", days=9)
    loaded(feed.run(until=8))
    monkeypatch.setattr("kms_pipeline.runner.perform.monotonic", iter([0, 600]).__next__)
    loaded(feed.run())
    assert list(failing(feed, 9)) == [("one", "runtime")]


def test_a_reload_replaces_the_days_findings(feed):
    loaded(trees(feed, "rules: {low: {where: height < 0}}", ["4,-1", "1,1"], ["5,-1"]))
    loaded(feed.run_days(2, force=True))
    assert findings(feed) == [(day(1), "low", "4"), (day(2), "low", "5")]


def test_an_error_rolls_back_and_keeps_its_findings(feed):
    report = trees(feed, "rules: {low: {where: height < 0, severity: error}}", ["4,-1", "1,1"])
    assert "--accept" in problem(report, "raw/trees", 1)
    assert (feed.rows("SELECT * FROM t_raw.trees"), findings(feed)) == ([], [(day(1), "low", "4")])
    assert list(failing(feed, 1, failed={})) == [("raw/trees", "rules")]
    loaded(feed.run_days(1, accept=True))
    assert (feed.value("SELECT count(*) FROM t_raw.trees"), findings(feed)) == (2, [(day(1), "low", "4")])


@pytest.mark.parametrize("rule", ["where: height < 0", "sql: SELECT id FROM t_raw.trees WHERE height < 0"])
def test_reject_sets_the_rows_aside(feed, rule):
    loaded(
        trees(feed, f"history: true, rules: {{low: {{{rule}, severity: reject}}}}", ["1,1"], ["1,-1", "2,2"])
    )
    assert feed.rows("SELECT id, height FROM t_raw.trees_hist ORDER BY 1") == [(1, 1), (2, 2)]
    assert feed.rows("SELECT line, reason FROM etl.rejects") == [(2, "breaks the rule low")]
    assert findings(feed) == [(day(2), "low", "1")]
    assert [feed.metrics("raw/trees", 2)[name] for name in ("insert", "update", "reject")] == [1, 0, 1]


def test_a_rule_across_tables_fails_the_day_and_undoes_nothing(feed):
    query = "SELECT sum(height) FROM t_raw.trees HAVING sum(height) > 9"
    rule = f"rules: {{total: {{table: trees, sql: {query}, severity: error}}}}"
    report = trees(feed, "", ["1,5"], ["2,5"], ["3,5"], more=rule)
    assert "total" in problem(report, "rules", 2)
    assert feed.rows("SELECT success FROM etl.process_log ORDER BY data_date") == [(True,), (False,)]
    assert (feed.value("SELECT count(*) FROM t_raw.trees"), findings(feed)) == (2, [(day(2), "total", "10")])


def test_old_rejects_and_findings_are_pruned(feed):
    feed.settings("keep_rejects_days: 1")
    loaded(trees(feed, "rules: {low: {where: height < 0}}", *[["1,-1", "x,1"]] * 3))
    for table in ("rejects", "findings"):
        assert feed.rows(f"SELECT data_date FROM etl.{table} ORDER BY 1") == [(day(2),), (day(3),)]
