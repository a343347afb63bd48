"""What a metric should be on a day, judged by its own past. docs/explanation/forecasts.md explains the method."""

from calendar import monthrange
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from math import floor, inf, log, log1p, log10
from typing import Literal

from kms_pipeline.quality import days_off, noise, seasonality
from kms_pipeline.quality.seasonality import SATURDAY, SUNDAY, Rhythm, median
from kms_pipeline.spec.quality import Sensitivity

HISTORY_DAYS = 182
FITTED_DAYS = 98  # Three months and a week. Older days only tell about holidays.
MIN_DAYS = 5  # One week of a feed that rests at weekends.
MANY = 1e6  # A count so large that chance plays no part in it.


@dataclass(frozen=True)
class Band:
    """Both ends are inclusive."""

    expected: float
    low: float
    high: float

    def flags(self, value: float) -> bool:
        return not self.low <= value <= self.high


@dataclass(frozen=True)
class _Tolerance:
    """A value is flagged only when it passes all of these."""

    deviations: float
    ratio: float
    rows: float
    share: float
    slowdown: float
    seconds: float


_TOLERANCES: dict[Sensitivity, _Tolerance] = {
    "low": _Tolerance(deviations=5, ratio=1.6, rows=10, share=0.05, slowdown=5, seconds=60),
    "normal": _Tolerance(deviations=3.4, ratio=1.25, rows=5, share=0.02, slowdown=3, seconds=20),
    "high": _Tolerance(deviations=2.6, ratio=1.1, rows=3, share=0.01, slowdown=2, seconds=10),
}


def forecast(
    history: Mapping[date, float],
    day: date,
    *,
    kind: Literal["count", "share", "seconds"] = "count",
    sensitivity: Sensitivity = "normal",
    region: str | None = None,
    trials: int | None = None,
) -> Band | None:
    """None where there is too little to go by. A share is one of the day's `trials` rows."""
    oldest = day - timedelta(days=min(HISTORY_DAYS, day.toordinal() - 1))
    past = {d: history[d] for d in sorted(history) if oldest <= d < day and 0 <= history[d] < inf}
    if len(past) < MIN_DAYS or trials == 0:
        return None
    tolerance = _TOLERANCES[sensitivity]

    # Everything is judged as a count. `scale` is how many of those one unit of the metric is worth.
    if kind == "share":
        scale = trials or MANY
    elif kind == "count" and all(value % 1 == 0 for value in past.values()):
        scale = 1
    else:
        scale = MANY / max(median([value for value in past.values() if value] or [1]), 1e-100)
    counts = {d: value * scale for d, value in past.items()}
    band = _count_band(counts, day, tolerance, region, may_be_steady=kind == "count")
    if band is None:
        return None

    expected, low, high = band.expected / scale, band.low / scale, band.high / scale
    if kind == "share":
        expected = min(expected, 1.0)
        low = max(min(low, expected - tolerance.share), 0.0)
        high = min(max(high, expected + tolerance.share), 1.0)
    elif kind == "seconds":
        low, high = 0.0, max(high, expected * tolerance.slowdown, expected + tolerance.seconds)
    # Rounded here, so that the numbers that people are shown are those that a value was held against.
    digits = max(2, 4 - floor(log10(high)))
    return Band(round(expected, digits), round(low, digits), round(high, digits))


def _count_band(
    past: dict[date, float], day: date, tolerance: _Tolerance, region: str | None, *, may_be_steady: bool
) -> Band | None:
    _drop_initial_load(past)
    first = next(iter(past))
    off = days_off.days_off(region, first, day)
    days = [d for d in past if d not in off][-FITTED_DAYS:]
    if len(days) < MIN_DAYS or (day - first).days < 7:
        return None
    weekdays, values = [d.weekday() for d in days], [past[d] for d in days]
    fit = seasonality.fit(weekdays, values)
    effect = fit.effects.get(day.weekday(), 0.0)

    # Quiet weekends and busy weekdays differ in their noise too.
    peers = [i for i, weekday in enumerate(weekdays) if abs(fit.effects[weekday] - effect) < log(2)]
    if len(peers) < MIN_DAYS:
        peers = list(range(len(days)))
    seen, hindcasts = [values[i] for i in peers], [fit.hindcasts[i] for i in peers]
    least_chance = max(0.25, min(14 / len(peers), 1.0)) if may_be_steady else 1.0
    spread = noise.measure(seen, hindcasts, least_chance)

    def around(value: float) -> Band:
        low, high = spread.limits(value, tolerance.deviations)
        low = min(low, value / tolerance.ratio, value - tolerance.rows)
        return Band(value, max(low, 0.0), max(high, value * tolerance.ratio, value + tolerance.rows))

    def lasting(indexes: list[int]) -> list[float]:
        """What three like days in a row had, if all of them were out of band on one side."""
        bands = [(values[i], around(fit.hindcasts[i])) for i in indexes[-3:]]
        if len(bands) == 3 and (all(v < b.low for v, b in bands) or all(v > b.high for v, b in bands)):
            return [median([value for value, _ in bands])]
        return []

    same_weekday = [i for i, weekday in enumerate(weekdays) if weekday == day.weekday()]
    expected = fit.expected(effect)
    plausible = [expected, *noise.habits(seen, hindcasts, spread, expected)]
    plausible += lasting(same_weekday)
    plausible += lasting([i for i, d in enumerate(days) if _same_day_of_month(d, day)])
    if len(same_weekday) < 2:
        # One sighting cannot tell a rhythm from a fault, and none tells nothing.
        plausible += [fit.expected(0.0)] if same_weekday else [0.0, max(values)]
        if day.weekday() >= SATURDAY:
            plausible += _weekend_values(fit)
    elif (usual := median([values[i] for i in same_weekday[-5:]])) < tolerance.rows:
        plausible.append(usual)  # A closed Sunday stays closed, however the level moves.

    if day in off:
        on_holidays = _holiday_values(past, off, fit)
        plausible += on_holidays
        expected = on_holidays[0]
    elif off and days_off.is_near(day, off):
        plausible += [(expected + value) / 2 for value in _holiday_values(past, off, fit)]
    return Band(expected, around(min(plausible)).low, around(max(plausible)).high)


def _drop_initial_load(past: dict[date, float]) -> None:
    """A first day far above the week after it was an export of everything."""
    first, *week = list(past)[:7]
    if past[first] > 3 * max(past[d] for d in week) + 10:
        del past[first]


def _same_day_of_month(one: date, other: date) -> bool:
    return _ends_month(one) if _ends_month(other) else one.day == other.day


def _ends_month(day: date) -> bool:
    return day.day >= 28 and day.day == monthrange(day.year, day.month)[1]


def _holiday_values(past: dict[date, float], off: frozenset[date], fit: Rhythm) -> list[float]:
    """What a holiday may bring, the likeliest first: what past ones did, or what a weekend does."""
    working = [d for d in past if d.weekday() < SATURDAY and d not in off]
    effects = [
        log1p(past[holiday]) - median([log1p(past[d]) for d in nearby])
        for holiday in off
        if holiday in past and holiday.weekday() < SATURDAY
        if (nearby := [d for d in working if abs((d - holiday).days) <= 7])
    ]
    if effects:
        return [fit.expected(median(effects)), *_weekend_values(fit)]
    return _weekend_values(fit) or [fit.expected(0.0), 0.0]


def _weekend_values(fit: Rhythm) -> list[float]:
    return [fit.expected(fit.effects[weekday]) for weekday in (SUNDAY, SATURDAY) if weekday in fit.effects]
