import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from kms_pipeline.planning.planner import with_back_off
from kms_pipeline_tests.feed import day, loaded, problem

TWO_TABLES = """
tables:
  trees:
    file: "trees_{date}.csv"
    key: [id]
    delivery: delta
    columns: {id: integer, height: integer}
    refined: {columns: {inverse: 100 / height}}
  birds:
    file: "birds_{date}.csv"
    columns: {name: text}
"""


def deliver(feed, *numbers):
    for number in numbers:
        feed.deliver("trees", number, "id,height", f"1,{number}", f"{number + 1},5")
        feed.deliver("birds", number, "name", "owl")


def states(feed, **options):
    return {(step.workflow.name, step.day): step.state for step in feed.plan(**options)}


def test_days_launched_out_of_order_name_the_missing_day(feed, clean_load):
    feed.topic(TWO_TABLES, days=3)
    deliver(feed, 1, 2, 3)
    assert str(day(1)) in problem(feed.run_days(3), "refined/trees", 3)
    assert feed.rows("SELECT * FROM etl.etl_log") == []
    loaded(feed.run_days(1))
    assert str(day(2)) in problem(feed.run_days(3), "stage/trees", 3)
    loaded(feed.run_days(2))
    loaded(feed.run())
    assert feed.state() == clean_load()
    assert feed.rows("SELECT data_date FROM etl.run_log WHERE workflow = 'raw/trees' ORDER BY id") == [
        (day(n),) for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("rule", "raw", "refined", "birds"),
    [
        ("topic", ["success"], ["failed"], ["success"]),
        ("workflow", ["success"] * 2, ["failed"], ["success"] * 2),
        ("none", ["success"] * 2, ["failed", "success"], ["success"] * 2),
    ],
)
def test_what_follows_a_failed_refined_depends_on_prior_day(feed, clean_load, rule, raw, refined, birds):
    feed.topic(f"prior_day: {rule}\n{TWO_TABLES}", days=2)
    deliver(feed, 1, 2)
    feed.deliver("trees", 1, "id,height", "1,0", "7,4")
    assert "division by zero" in problem(feed.run(), "refined/trees", 1)
    assert [feed.statuses(name) for name in ("raw/trees", "refined/trees", "raw/birds")] == [
        raw,
        refined,
        birds,
    ]
    assert feed.value(f"SELECT success FROM etl.process_log WHERE data_date = '{day(1)}'") is False

    feed.topic(
        f"prior_day: {rule}\n{TWO_TABLES}".replace("100 / height", '"100 / nullif(height, 0)"'), days=2
    )
    loaded(feed.run())
    assert feed.state() == clean_load()
    assert feed.rows("SELECT DISTINCT success FROM etl.process_log") == [(True,)]


def test_a_block_names_its_first_cause_across_topics(feed):
    feed.topic(TWO_TABLES, days=3)
    feed.topic("after: [t]\nworkflows: {one: {sql: SELECT 1 AS n}}", name="u", days=3)
    deliver(feed, 1, 3)
    feed.deliver("birds", 2, "name", "owl")
    feed.run()
    [last] = [step for step in feed.plan() if (step.workflow.name, step.day) == ("one", day(3))]
    assert last.reason == f"t/stage/trees of {day(2)} is late: no file deliveries/trees_{day(2)}.csv"
    assert feed.statuses("raw/birds") == ["success"] * 2
    assert "trees_2022-04-05.csv" in problem(feed.run_days(3, topic="u"), "one", 3)


def test_a_topic_that_is_not_asked_for_is_named_and_left_alone(feed):
    feed.topic(TWO_TABLES, days=1)
    feed.topic("after: [t]\nworkflows: {one: {sql: SELECT 1 AS n}}", name="u", days=1)
    deliver(feed, 1)
    assert feed.run("u").outcomes == {}
    assert "kms run t" in problem(feed.run_days(1, topic="u"), "one", 1)


def test_a_repaired_file_loads_unaided_and_then_the_next_day(feed, clean_load):
    feed.topic(TWO_TABLES, days=2)
    deliver(feed, 1, 2)
    feed.deliver("trees", 1, "id,size", "1,1")
    assert "height" in problem(feed.run(retry=with_back_off), "stage/trees", 1)
    assert feed.run(retry=with_back_off).outcomes == {}
    deliver(feed, 1)
    loaded(feed.run(retry=with_back_off))
    assert feed.state() == clean_load()


