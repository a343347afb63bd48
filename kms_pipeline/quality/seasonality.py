"""A series split into a drifting level and a weekly pattern.

Both are medians, so that a few bad days move neither, and both are logarithms: a busy weekday is so many
times the level, not so many rows above it. Plain lists beat NumPy at this size.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import expm1, log1p

SATURDAY, SUNDAY = 5, 6
LEVEL_DAYS = 7  # A shift becomes the level once it holds the majority of these.
FORMER_DAYS = 35
CARRY_OVER_DAYS = 28  # With fewer, a carry-over from day to day cannot be told from chance.
LEAST_CARRY_OVER = 0.2
USUAL_ERRORS = 4.5  # So many median errors are three standard deviations.


@dataclass(frozen=True)
class Seasonality:
    level: float
    effects: dict[int, float]
    """By weekday, for those that the series has."""
    hindcasts: list[float]
    """What would have been expected of each past day, had it been left out."""
    former_level: float
    """The level of the four weeks before the last."""

    def expected(self, effect: float) -> float:
        return max(expm1(self.level + effect), 0.0)


def median(values: Sequence[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def fit(weekdays: Sequence[int], values: Sequence[float]) -> Seasonality:
    """The values are in date order, and there are at least two."""
    logs = [log1p(value) for value in values]
    if min(values) == max(values):  # Most counts of rejects and duplicates are always zero.
        return Seasonality(logs[0], dict.fromkeys(weekdays, 0.0), list(values), logs[0])
    effects, _ = _effects(weekdays, logs, _rough_levels(weekdays, logs))
    levels = _levels([log - effects[weekday] for weekday, log in zip(weekdays, logs, strict=True)])
    effects, blind_effects = _effects(weekdays, logs, levels)
    flat = [log - effects[weekday] for weekday, log in zip(weekdays, logs, strict=True)]
    levels = _with_carry_over(flat, [_level_before(flat, index) for index in range(len(flat) + 1)])
    hindcasts = [
        max(expm1(level + effect), 0.0) for level, effect in zip(levels, blind_effects, strict=False)
    ]
    return Seasonality(levels[-1], effects, hindcasts, median(flat[-FORMER_DAYS:-LEVEL_DAYS] or flat))


def _with_carry_over(flat: list[float], levels: list[float]) -> list[float]:
    """Where a slack day tends to follow a slack day, as with weather, each level leans toward the day before."""
    if len(flat) < CARRY_OVER_DAYS:
        return levels
    limit = USUAL_ERRORS * median([abs(value - level) for value, level in zip(flat, levels, strict=False)])
    leans = [0.0, 0.0]
    for index in range(2, len(levels)):
        # An outlier says nothing about the next day, so the day before it stands in.
        last, before = (flat[index - back] - levels[index] for back in (1, 2))
        leans.append(last if abs(last) <= limit else before / 2 if abs(before) <= limit else 0.0)
    pairs = [
        (lean, value - level)
        for lean, value, level in zip(leans, flat, levels, strict=False)
        if abs(value - level) <= limit
    ]
    weight = sum(lean * error for lean, error in pairs) / (sum(lean * lean for lean, _ in pairs) or 1)
    if weight < LEAST_CARRY_OVER:
        return levels
    return [level + min(weight, 0.8) * lean for level, lean in zip(levels, leans, strict=True)]


def _rough_levels(weekdays: Sequence[int], logs: list[float]) -> list[float]:
    """Before the weekly pattern is known. Weekends are left out: with two bad days, they would be the majority."""
    working = [index for index, weekday in enumerate(weekdays) if weekday < SATURDAY]
    if len(working) < 3:
        return _levels(logs)
    levels = _levels([logs[index] for index in working])
    return [levels[max(bisect_right(working, index) - 1, 0)] for index in range(len(logs))]


def _levels(logs: list[float]) -> list[float]:
    width = min(LEVEL_DAYS, len(logs))
    inner = [sorted(logs[start : start + width])[width // 2] for start in range(len(logs) - width + 1)]
    return [inner[0]] * (width // 2) + inner + [inner[-1]] * ((width - 1) // 2)


def _level_before(flat: list[float], index: int) -> float:
    if index >= LEVEL_DAYS:
        return sorted(flat[index - LEVEL_DAYS : index])[LEVEL_DAYS // 2]
    return median(flat[:index] + flat[index + 1 : LEVEL_DAYS + 1])


def _effects(
    weekdays: Sequence[int], logs: list[float], levels: list[float]
) -> tuple[dict[int, float], list[float]]:
    """Each weekday's distance from the level; and for each day, that distance by the other days alone."""
    gaps = [log - level for log, level in zip(logs, levels, strict=True)]
    by_weekday: dict[int, list[int]] = {}
    for index, weekday in enumerate(weekdays):
        by_weekday.setdefault(weekday, []).append(index)
    weekend = sorted(gap for weekday, gap in zip(weekdays, gaps, strict=True) if weekday >= SATURDAY)

    effects, blind = {}, [0.0] * len(gaps)
    for weekday, indexes in by_weekday.items():
        # Of two Tuesdays that disagree, the one that is more like other working days is believed.
        usual = _middle(weekend, 0.0) if weekday >= SATURDAY else 0.0
        indexes.sort(key=gaps.__getitem__)
        own = [gaps[index] for index in indexes]
        effects[weekday] = _middle(own, usual)
        for rank, index in enumerate(indexes):
            blind[index] = _middle(own[:rank] + own[rank + 1 :], usual)
    return effects, blind


def _middle(ordered: list[float], tiebreak: float) -> float:
    if not ordered:
        return tiebreak
    lower, upper = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return lower if tiebreak < lower else upper if tiebreak > upper else tiebreak
