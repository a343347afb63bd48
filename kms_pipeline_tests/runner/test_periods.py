"""Hours, weeks, months and business days, and topics that wait for others with another calendar."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest

from kms_pipeline.spec.errors import UsageError
from kms_pipeline_tests.feed import loaded

READINGS = """
tables:
  readings: {file: "r_{date:%s}.csv", key: [id], delivery: delta, history: true, columns: {id: integer, n: integer}}
"""
HOURLY = "every: hour\ntimezone: Europe/Berlin\nstart: %s\nend: %s"


def topic(feed, text, name="t"):
    feed.write(f"topics/{name}.yaml", f"topic: {name}\nsettle: 0\n{text}")


def hours(feed, first, last):
    """An hourly topic with a file for each hour. Its periods are then numbered from 1."""
    topic(feed, HOURLY % (first, last) + READINGS % "%Y%m%dT%H%z")
    spec = feed.graph().topic
    periods = spec.calendar.between(spec.start, spec.end)
    feed.period = lambda number: periods[number - 1]
    for number, hour in enumerate(periods, start=1):
        feed.write(f"deliveries/r_{hour:%Y%m%dT%H%z}.csv", f"id,n\n1,{number}\n")
    return periods


@pytest.mark.parametrize(("day", "count"), [("2026-03-29", 23), ("2026-10-25", 25)])
def test_a_day_on_which_clocks_change_has_its_own_number_of_hours(feed, day, count):
    periods = hours(feed, day, day)
    loaded(feed.run())
    assert feed.rows(
        "SELECT data_date, count(DISTINCT period_start), bool_and(success) FROM etl.process_log GROUP BY 1"
    ) == [(date.fromisoformat(day), count, True)]
    feed.write(f"deliveries/r_{periods[-3]:%Y%m%dT%H%z}.csv", "id,n\n1,-1\n")
    [correction] = loaded(feed.run_days(count - 2)).corrections
    assert [hour for _, hour in correction.replayed] == periods[-3:]
    versions = [n for (n,) in feed.rows("SELECT n FROM t_raw.readings_hist ORDER BY valid_from")]
    assert versions == [*range(1, count - 2), -1, count - 1, count]


def test_the_command_line_takes_an_hour_or_all_hours_of_a_day(feed):
    hours(feed, "2026-10-25T01", "2026-10-25T03")
    feed.kms("run", "--until", "2026-10-25T02+02:00")
    assert feed.value("SELECT n FROM t_raw.readings") == 2
    feed.kms("run", "t", "--day", "2026-10-25")
    assert feed.value("SELECT n FROM t_raw.readings") == 4
    feed.kms("rewind", "t", "--to", "2026-10-25T01", "--yes")
    assert feed.value("SELECT n FROM t_raw.readings") == 1
    archived = json.loads(feed.kms("deliveries", "t/readings", "--day", "2026-10-25T02", "--json").stdout)
    assert [version["name"] for version in archived] == ["r_20261025T02+0200.csv", "r_20261025T02+0100.csv"]


def test_a_day_waits_for_all_its_hours_and_a_month_for_all_its_days(feed):
    periods = hours(feed, "2026-01-30T22", "2026-02-01T01")
    count = "workflows: {n: {sql: 'SELECT max(n) AS n FROM t_raw.readings_hist WHERE valid_from < :end'}}"
    topic(feed, f"timezone: Europe/Berlin\nstart: 2026-01-30\nend: 2026-02-01\nafter: [t]\n{count}", "daily")
    total = "workflows: {n: {sql: 'SELECT sum(n) AS n FROM daily_refined.n WHERE _data_date < :end::date'}}"
    topic(feed, f"every: month\nstart: 2026-01\nend: 2026-02\nafter: [daily]\n{total}", "monthly")
    last = feed.root / f"deliveries/r_{periods[25]:%Y%m%dT%H%z}.csv"
    last.rename(feed.root / "away")
    feed.run()
    assert (feed.statuses("n", "daily"), feed.statuses("n", "monthly")) == (["success"], [])
    assert {step.cause.day for step in feed.plan() if step.workflow.name == "n"} == {periods[25]}

    (feed.root / "away").rename(last)
    loaded(feed.run())
    assert feed.rows("SELECT n FROM monthly_refined.n ORDER BY _data_date") == [(2 + 26,), (2 + 26 + 28,)]
    feed.write(f"deliveries/r_{periods[26]:%Y%m%dT%H%z}.csv", "id,n\n1,100\n")
    loaded(feed.run_days(27))
    assert feed.statuses("n", "daily") == ["success", "success", "stale"]
    loaded(feed.run("daily"))
    assert feed.statuses("n", "monthly") == ["success", "stale"]
    loaded(feed.run())
    assert feed.rows("SELECT n FROM monthly_refined.n ORDER BY _data_date") == [(28,), (128,)]


@pytest.mark.parametrize(
    ("options", "deadline"),
    [
        ('every: month\nstart: 2026-02\nlag: 3\ndeadline: "09:00"', datetime(2026, 3, 3, 9, tzinfo=UTC)),
        ("every: week\nstart: 2026-02-04", datetime(2026, 2, 12, tzinfo=UTC)),
        ("every: hour\nstart: 2026-02-04T07\ndeadline: 20m", datetime(2026, 2, 4, 8, 20, tzinfo=UTC)),
    ],
)
def test_a_period_is_awaited_from_its_end_until_its_deadline(feed, options, deadline):
    topic(feed, options + READINGS % "%Y%m%d%H")
    assert feed.plan(now=deadline - timedelta(days=1, seconds=1)) == []
    assert [feed.plan(now=deadline - timedelta(seconds=early))[0].state for early in (1, 0)] == [
        "waiting",
        "late",
    ]


def test_business_days_leave_out_weekends_and_holidays(feed):
    topic(
        feed,
        f"start: 2026-04-02\nend: 2026-04-07\nholidays: DE{READINGS % '%d'}".replace(
            "key:", "days: business, key:"
        ),
    )
    for name in ("02", "07"):
        feed.write(f"deliveries/r_{name}.csv", f"id,n\n1,{name}\n")
    loaded(feed.run())
    assert feed.statuses("raw/readings") == ["success", *["skipped"] * 4, "success"]


def test_a_correction_of_long_periods_reaches_twelve_of_them(feed):
    topic(feed, "every: month\nstart: 2020\nend: 2021-02" + READINGS % "%Y%m")
    feed.period = lambda number: date(2020 + (number - 1) // 12, (number - 1) % 12 + 1, 1)
    for number in range(1, 15):
        feed.write(f"deliveries/r_{feed.period(number):%Y%m}.csv", f"id,n\n1,{number}\n")
    loaded(feed.run())
    loaded(feed.run_days(2, force=True))
    assert "too old" in feed.run_days(1, force=True).problems[0].message


def test_a_loaded_topic_cannot_change_its_period(feed):
    topic(feed, "start: 2026-04-01\nend: 2026-04-01" + READINGS % "%Y%m")
    feed.write("deliveries/r_202604.csv", "id,n\n1,1\n")
    loaded(feed.run())
    topic(feed, "every: month\nstart: 2026-04" + READINGS % "%Y%m")
    with pytest.raises(UsageError, match="was loaded every day, and its spec now says every month"):
        feed.run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("every: hour\nlag: 1", "an hour is due when it has ended"),
        ('every: hour\ndeadline: "09:00"', "a duration after the hour's end"),
        ("deadline: 20m", "a time of day"),
        ("every: hour\ntimezone: Australia/Lord_Howe", "less than an hour"),
    ],
)
def test_options_that_do_not_fit_the_period_are_refused(feed, options, message):
    topic(feed, f"start: 2026-04-01\n{options}" + READINGS % "%d")
    with pytest.raises(UsageError, match=message):
        feed.graph()
