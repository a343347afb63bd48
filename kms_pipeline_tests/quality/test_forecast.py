"""Short series, and the days of them that are flagged. Days are numbered from 1, a Monday."""

import subprocess
import sys
from datetime import date, timedelta
from random import Random

import pytest

from kms_pipeline.quality.forecast import HISTORY_DAYS, Band, forecast

MONDAY = date(2023, 1, 9)


def day(number):
    return MONDAY + timedelta(days=number - 1)


def series(values):
    return {day(number): value for number, value in enumerate(values, 1) if value is not None}


def next_band(values, **options):
    return forecast(series(values), day(len(values) + 1), **options)


def flagged(values, **options):
    history = series(values)
    return [
        (when - MONDAY).days + 1
        for when, value in history.items()
        if (band := forecast(history, when, **options)) and band.flags(value)
    ]


def near(level, days, seed=0):
    random = Random(seed)
    return [round(level * random.uniform(0.97, 1.03)) for _ in range(days)]


def office(first, last, weekend=20):
    days = [first + timedelta(days=n) for n in range((last - first).days + 1)]
    return {when: 200 if when.weekday() < 5 else weekend for when in days}


def test_one_week_is_enough_to_flag_a_collapse():
    band = next_band([200, 204, 196, 202, 198, 201, 199])
    assert band.expected == pytest.approx(200, abs=3)
    assert band.flags(2)
    assert not band.flags(205)


@pytest.mark.parametrize("days", range(7))
def test_less_than_a_week_gives_no_forecast(days):
    assert next_band([200] * days) is None


def test_both_ends_of_a_band_are_inside():
    assert [Band(5, 2, 8).flags(value) for value in (1.9, 2, 8, 8.1)] == [True, False, False, True]


def test_only_earlier_days_within_reach_are_used():
    history = series(near(200, 30))
    others = {day(31): 9000, day(32): 9000, day(30 - HISTORY_DAYS): 9000}
    assert forecast(others | history, day(31)) == forecast(history, day(31))
    assert forecast(dict(reversed(history.items())), day(31)) == forecast(history, day(31))


@pytest.mark.parametrize("outliers", [[11, 14], [11, 14, 17], [16, 23], [20, 21, 22]])
@pytest.mark.parametrize("value", [5, 4000])
def test_each_outlier_is_flagged_and_no_day_after_it(outliers, value):
    values = [value if number in outliers else usual for number, usual in enumerate(near(200, 45), 1)]
    assert flagged(values) == outliers


def test_outliers_do_not_widen_the_band():
    clean = near(5000, 60)
    spoilt = [value * 20 if n % 13 == 5 else value for n, value in enumerate(clean)]
    assert next_band(spoilt).high == pytest.approx(next_band(clean).high, rel=0.02)


def test_an_outlier_in_the_first_week_does_not_become_its_weekdays_rhythm():
    assert flagged([200, 200, 5, *near(200, 30)]) == []


@pytest.mark.parametrize("level", [400, 50, 0])
def test_a_lasting_shift_stops_alerting(level):
    assert flagged(near(200, 21) + near(level, 60)) == [22, 23, 24, 25]


@pytest.mark.parametrize("first", range(22, 29))
@pytest.mark.parametrize("factor", [3, 0.3])
def test_a_shift_on_any_weekday_leaves_the_rhythm_intact(first, factor):
    week = [3000, 2000, 2000, 2200, 2500, 300, 200]
    values = [round(usual * (factor if number >= first else 1)) for number, usual in enumerate(week * 12, 1)]
    assert flagged(values) == list(range(first, first + 4))


def test_after_a_shift_the_old_level_is_the_anomaly():
    assert next_band(near(200, 40) + near(400, 10)).flags(200)


def test_a_shift_leaves_closed_weekends_closed():
    values = ([200] * 5 + [0, 0]) * 4 + ([20_000] * 5 + [0, 0]) * 6
    assert flagged(values) == [29, 30, 31, 32]


def test_a_weekday_that_changes_for_good_stops_alerting():
    values = ([200] * 6 + [0]) * 12 + [200] * 70
    assert flagged(values) == [91, 98, 105]


def test_a_monthly_peak_is_learned():
    values = [2500 if (day(number) + timedelta(days=1)).day == 1 else 500 for number in range(1, 250)]
    assert [day(number) for number in flagged(values)] == [
        date(2023, 1, 31),
        date(2023, 2, 28),
        date(2023, 3, 31),
    ]


def test_an_initial_load_sets_no_expectation():
    assert flagged([1_000_000, *near(200, 30)]) == []
    assert next_band([1_000_000, *near(200, 13)]).flags(4000)


