"""Which delivery a day takes, and how often it looks."""

import shutil

from kms_pipeline.planning.planner import with_back_off
from kms_pipeline.runner import repair
from kms_pipeline.sources import files
from kms_pipeline.steps.base import Listener
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.runner.test_corrections import TREES, three_days, trees


def test_the_hint_to_accept_names_the_file_that_was_given(feed):
    three_days(feed, TREES + "    max_rejects: 1\n    duplicates: reject\n")
    repaired = feed.write("my fix.csv", "id,name\nx,a\n1,b\n1,c\n2,d\n")
    report = feed.run_days(2, only="trees", file=str(repaired))
    assert problem(report, "raw/trees", 2).endswith(f"--only trees --file '{repaired}' --accept")
    assert feed.value("SELECT count(*) FROM etl.rejects WHERE NOT loaded") == 3


def test_unchanged_days_look_at_their_source_once_each(feed, monkeypatch):
    three_days(feed)
    looks, find = [], files.find
    monkeypatch.setattr(files, "find", lambda *arguments: looks.append(arguments[-1]) or find(*arguments))
    loaded(feed.run_days(1, 2, 3))
    assert looks == [[day(1)], [day(2)], [day(3)]]


def test_a_skip_while_the_source_is_down_holds_when_it_is_back(feed):
    three_days(feed)
    shutil.move(feed.root / "deliveries", feed.root / "away")
    loaded(feed.skip("trees", 2))
    shutil.move(feed.root / "away", feed.root / "deliveries")
    loaded(feed.run_days(2))
    assert trees(feed)[0] == (1, "OAK")


def test_retries_are_bounded_for_a_pin_whose_source_is_gone(feed):
    three_days(feed)
    feed.rewind(2)
    (feed.root / f"deliveries/trees_{day(3)}.csv").unlink()
    feed.topic(TREES + "    expect: {stage_insert_count: {min: 9, severity: error}}\n", days=3)
    assert feed.run(retry=with_back_off).problems
    assert feed.run(retry=with_back_off).outcomes == {}


def test_a_refused_old_day_with_the_same_bytes_leaves_nothing_due(feed):
    feed.settings("undo_days: 1")
    three_days(feed)
    feed.topic(TREES.replace("name: text", "name: text, age: integer"), days=3)
    assert "too old" in problem(feed.run_days(1), "stage/trees", 1)
    assert feed.plan() == []


def test_a_rebuild_after_a_later_start_keeps_a_reference_file(feed):
    spec = "tables: {lands: {file: lands.csv, key: [code], delivery: full, columns: {code: text}%s}}"
    feed.topic(spec % "", days=3)
    feed.write("deliveries/lands.csv", "code\nDE\n")
    loaded(feed.run())
    feed.topic(spec % f", start: {day(2)}", days=3)
    loaded(feed.rebuild())
    assert feed.rows("SELECT code, _data_date FROM t_raw.lands") == [("DE", day(2))]


def test_a_rebuild_that_meets_a_limit_can_be_accepted(feed):
    three_days(feed)
    feed.topic(TREES.replace("name: text", "name: varchar(2)"), days=3)
    assert "kms rebuild t --yes --accept" in problem(feed.rebuild(), "stage/trees", 1)
    loaded(
        repair.rebuild(feed.warehouse, feed.graph(), feed.graph().groups, "accepted", Listener(), accept=True)
    )
    assert trees(feed) == []


def test_without_a_header_the_order_of_columns_is_part_of_the_spec(feed):
    spec = (
        "tables: {pairs: {file: 'pairs_{date}.csv', format: {header: false}, columns: {%s: text, %s: text}}}"
    )
    feed.deliver("pairs", 1, "left,right")
    for names in (("a", "b"), ("b", "a")):
        feed.topic(spec % names, days=1)
        loaded(feed.run_days(1))
    assert feed.rows("SELECT a, b FROM t_raw.pairs") == [("right", "left")]
