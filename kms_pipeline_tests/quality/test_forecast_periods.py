"""Each kind of period is forecast with the season that fits it."""

from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest

from kms_pipeline.quality.findings import read_findings
from kms_pipeline.quality.forecast import DAILY, forecast, periods_needed
from kms_pipeline.spec.calendar import Calendar
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.quality.forecast_figures import ends_working_month

BERLIN = ZoneInfo("Europe/Berlin")
HOURS, WEEKS, MONTHS, QUARTERS, YEARS = (
    Calendar(e, BERLIN) for e in ("hour", "week", "month", "quarter", "year")
)


def band(calendar, count_of, first, period, **options):
    """From the periods that a load would read."""
    period = calendar.period(period)
    history = {p: count_of(p) for p in periods_needed(calendar, period) if p >= first}
    return forecast(history, period, calendar=calendar, **options)


def passing(band, *values):
    return [value for value in values if not band.flags(value)]


def office_hours(hour):
    return 1000 if hour.weekday() < 5 and 8 <= hour.start.hour < 18 else 50


@pytest.mark.parametrize(
    ("text", "usual"),
    [("2023-03-21T10", 1000), ("2023-03-21T03", 50), ("2023-03-26T10", 50), ("2023-03-27T08", 1000)],
)
def test_an_hour_is_compared_with_that_hour_of_that_weekday_also_when_clocks_change(text, usual):
    assert passing(band(HOURS, office_hours, date(2023, 3, 1), HOURS.read(text)[0]), 50, 500, 1000, 2000) == [
        usual
    ]


def test_a_lasting_shift_of_hours_stops_alerting_after_four_and_an_accepted_one_at_once():
    shift, _ = HOURS.read("2023-02-21T09")

    def count_of(hour):
        return office_hours(hour) * (3 if hour >= shift else 1)

    def flagged(**options):
        hours = [HOURS.next(shift, n) for n in (*range(12), *range(12, 240, 7))]
        return [h for h in hours if band(HOURS, count_of, date(2023, 2, 1), h, **options).flags(count_of(h))]

    assert flagged() == HOURS.between(shift, HOURS.next(shift, 3))
    assert flagged(accepted=[shift]) == [shift]


@pytest.mark.parametrize("calendar", [MONTHS, QUARTERS])
def test_the_time_of_year_is_learned_from_earlier_years(calendar):
    def count_of(period):
        return 9000 if calendar.last_day(period).month == 12 else 3000

    def allowed(day):
        return passing(band(calendar, count_of, date(2020, 1, 1), day), 1500, 3000, 9000)

    assert allowed(date(2021, 12, 1)) == [3000, 9000], "one December may have been an error"
    assert allowed(date(2022, 12, 1)) == [9000]
    assert allowed(date(2023, 1, 1)) == [3000]


def test_a_week_may_lack_its_holidays_and_repeat_last_years_peak():
    def count_of(week):
        return 10_000 if week.isocalendar().week == 50 else 5000

    def allowed(day, **options):
        return passing(band(WEEKS, count_of, date(2021, 1, 4), day, **options), 1500, 3300, 5000, 10_000)

    assert allowed(date(2022, 12, 12)) == [5000, 10_000]
    assert allowed(date(2022, 4, 18)) == [5000]
    assert allowed(date(2022, 4, 18), region="DE") == [3300, 5000]


def test_years_follow_their_growth():
    found = band(
        YEARS, lambda year: round(10_000 * 1.1 ** (year.year - 2010)), date(2010, 1, 1), date(2020, 1, 1)
    )
    assert passing(found, 5000, 25_900, 60_000) == [25_900]


def test_a_months_last_working_day_is_learned():
    def count_of(day):
        return 1500 if ends_working_month(day) else 500

    friday = band(DAILY, count_of, date(2023, 1, 2), date(2023, 4, 28))
    assert (friday.expected, friday.flags(1500)) == (1500, False)
    assert band(DAILY, count_of, date(2023, 1, 2), date(2023, 4, 27)).flags(1500)


@pytest.mark.parametrize(
    "days",
    [
        [date(2021, 7, 14), date(2022, 7, 14), date(2023, 7, 14)],
        [date(2021, 11, 25), date(2022, 11, 24), date(2023, 11, 23)],
        [date(2021, 4, 2), date(2022, 4, 15), date(2023, 4, 7)],
    ],
    ids=["a date", "the fourth Thursday", "Good Friday"],
)
def test_a_day_that_was_odd_in_two_years_is_expected_in_the_third(days):
    def count_of(day):
        return 100 if day in days else 500

    flagged = [
        band(DAILY, count_of, date(2021, 1, 1), day).flags(100) for day in (*days, days[2] + timedelta(5))
    ]
    assert flagged == [True, True, False, True]


def test_a_season_of_several_days_is_expected_after_one_year():
    def count_of(day):
        return 2000 if day.month == 11 and day.day >= 20 else 500

    days = DAILY.between(date(2023, 11, 20), date(2023, 12, 10))
    assert [day for day in days if band(DAILY, count_of, date(2022, 6, 1), day).flags(count_of(day))] == []


def test_the_end_of_an_outage_is_no_anomaly():
    def count_of(day):
        return 0 if date(2023, 3, 1) <= day < date(2023, 3, 8) else 500

    days = DAILY.between(date(2023, 3, 1), date(2023, 3, 15))
    assert [day.day for day in days if band(DAILY, count_of, date(2023, 1, 1), day).flags(count_of(day))] == [
        1,
        2,
        3,
        4,
    ]


def test_a_measure_may_be_negative_or_cross_zero():
    first, day = date(2023, 1, 1), date(2023, 2, 1)
    assert passing(band(DAILY, lambda _: -200.5, first, day, kind="measure"), -400, -200, -50, 200) == [-200]
    assert passing(band(DAILY, lambda d: d.day % 5 - 2, first, day, kind="measure"), -50, -2, 2, 50) == [
        -2,
        2,
    ]


def test_a_monthly_topic_logs_its_anomaly(feed):
    table = "tables: {bills: {file: 'bills_{date:%Y%m}.csv', columns: {id: integer}}}"
    feed.write("topics/t.yaml", f"topic: t\nevery: month\nstart: 2022-01\nend: 2022-07\nsettle: 0\n{table}")
    for month in range(1, 8):
        rows = range(month * 1000, month * 1000 + (200 if month < 7 else 20))
        feed.write(f"deliveries/bills_2022{month:02}.csv", "id\n" + "".join(f"{n}\n" for n in rows))
    loaded(feed.run())
    assert feed.rows("SELECT DISTINCT data_date FROM etl.anomalies") == [(date(2022, 7, 1),)]


def test_an_hourly_topic_names_the_hour_with_the_same_bytes(feed):
    table = "tables: {ticks: {file: 'ticks_{date:%d%H}.csv', columns: {id: integer}}}"
    feed.write(
        "topics/t.yaml",
        f"topic: t\nevery: hour\nstart: 2022-01-01T05\nend: 2022-01-01T07\nsettle: 0\n{table}",
    )
    for hour, first in ((5, 10), (6, 30), (7, 10)):
        feed.write(f"deliveries/ticks_01{hour:02}.csv", "id\n" + "".join(f"{first + n}\n" for n in range(10)))
    loaded(feed.run())
    with feed.warehouse.session() as session:
        [finding] = read_findings(session, feed.graph())
    assert (str(finding.period), finding.text) == (
        "2022-01-01T07",
        "the delivery has the same bytes as on 2022-01-01T05",
    )