def test_a_file_repaired_after_refined_failed_on_it_loads_unaided(feed):
    feed.topic(TWO_TABLES, days=1)
    deliver(feed, 1)
    feed.deliver("trees", 1, "id,height", "1,0")
    feed.run(retry=with_back_off)
    assert feed.run(retry=with_back_off).outcomes == {}
    feed.deliver("trees", 1, "id,height", "1,10")
    loaded(feed.run(retry=with_back_off))
    assert feed.rows("SELECT inverse FROM t_refined.trees") == [(10,)]


def test_retries_back_off_are_bounded_and_start_afresh_with_the_spec(feed):
    feed.topic("retries: 2\nworkflows: {flaky: {command: [sh, -c, 'echo down; exit 7']}}", days=1)
    for _ in range(3):
        feed.run(retry=with_back_off)
    assert feed.rows("SELECT attempts, error FROM etl.etl_log") == [(2, "it ended with exit status 7: down")]
    feed.execute("UPDATE etl.setbacks SET at = at - interval '61 seconds'")
    feed.run(retry=with_back_off)
    feed.execute("UPDATE etl.setbacks SET at = at - interval '1 day'")
    assert feed.run(retry=with_back_off).outcomes == {}
    assert feed.value("SELECT count(*) FROM etl.run_log WHERE status = 'failed'") == 3
    feed.run()
    assert feed.value("SELECT attempts FROM etl.etl_log") == 4
    feed.topic("retries: 2\nworkflows: {flaky: {command: ['true']}}", days=1)
    assert loaded(feed.run(retry=with_back_off)).outcomes


def test_two_runs_of_one_day_at_once_give_the_result_of_one(feed, clean_load):
    feed.topic(TWO_TABLES, days=1)
    deliver(feed, 1)
    feed.plan()
    together = threading.Barrier(2)

    def run(_):
        together.wait()
        return {outcome.result for outcome in loaded(feed.run_days(1)).outcomes.values()}

    with ThreadPoolExecutor(2) as pool:
        assert sorted(map(sorted, pool.map(run, range(2)))) == [["success"], ["unchanged"]]
    assert feed.state() == clean_load()


def test_a_delivery_is_awaited_until_its_deadline_in_the_topics_zone(feed):
    feed.topic(f'timezone: Europe/Berlin\nlag: 2\ndeadline: "09:00"\n{TWO_TABLES}')
    deadline = datetime(2022, 4, 6, 7, tzinfo=UTC)
    assert states(feed, now=deadline - timedelta(hours=9, seconds=1)) == {}
    assert states(feed, now=deadline - timedelta(seconds=1))["stage/trees", day(1)] == "waiting"
    assert states(feed, now=deadline)["stage/trees", day(1)] == "late"
    assert states(feed, now=deadline)["raw/trees", day(1)] == "blocked"


def test_other_weekdays_are_skipped_with_no_run_and_no_metrics(feed):
    feed.topic(TWO_TABLES.replace("    columns:", "    days: [mon, thu]\n    columns:"), days=8)
    deliver(feed, 1, 4, 8)
    report = loaded(feed.run())
    assert {day_ for _, day_ in report.outcomes} == {day(1), day(4), day(8)}
    assert feed.statuses("refined/trees") == [
        "success",
        "skipped",
        "skipped",
        "success",
        *["skipped"] * 3,
        "success",
    ]
    assert feed.value("SELECT count(DISTINCT data_date) FROM etl.monitoring_log") == 3
    assert feed.metrics("raw/trees", 4)["before"] == 2
    assert {day_ for _, day_ in feed.run_days(*range(1, 9)).outcomes} == {day(1), day(4), day(8)}


def test_a_skipped_day_that_never_came_lets_the_next_ones_load(feed):
    feed.topic(
        TWO_TABLES.replace(
            "delivery: delta", "delivery: full\n    expect: {raw_insert_count: {min: 1, severity: error}}"
        ),
        days=3,
    )
    deliver(feed, 1, 3)
    feed.deliver("birds", 2, "name", "owl")
    feed.run()
    loaded(feed.skip("trees", 2))
    assert feed.metrics("raw/trees", 2)["after"] == 2
    loaded(feed.run())
    assert feed.statuses("raw/trees") == ["success", "skipped", "success"]


def test_disabled_and_not_yet_started_workflows_count_as_done(feed):
    feed.topic(
        TWO_TABLES
        + f"    start: {day(2)}\n"
        + "workflows: {off: {command: ['false'], enabled: false}, "
        + "next: {sql: SELECT 1 AS n, depends_on: [off, raw/birds]}}",
        days=2,
    )
    deliver(feed, 1, 2)
    loaded(feed.run())
    assert [len(feed.statuses(name)) for name in ("raw/birds", "off", "next")] == [1, 0, 2]
    assert feed.rows("SELECT success FROM etl.process_log") == [(True,), (True,)]


