"""What `kms status` and `kms plan` show, for every kind of period."""

import json
from datetime import date

import pytest

from kms_pipeline.cli.overview import show_plan, show_status
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.ticks import record_stop, record_tick
from kms_pipeline_tests.alerts.test_digests import deliver, table
from kms_pipeline_tests.feed import day, loaded

PUBLISH = "workflows: {publish: {command: ['true'], depends_on: [raw/a]}}"


@pytest.fixture
def status(feed, capsys):
    """Gives the exit status and the output."""

    def show(days=14, as_json=False):
        project = feed.warehouse.project
        with feed.warehouse.session() as session:
            migrate(session)
            code = show_status(session, project, list(project.graphs.values()), days, as_json=as_json)
        text = capsys.readouterr().out
        return code, json.loads(text) if as_json else text

    return show


def periodic(feed, every, start, end, name="t", more=""):
    """A topic whose one workflow fails in each period that has a file `fail-<period>`."""
    feed.write(
        f"topics/{name}.yaml",
        f"topic: {name}\nevery: {every}\nstart: '{start}'\nend: '{end}'\ntimezone: Europe/Berlin\n{more}\n"
        "workflows: {job: {command: [test, '!', -e, 'fail-{date}']}}",
    )


def test_a_failed_correction_is_shown_with_its_one_cause(feed, status):
    feed.topic("tables:\n" + table("a", "refined: {columns: {share: 1 / n}}"), days=2)
    deliver(feed, "a", 1)
    deliver(feed, "a", 2)
    loaded(feed.run())
    deliver(feed, "a", 1, 3, "7,0")
    feed.run_days(1)
    code, text = status()
    assert (code, text.count("division by zero")) == (1, 1)
    assert "  refined/a   F  #\n" in text and "the day stays as it was loaded" in text
    assert f"Once the cause is fixed: kms run t --day {day(1)} --only a\n" in text


def test_a_command_shows_as_not_repeated_from_a_correction_until_it_is_repeated(feed, status):
    feed.topic("tables:\n" + table("a", "days: [mon, tue]") + PUBLISH, days=3)
    for number in (1, 2):
        deliver(feed, "a", number)
    loaded(feed.run())
    deliver(feed, "a", 2, 4)
    loaded(feed.run_days(2))
    code, text = status()
    assert (code, "  publish   #  n  n\n" in text) == (0, True)
    assert f"To repeat it: kms run t --day {day(2)}..{day(3)} --only publish" in text
    loaded(feed.run_days(2, 3, only="publish", named=True))
    assert {cell["status"] for cell in status(as_json=True)[1]} == {"success", "skipped"}


def test_a_due_day_is_left_to_the_sensor_only_while_it_ticks(feed, status):
    feed.topic("tables:\n" + table("a"), days=1)
    deliver(feed, "a", 1)
    by_hand = f"Ready to run: {day(1)} of t. To load it: kms run t\n"
    assert by_hand in status()[1]
    with feed.warehouse.session() as session:
        record_tick(session, "t", 30)
        assert "It will load at the next tick" in status()[1]
        session.run("UPDATE etl.ticks SET at = now() - interval '4 minutes'")
        assert by_hand in status()[1]
        record_tick(session, "t", 30)
        record_stop(session)
    assert by_hand in status()[1]


def test_each_period_is_drawn_and_named_in_its_own_way(feed, status, capsys):
    periodic(feed, "month", "2021-11", "2022-02", "m")
    periodic(feed, "quarter", "2021-Q3", "2022-Q1", "q")
    periodic(feed, "week", "2022-03-21", "2022-04-11", "w")
    periodic(feed, "year", "2020", "2021", "y")
    feed.write("fail-2022-01-01", "")
    feed.run()
    text = status()[1]
    for grid in (
        "m  2021-11..2022-02\n       2021    2022\n       Nov Dec Jan Feb\n  job    #   #   F   b\n",
        "q  2021-Q3..2022-Q1\n       2021\n       Q3 Q4 Q1\n  job   #  #  F\n",
        "w  2022-03-21..2022-04-11\n       Mar     Apr\n        21  28   4  11\n  job    #   #   #   #\n",
        "y  2020..2021\n       2020 2021\n  job     #    #\n",
    ):
        assert grid in text
    assert "m/job of 2022-01 failed" in text and "blocked by it: m/job, 2022-02\n" in text
    assert "y  2021\n" in status(days=1)[1]
    periodic(feed, "year", "2020", "2023", "y")
    with feed.warehouse.session() as session:
        show_plan(session, feed.warehouse, [feed.graph("y")], None, as_json=False)
    assert capsys.readouterr().out.split()[-3:] == ["y/job", "due", "2022..2023"]


def test_hours_are_drawn_by_the_clock_also_when_it_goes_back(feed, status):
    feed.write(
        "topics/t.yaml",
        "topic: t\nevery: hour\nstart: 2022-10-29T22\nend: 2022-10-30\ntimezone: Europe/Berlin\n"
        "tables: {a: {file: 'a_{date}.csv', days: [mon], columns: {id: integer}}}",
    )
    feed.run()
    lines = status()[1].splitlines()
    assert lines[2].split()[:4] == ["1", "2", "2", "3"]
    assert [line.count(" -") for line in lines if line.startswith(("  Sat", "  Sun"))] == [2, 24]
    cells = [cell for cell in status(days=1, as_json=True)[1] if cell["workflow"] == "raw/a"]
    assert {cell["data_date"] for cell in cells} == {str(date(2022, 10, 30))}
    assert len({cell["period_start"] for cell in cells}) == 25
