"""What the same time of earlier years says about a day: holidays that no region names, sales, and seasons."""

from collections.abc import Mapping
from datetime import date
from functools import cache, lru_cache
from itertools import islice
from math import log1p

from dateutil.easter import easter  # type: ignore[import-untyped]

from kms_pipeline.quality.days_off import days_off
from kms_pipeline.quality.seasonality import SATURDAY, Seasonality, median
from kms_pipeline.quality.tolerance import Band

YEARS = 3
LEVEL_DAYS = 7
_EASTER_DAYS = range(-3, 62)  # From Maundy Thursday to the day after Corpus Christi.
_FIRST_YEAR = 1600


@lru_cache(maxsize=32)
def _counterparts(day: date) -> list[list[int]]:
    """For each way in which a day may recur, its ordinals in earlier years, the latest first."""
    if day.year < _FIRST_YEAR:
        return []
    years = range(day.year - 1, day.year - 1 - YEARS, -1)
    same_date = [date(year, day.month, 1).toordinal() + day.day - 1 for year in years]

    def same_weekday(earliest: int) -> list[int]:
        return [n + earliest + (day.toordinal() - n - earliest) % 7 for n in same_date]

    # By the date, as the fourth Thursday of a month is, and as the nearest such weekday or the last one is.
    ways = [same_date, same_weekday(-((day.day - 1) % 7)), same_weekday(-3)]
    if (after_easter := (day - easter(day.year)).days) in _EASTER_DAYS:
        ways.append([easter(year).toordinal() + after_easter for year in years])
    return ways


def days_needed(day: date) -> list[date]:
    ordinals = {n + shift for way in _counterparts(day) for n in way for shift in range(-LEVEL_DAYS, 3)}
    return [date.fromordinal(n) for n in sorted(ordinals)]


def plausible(
    history: Mapping[date, float], day: date, fit: Seasonality, ordinary: Band, region: str | None
) -> list[float]:
    """The counts that the day would have if it departed from the week before it as its counterparts did.

    One odd day in one year may have been an error. So two years must agree, or three days in a row.
    """
    effect = fit.effects.get(day.weekday(), 0.0)

    @cache
    def flat(ordinal: int) -> float | None:
        other = date.fromordinal(ordinal)
        return log1p(history[other]) - fit.effects.get(other.weekday(), 0.0) if other in history else None

    @cache
    def repeated(ordinal: int, shift: int = 0) -> float | None:
        before = [value for n in range(ordinal - LEVEL_DAYS, ordinal) if (value := flat(n)) is not None]
        own = flat(ordinal + shift)
        return None if own is None or len(before) < 3 else fit.expected(effect + own - median(before))

    found = []
    for way in _counterparts(day):
        # A holiday on a weekend says little about one on a working day, and the other way round.
        telling = [n for n in way if (date.fromordinal(n).weekday() < SATURDAY) == (day.weekday() < SATURDAY)]
        years = list(islice((value for n in telling if (value := repeated(n)) is not None), 2))
        if len(years) == 2 and _agree(years, ordinary):
            found.append(min(years, key=lambda value: abs(value - ordinary.expected)))
        if (last_year := repeated(way[0])) is not None and ordinary.flags(last_year):
            # A known holiday explains itself, and must not make a season of the days beside it.
            near = {shift: date.fromordinal(way[0] + shift) for shift in range(-2, 3)}
            off = days_off(region, near[-2], near[2])
            around = [None if other in off else repeated(way[0], shift) for shift, other in near.items()]
            runs = ([value for value in around[start : start + 3] if value is not None] for start in range(3))
            found += [median(run) for run in runs if len(run) == 3 and _agree(run, ordinary)]
    return found


def _agree(values: list[float], ordinary: Band) -> bool:
    """Whether all are at least half way from the expected count to the same end of its band, and alike."""
    low, high = (ordinary.expected + ordinary.low) / 2, (ordinary.expected + ordinary.high) / 2
    return (max(values) < low or min(values) > high) and max(values) <= 1.6 * min(values) + 5
