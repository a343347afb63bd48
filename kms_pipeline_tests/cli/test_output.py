"""What the commands print, without a process for each."""

import json
import sys

import pytest

from kms_pipeline.cli import main, summary
from kms_pipeline_tests.alerts.test_digests import deliver, table
from kms_pipeline_tests.feed import day, loaded

TREES = """
tables:
  trees:
    file: "trees_{date}.csv"
    key: [id]
    delivery: delta
    delete_when: name = 'felled'
    columns: {id: integer, name: text}
    expect: {raw_insert_count: {max: 1}}
    rules:
      no_elm: {where: name = 'elm'}
      no_yew: {where: name = 'yew', severity: error}
workflows:
  export: {command: ["true"], enabled: false}
  later: {sql: SELECT 1 AS n, start: 2022-05-01}
"""


@pytest.fixture
def said(feed, capsys):
    """A report's lines, with single spaces."""
    feed.topic(TREES, days=3)

    def say(report):
        with feed.warehouse.session() as session:
            summary.print_report(session, feed.warehouse.project, report)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return say


@pytest.fixture
def kms(feed, monkeypatch, capsys):
    feed.topic(TREES, days=3)
    monkeypatch.chdir(feed.root)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["kms", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_a_run_tells_its_warnings_and_says_a_daily_note_once(feed, said):
    feed.deliver("trees", 1, "Our trees", "id,name", "1,elm", "2,oak")
    feed.deliver("trees", 2, "Our trees", "id,name", "3,elm", "2,felled")
    feed.deliver("trees", 3, "Our trees", "id,name,age", "4,fir,9")
    assert said(loaded(feed.run()))[1:] == [
        "table read inserted updated unchanged duplicate filtered rejected tombstones deleted",
        "t/trees 5 4 0 0 0 0 0 1 1",
        f"t/stage/trees: trees_{day(1)}.csv: the header is on line 2, and the lines above it were skipped. "
        "The same in 2 more files.",
        f"t/stage/trees: trees_{day(3)}.csv: not declared, and so not loaded: 'age'.",
        f"t/raw/trees of {day(1)}: raw_insert_count is 2, and 'expect' allows at most 1",
        f"t/raw/trees of {day(2)}: 1 row breaks the rule no_elm: 3 (more on {day(1)})",
    ]


def test_the_counts_add_up_when_stage_and_raw_load_in_two_commands(feed, said):
    feed.deliver("trees", 1, "id,name", "1,yew", "x,oak")
    assert said(feed.run(until=1))[1:3] == [
        "table read inserted updated unchanged duplicate filtered rejected only staged deleted",
        "t/trees 2 0 0 0 0 0 1 1 0",
    ]
    assert "t/trees 2 1 0 0 0 0 1 0" in said(loaded(feed.run_days(1, accept=True)))


def test_a_run_says_when_duplicates_differed_unless_the_spec_expects_that(feed, said):
    for number in (1, 2):
        feed.deliver("trees", number, "id,name", f"{number},oak", f"{number},ash")
    assert said(feed.run(until=1))[3].startswith("t/trees: 1 duplicate differed from the row that was kept")
    feed.topic(TREES.replace("key: [id]", "key: [id]\n    duplicates: {keep: last}"), days=2)
    assert "differed" not in "".join(said(feed.run()))


def test_a_surge_in_stage_raw_and_refined_is_one_line(feed, said):
    feed.topic("tables:\n" + table("a", "refined: {columns: {m: n}}, anomalies: {columns: false}"), days=8)
    for number, rows in enumerate([200, 204, 196, 202, 198, 201, 199, 900], 1):
        deliver(feed, "a", number, rows)
    [line] = [line for line in said(loaded(feed.run())) if "expected about" in line]
    assert line.startswith(f"t/raw/a of {day(8)}: raw_insert_count is 900, expected about 20")
    assert line.endswith("related metrics moved")


def test_a_query_shows_values_as_the_server_spells_them(kms):
    query = """SELECT '{"a": true}'::jsonb AS j, true AS b, '\\x41'::bytea AS y, interval '1 month' AS i,
                      0.00000001 AS n, 'infinity'::date AS d, '-infinity'::float AS f"""
    assert (
        " ".join(kms("sql", query)[1].split()[7:]) == '{"a": true} true \\x41 1 mon 0.00000001 infinity -inf'
    )
    assert json.loads(kms("sql", query, "--json")[1]) == [
        {"j": {"a": True}, "b": True, "y": "41", "i": "1 mon", "n": 1e-8, "d": "infinity", "f": "-Infinity"}
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--version", 0, "kms-pipeline "),
        ("run t --day 2022-04-04 --only export", 2, "t/export is disabled"),
        ("run t --day 2022-04-04 --only later", 2, "before the start of t/later, 2022-05-01"),
        ("rewind t --to 9999-12-31 --yes", 2, "lies in the future"),
    ],
)
def test_a_call_that_loads_nothing_says_why(kms, arguments, status, message):
    code, output = kms(*arguments.split())
    assert (code, message in output) == (status, True), output


def test_a_draft_says_when_it_has_found_no_date_in_the_name(feed, kms):
    file = feed.write("deliveries/stations.csv", "id,name\n1,a\n")
    assert "it is a reference file" in kms("add", "t", "stations", "--file", str(file))[1]


def test_the_plan_for_an_empty_warehouse_alters_no_table(feed):
    feed.topic(TREES, days=1)
    assert json.loads(feed.kms("plan", "--json").stdout)["ddl"] == []