def test_a_weekly_rhythm_is_known_from_the_second_week():
    week = [900, 200, 210, 190, 400, 20, 0]
    assert flagged(week * 6) == []
    assert next_band(week * 3).flags(200)
    assert next_band(week * 3 + week[:6]).flags(200)


def test_a_feed_with_no_weekend_deliveries():
    assert flagged(([200] * 5 + [None] * 2) * 2 + [200, 20, 200]) == [16]
    assert next_band([200] * 5 + [None] * 2).flags(20)


def test_a_weekly_feed():
    assert flagged([200, *[None] * 6] * 6 + [20]) == [43]


@pytest.mark.parametrize("tuesday", [date(2023, 4, 25), date(2023, 5, 2), date(2023, 5, 9)])
def test_a_quiet_holiday_is_no_anomaly_but_a_quiet_tuesday_is(tuesday):
    may_day = date(2023, 5, 1)
    history = office(date(2023, 4, 11), date(2023, 5, 15)) | {may_day: 20, tuesday: 20}

    def alarms(region):
        bands = {when: forecast(history, when, region=region) for when in history}
        return {when for when, band in bands.items() if band and band.flags(history[when])}

    assert alarms("DE-HE") == {tuesday}
    assert alarms(None) == {may_day, tuesday}


def test_a_holiday_may_be_an_ordinary_day_but_not_twice_that():
    band = forecast(office(date(2023, 4, 11), date(2023, 4, 30)), date(2023, 5, 1), region="DE")
    assert [band.flags(value) for value in (0, 20, 200, 400)] == [True, False, False, True]


def test_holidays_that_are_unlike_weekends_are_learned():
    history = office(date(2023, 3, 1), date(2023, 4, 30), weekend=200)
    history |= {date(2023, 4, 7): 0, date(2023, 4, 10): 0}
    band = forecast(history, date(2023, 5, 1), region="DE")
    assert band.expected == 0
    assert not band.flags(0)


def test_a_bridge_day_may_be_slack():
    history = office(date(2023, 4, 11), date(2023, 5, 17))
    assert not forecast(history, date(2023, 5, 19), region="DE").flags(110)
    assert forecast(history, date(2023, 5, 23), region="DE").flags(110)


def test_a_few_rejects_are_no_anomaly_but_fifty_are():
    assert flagged([0] * 10 + [1, 0, 0, 2, 0, 0, 0, 4, 0, 50, 0]) == [20]


def test_a_feed_that_comes_in_bursts_is_learned():
    random = Random(1)
    values = [random.randint(40, 60) if random.random() < 0.3 else 0 for _ in range(200)]
    late = [number for number in flagged(values) if number > 30]
    assert len(late) <= 5


def test_sensitivity_widens_and_narrows_the_band():
    low, normal, high = (next_band(near(5000, 30), sensitivity=s) for s in ("low", "normal", "high"))
    assert low.low < normal.low < high.low < high.high < normal.high < low.high


def test_a_share_of_few_rows_may_stray_further_than_one_of_many():
    history = [0.1] * 14
    assert next_band(history, kind="share", trials=10_000).flags(0.3)
    assert not next_band(history, kind="share", trials=10).flags(0.3)
    assert next_band(history, kind="share", trials=0) is None


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("trials", [None, 1, 7, 1000])
def test_a_share_stays_between_none_and_all(share, trials):
    band = next_band([share] * 14, kind="share", trials=trials)
    assert 0 <= band.low <= share <= band.high <= 1


def test_a_runtime_is_flagged_only_when_far_longer():
    assert flagged([0.1, 0.3, 0.2] * 5 + [8, 0.001, 90], kind="seconds") == [18]
    assert flagged([*near(600, 14), 1100, 2, 2400], kind="seconds") == [17]
    assert flagged([0] * 10 + [1], kind="seconds") == []


def test_a_measure_in_small_units_is_not_taken_for_a_small_count():
    assert flagged([value / 1e6 for value in [*near(1500, 20), 700]]) == [21]


def test_any_history_gives_an_ordered_band():
    random = Random(0)
    for _ in range(300):
        choices = random.sample([None, None, 0, 0, 1, 3, 0.25, 200, 1e12, float("nan")], random.randint(1, 4))
        values = random.choices(choices, k=random.randint(5, 60))
        kind = random.choice(["count", "seconds", "share"])
        band = next_band(values, kind=kind, region=random.choice([None, "DE", "US"]))
        assert band is None or 0 <= band.low <= band.expected <= band.high < float("inf")


def test_a_forecast_imports_nothing_heavy():
    code = (
        "import sys, kms_pipeline.quality.forecast; print({'pandas', 'numpy', 'holidays'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