def test_a_file_waits_for_its_marker(feed):
    feed.topic(TWO_TABLES + '    ready: "birds_{date}.done"\n', days=1)
    deliver(feed, 1)
    feed.run()
    assert feed.statuses("raw/birds") == []
    feed.write(f"deliveries/birds_{day(1)}.done", "")
    loaded(feed.run())
    assert feed.statuses("raw/birds") == ["success"]


def test_a_file_that_still_grows_does_not_load(feed, monkeypatch):
    feed.topic(TWO_TABLES, days=1)
    feed.write("topics/t.yaml", (feed.root / "topics/t.yaml").read_text().replace("settle: 0", "settle: 60"))
    file = feed.deliver("birds", 1, "name", "owl", "jay")
    with monkeypatch.context() as patch:
        patch.setattr("time.sleep", lambda _: file.write_text(file.read_text() + "tit\n"))
        assert "still being written" in problem(feed.run_days(1, only="birds"), "stage/birds", 1)
        assert feed.rows("SELECT * FROM etl.etl_log") == []
        patch.setattr("time.sleep", lambda _: None)
        loaded(feed.run_days(1, only="birds"))
    assert feed.value("SELECT count(*) FROM t_raw.birds") == 3


def test_stage_may_run_days_ahead_of_raw(feed, clean_load):
    feed.topic(f"prior_day: workflow\n{TWO_TABLES}", days=3)
    deliver(feed, 1, 2, 3)
    loaded(feed.run_days(1, 2, 3, only="stage/trees"))
    feed.execute("DELETE FROM t_stage.trees WHERE id = 1")
    loaded(feed.run())
    assert feed.state() == clean_load()


def test_a_reference_file_loads_on_the_days_on_which_it_is_new(feed):
    spec = "tables: {lands: {file: lands.csv, key: [code], delivery: full, history: true, columns: {code: text}}}"
    feed.topic(spec, days=4)
    feed.write("deliveries/lands.csv", "code\nDE\n")
    loaded(feed.run(until=2))
    feed.write("deliveries/lands.csv", "code\nDE\nFR\n")
    loaded(feed.run())
    assert feed.dry_run(1)[0] == {}
    loaded(feed.run_days(1, 2, 3, 4))
    feed.rewind(1)
    loaded(feed.run())
    assert feed.statuses("raw/lands") == ["success", "skipped", "success", "skipped"]
    assert feed.rows("SELECT code, valid_from FROM t_raw.lands_hist ORDER BY 1") == [
        ("DE", day(1)),
        ("FR", day(3)),
    ]


def test_a_download_holds_stage_back(feed):
    download = (
        "workflows: {get: {command: [sh, -c, 'printf \"name\\nowl\\n\" > deliveries/birds_{date}.csv']}}"
    )
    feed.topic(
        f"tables: {{birds: {{file: 'birds_{{date}}.csv', depends_on: [get], columns: {{name: text}}}}}}\n{download}",
        days=2,
    )
    loaded(feed.run())
    assert feed.value("SELECT count(*) FROM t_raw.birds") == 2


def test_a_query_is_fetched_again_only_when_asked(feed):
    feed.execute(f"CREATE TABLE sales AS SELECT 1 AS id, timestamptz '{day(1)} 23:30+02' AS at")
    feed.topic(
        f"""
        timezone: Europe/Berlin
        tables:
          sales:
            query: {{url: "{feed.url}", sql: "SELECT id FROM sales WHERE at >= :start AND at < :end ORDER BY id"}}
            columns: {{id: integer}}
        """,
        days=2,
    )
    loaded(feed.run())
    feed.execute(f"INSERT INTO sales VALUES (2, '{day(2)} 00:30+02'), (3, '{day(1)} 12:00+02')")
    loaded(feed.run_days(1, 2))
    assert feed.rows("SELECT id FROM t_raw.sales") == [(1,)]
    assert len(loaded(feed.run_days(1, 2, refetch=True)).corrections) == 1
    assert feed.rows("SELECT id, _data_date FROM t_raw.sales ORDER BY 1") == [
        (1, day(1)),
        (2, day(2)),
        (3, day(1)),
    ]
    window = feed.rows("SELECT window_start, window_end FROM etl.run_log ORDER BY id LIMIT 1")
    assert window == [(datetime(2022, 4, 3, 22, tzinfo=UTC), datetime(2022, 4, 4, 22, tzinfo=UTC))]
