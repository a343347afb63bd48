"""What a metric should be in a period, given its own past. docs/explanation/forecasts.md explains the method."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date
from math import floor, log10
from typing import Literal
from zoneinfo import ZoneInfo

from kms_pipeline.quality import anniversaries, long_periods
from kms_pipeline.quality.daily import HISTORY_DAYS, MIN_DAYS, daily_band
from kms_pipeline.quality.seasonality import median
from kms_pipeline.quality.tolerance import TOLERANCES, Band, Tolerance
from kms_pipeline.spec.calendar import Calendar, first_day, hour_of
from kms_pipeline.spec.quality import Sensitivity

__all__ = ["DAILY", "HISTORY_DAYS", "LARGEST", "Band", "Kind", "forecast", "periods_needed"]

Kind = Literal["count", "measure", "share", "seconds"]

DAILY = Calendar("day", ZoneInfo("UTC"))
MANY = 1e6  # A count so large that chance plays no part in it.
LARGEST = 1e100  # A user's metric may be any numeric, and one beyond this is not forecast.
RECENT_HOURS = 192  # A week and a day, so that each of the last 24 hours has its counterpart.
SAME_HOUR_DAYS = 56
LASTING_HOURS = 4
HOURLY_DEVIATIONS = 0.7  # Added for hours, of which each day has 24 that may alarm.


def periods_needed(calendar: Calendar, period: date) -> list[date]:
    """The earlier periods that a forecast uses."""
    if calendar.every == "day":
        recent = range(max(period.toordinal() - HISTORY_DAYS, 1), period.toordinal())
        return [*anniversaries.days_needed(period), *map(date.fromordinal, recent)]
    if calendar.every != "hour":
        return [calendar.previous(period, n) for n in range(long_periods.HISTORY[calendar.every], 0, -1)]
    hour = calendar.window(period)[0].hour
    same_hour = {
        calendar.period(DAILY.previous(first_day(period), n), hour) for n in range(1, SAME_HOUR_DAYS + 1)
    }
    return sorted(same_hour.union(calendar.previous(period, n) for n in range(1, RECENT_HOURS + 1)))


def forecast(
    history: Mapping[date, float],
    period: date,
    *,
    kind: Kind = "count",
    sensitivity: Sensitivity = "normal",
    region: str | None = None,
    trials: int | None = None,
    calendar: Calendar = DAILY,
    accepted: Collection[date] = (),
) -> Band | None:
    """None where there is too little history.

    A share is one of the period's `trials` rows. A measure is any number, such as a user's own metric.
    `accepted` are the earlier periods whose unusual value someone has called right.
    """
    past = {p: history[p] for p in sorted(history) if p < period and abs(history[p]) < LARGEST}
    if kind != "measure":
        past = {p: value for p, value in past.items() if value >= 0}
    if len(past) < MIN_DAYS or trials == 0:
        return None
    tolerance = TOLERANCES[sensitivity]

    # Everything is forecast as a count. A value v stands for the count (v - origin) * scale.
    origin, sign = _origin(list(past.values()))
    past = {p: (value - origin) * sign for p, value in past.items()}
    if kind == "share":
        scale = trials or MANY
    elif kind != "seconds" and not origin and all(value % 1 == 0 for value in past.values()):
        scale = 1
    else:
        scale = MANY / max(median([value for value in past.values() if value] or [1]), 1e-100)
    counts = {p: min(value * scale, 1e150) for p, value in past.items()}
    may_be_steady = kind in ("count", "measure")
    if calendar.every in ("hour", "day"):
        band = _short_band(counts, period, calendar, tolerance, region, accepted, may_be_steady=may_be_steady)
    else:
        band = long_periods.band(counts, period, calendar, tolerance, region, accepted)
    if band is None:
        return None

    expected, *ends = (origin + sign * count / scale for count in (band.expected, band.low, band.high))
    low, high = sorted(ends)
    if kind == "share":
        expected = min(expected, 1.0)
        low = max(min(low, expected - tolerance.share), 0.0)
        high = min(max(high, expected + tolerance.share), 1.0)
    elif kind == "seconds":
        low, high = 0.0, max(high, expected * tolerance.slowdown, expected + tolerance.seconds)
    # Rounded here, so that the numbers that people are shown are those that a value was compared with.
    digits = max(2, 4 - floor(log10(max(high, -low))))
    return Band(round(expected, digits), round(low, digits), round(high, digits))


def _origin(values: list[float]) -> tuple[float, int]:
    """The point and the direction from which all values are positive."""
    least, most = min(values), max(values)
    if least >= 0 or most <= 0:
        return 0, 1 if least >= 0 else -1
    return least - (most - least), 1


def _short_band(
    past: dict[date, float],
    period: date,
    calendar: Calendar,
    tolerance: Tolerance,
    region: str | None,
    accepted: Collection[date],
    *,
    may_be_steady: bool,
) -> Band | None:
    """An hour is forecast like a day, from the same hour of earlier days."""
    is_hour = calendar.every == "hour"

    def week_before(other: date) -> float | None:
        return past.get(calendar.days_before(other, 7))

    def carried_on(other: date) -> float:
        """This period's value, if it has changed since last week as the other one has."""
        own, others = week_before(period), week_before(other)
        return (
            past[other]
            if own is None or others is None
            else max((own + 1) * (past[other] + 1) / (others + 1) - 1, 0)
        )

    # After four days, a change is the level anyway.
    plausible = [carried_on(other) for other in list(past)[-96 if is_hour else -4 :] if other in accepted]
    if not is_hour:
        return daily_band(past, period, tolerance, region, plausible, may_be_steady=may_be_steady)
    changes = [
        (other, (past[other] + 1) / (before + 1))
        for other in list(past)[-24:]
        if (before := week_before(other)) is not None and max(before, past[other]) > 2 * tolerance.rows
    ][-LASTING_HOURS:]
    ratios = [ratio for _, ratio in changes]
    if len(changes) == LASTING_HOURS and max(min(ratios), 1 / max(ratios)) > tolerance.ratio:
        plausible.append(median([carried_on(other) for other, _ in changes]))
    hour, day = calendar.window(period)[0].hour, first_day(period)
    days = {first_day(p): value for p, value in past.items() if hour_of(p) == hour and first_day(p) < day}
    tolerance = replace(tolerance, deviations=tolerance.deviations + HOURLY_DEVIATIONS)
    return daily_band(days, day, tolerance, region, plausible, may_be_steady=may_be_steady)
