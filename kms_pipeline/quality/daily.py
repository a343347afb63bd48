"""The band of a daily count: a level, a weekday's factor, holidays, and what recurs each month or year."""

from calendar import monthrange
from collections.abc import Callable, Sequence
from datetime import date
from math import log, log1p

from kms_pipeline.quality import anniversaries, days_off, noise, seasonality
from kms_pipeline.quality.seasonality import SATURDAY, SUNDAY, Seasonality, median
from kms_pipeline.quality.tolerance import Band, Tolerance

HISTORY_DAYS = 182
FITTED_DAYS = 98  # Three months and a week. Older days only show what holidays and anniversaries bring.
MIN_DAYS = 5  # One week of a feed that rests at weekends.
COLLAPSE = log(1.7)


def daily_band(
    history: dict[date, float],
    day: date,
    tolerance: Tolerance,
    region: str | None,
    also_plausible: Sequence[float],
    *,
    may_be_steady: bool,
) -> Band | None:
    oldest = date.fromordinal(max(day.toordinal() - HISTORY_DAYS, 1))
    past = {d: value for d, value in history.items() if d >= oldest}
    if len(past) < MIN_DAYS:
        return None
    if len(past) >= FITTED_DAYS // 2 and not any(history.values()):
        return Band(0, 0, tolerance.rows)  # As below, but quicker for the many counts that are always zero.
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

    def lasting(indexes: list[int]) -> list[float]:
        """What three like days in a row had, if all of them were out of band on one side."""
        bands = [(values[i], tolerance.band(spread, fit.hindcasts[i])) for i in indexes[-3:]]
        if len(bands) == 3 and (all(v < b.low for v, b in bands) or all(v > b.high for v, b in bands)):
            return [median([value for value, _ in bands])]
        return []

    same_weekday = [i for i, weekday in enumerate(weekdays) if weekday == day.weekday()]
    expected = ordinary = fit.expected(effect)
    plausible = [expected, *also_plausible, *noise.habits(seen, hindcasts, spread, expected)]
    plausible += lasting(same_weekday)
    if (fall := fit.former_level - fit.level) > COLLAPSE:
        plausible.append(fit.expected(effect + fall))  # The end of an outage is no anomaly.
    for is_alike in _places_in_month(day, off):
        alike = [i for i, d in enumerate(days) if is_alike(d)][-3:]
        if monthly := lasting(alike):
            factor = median([(values[i] + 1) / (fit.hindcasts[i] + 1) for i in alike])
            expected = max((ordinary + 1) * factor - 1, 0) if day.weekday() < SATURDAY else monthly[0]
            plausible += [expected, *monthly]
    if len(same_weekday) < 2:
        # One such weekday cannot tell a pattern from a bad day, and none tells nothing.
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
        plausible += [(ordinary + value) / 2 for value in _holiday_values(past, off, fit)]
    if next(iter(history)) < oldest:
        plausible += anniversaries.plausible(history, day, fit, tolerance.band(spread, ordinary), region)
    return tolerance.band(spread, expected, plausible)


def _drop_initial_load(past: dict[date, float]) -> None:
    """A first day far above the week after it was an export of everything."""
    first, *week = list(past)[:7]
    if past[first] > 3 * max(past[d] for d in week) + 10:
        del past[first]


def _places_in_month(day: date, off: frozenset[date]) -> list[Callable[[date], bool]]:
    """Tests for the days that have this day's place in their month, by the calendar and by working days."""

    def is_working(d: date) -> bool:
        return d.weekday() < SATURDAY and d not in off

    def length(d: date) -> int:
        return monthrange(d.year, d.month)[1]

    def is_last(d: date) -> bool:
        return d.day >= 28 and d.day == length(d)

    def is_only_working(d: date, numbers: range) -> bool:
        return is_working(d) and not any(is_working(d.replace(day=n)) for n in numbers)

    ends: list[Callable[[date], bool]] = [
        is_last,
        lambda d: d.day >= 24 and is_only_working(d, range(d.day + 1, length(d) + 1)),
        lambda d: d.day <= 6 and is_only_working(d, range(1, d.day)),
    ]
    return [lambda d: d.day == day.day, *(test for test in ends if test(day))]


def _holiday_values(past: dict[date, float], off: frozenset[date], fit: Seasonality) -> list[float]:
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


def _weekend_values(fit: Seasonality) -> list[float]:
    return [fit.expected(fit.effects[weekday]) for weekday in (SUNDAY, SATURDAY) if weekday in fit.effects]
