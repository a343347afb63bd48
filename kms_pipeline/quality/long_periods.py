"""The band of a count for a week, a month, a quarter or a year."""

from collections.abc import Collection
from datetime import date
from math import expm1, log1p

from kms_pipeline.quality import days_off, noise
from kms_pipeline.quality.seasonality import SATURDAY, median
from kms_pipeline.quality.tolerance import Band, Tolerance
from kms_pipeline.spec.calendar import Calendar

HISTORY = {"week": 112, "month": 51, "quarter": 23, "year": 15}
MIN_PERIODS = 5
LEVEL_PERIODS = 3  # A shift becomes the level once it holds the majority of these.
_YEAR = {"week": 52, "month": 12, "quarter": 4}
_YEARS = 3


def band(
    past: dict[date, float],
    period: date,
    calendar: Calendar,
    tolerance: Tolerance,
    region: str | None,
    accepted: Collection[date],
) -> Band | None:
    # Periods are numbered back from the one that is forecast, which is 0.
    logs = {
        age: log1p(value)
        for other, value in past.items()
        if (age := calendar.distance(other, period)) <= HISTORY[calendar.every]
    }
    oldest, *later = sorted(logs, reverse=True) or [0]
    if len(later) >= MIN_PERIODS - 1 and logs[oldest] > max(logs[age] for age in later[:12]) + log1p(2):
        del logs[oldest]  # The first delivery was an export of everything.
    if len(logs) < MIN_PERIODS:
        return None
    year = _YEAR.get(calendar.every, 0)

    def guesses(age: int) -> tuple[float, list[float]]:
        """The level before a period, and what the period would be if it moved as it did in earlier years."""
        before = sorted((n for n in logs if n != age), key=lambda n: (n < age, abs(n - age)))[:LEVEL_PERIODS]
        seasonal = [
            logs[age + lag] + median(growth)
            for lag in (year * n for n in range(1, _YEARS + 1) if year)
            if age + lag in logs and (growth := [logs[n] - logs[n + lag] for n in before if n + lag in logs])
        ]
        return median([logs[n] for n in before]), seasonal

    def best(level: float, seasonal: list[float]) -> float:
        # Where two years disagree, the one that is nearer to the level is believed.
        return median(seasonal if len(seasonal) % 2 else [level, *seasonal])

    # The time of year counts if it would have forecast the past better than the level alone.
    tried = {age: guesses(age) for age in sorted(logs)[:36]}
    with_season = {age: best(*guess) for age, guess in tried.items() if guess[1]}
    level, seasonal = guesses(0)
    is_seasonal = (
        len(with_season) >= MIN_PERIODS
        and bool(seasonal)
        and sum(
            min(abs(logs[age] - guess), 0.5) - min(abs(logs[age] - tried[age][0]), 0.5)
            for age, guess in with_season.items()
        )
        < 0
    )
    hindcasts = with_season if is_seasonal else {age: guess[0] for age, guess in tried.items()}
    spread = noise.measure(
        [_count(logs[age]) for age in hindcasts], list(map(_count, hindcasts.values())), 1.0
    )

    # One earlier year cannot tell a season from a bad period, so both it and the level are plausible.
    expected = best(level, seasonal) if is_seasonal or len(with_season) < MIN_PERIODS else level
    logs_of_plausible = [expected, best(level, seasonal), *([level] if len(seasonal) < 2 else [])]
    plausible = [
        *map(_count, logs_of_plausible),
        *(past[other] for other in list(past)[-2:] if other in accepted),
    ]
    if calendar.every == "week":
        off = days_off.days_off(region, period, calendar.last_day(period))
        holidays = sum(d.weekday() < SATURDAY and calendar.period(d) == period for d in off)
        plausible.append(_count(expected) * (5 - holidays) / 5)
    return tolerance.band(spread, _count(expected), plausible)


def _count(logarithm: float) -> float:
    return max(expm1(min(logarithm, 400)), 0.0)
