"""Which earlier periods show what is normal for a column.

A period in which the column was flagged does not count, so that one bad delivery does not excuse the next.
It counts after all if someone has accepted it, if the change has lasted, or if it keeps coming back.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from datetime import date
from math import nan

import numpy as np

from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.quality.seasonality import median
from kms_pipeline.quality.statistics import ROWS
from kms_pipeline.spec.calendar import Calendar, hour_of
from kms_pipeline.state.forecasts import Past

MIN_PERIODS = 5
LASTING = 3  # A change that was flagged this many periods in a row is the new normal.
FREQUENT = 0.15  # So is one that was flagged in this share of the periods, and more than LASTING times.

# How many periods it takes to see the usual ups and downs: before the first score, and after a shift.
_FIRST_CYCLE = {"hour": 24, "day": 7}
_CYCLE = {"hour": 168, "day": 7}
_SEASONS: dict[str, tuple[Callable[[date], Hashable], ...]] = {
    "hour": (hour_of,),
    "day": (date.weekday, lambda day: day.day, lambda day: date.fromordinal(day.toordinal() + 1).day),
    "month": (lambda month: month.month,),
    "quarter": (lambda quarter: quarter.month,),
}


class History:
    """The earlier profiles of a table, as one series for each statistic."""

    def __init__(self, past: list[Past], calendar: Calendar, period: date) -> None:
        sizes = [earlier.values.get("stage_download_count", earlier.values[ROWS]) for earlier in past[:7]]
        # A first delivery that is far larger than those after it was an export of everything.
        self.past = past[1:] if len(sizes) > 1 and sizes[0] > 3 * max(sizes[1:]) else past
        self.calendar, self.period = calendar, period
        self.flagged: dict[str, list[int]] = defaultdict(list)
        for index, earlier in enumerate(self.past):
            for key in earlier.flagged:
                self.flagged[key].append(index)
        measured = list(set[str]().union(*(earlier.values for earlier in self.past)))
        self.keys = {*measured, *self.flagged}
        nothing = dict.fromkeys(measured, nan)
        matrix = np.array([list({**nothing, **earlier.values}.values()) for earlier in self.past], float)
        self._series = dict(zip(measured, matrix.T, strict=True))
        self._none = np.full(len(self.past), nan)
        cycle = calendar.previous(period, _FIRST_CYCLE.get(calendar.every, 1))
        self._before_cycle = sum(earlier.period <= cycle for earlier in self.past)

    def of(self, key: str) -> Numbers:
        """NaN stands for a period whose profile lacks the statistic."""
        values: Numbers = self._series.get(key, self._none)
        return values

    def is_enough(self, values: Numbers) -> bool:
        counted = np.isfinite(values).nonzero()[0]
        return len(counted) >= MIN_PERIODS and bool(counted[0] < self._before_cycle)


class GoodPeriods:
    def __init__(self, history: History, keys: set[str]) -> None:
        """`keys` are the column's statistics."""
        self._history = history
        self._shifts: dict[str, int] = {}
        flags = {key: history.flagged[key] for key in keys & history.flagged.keys()}
        normal = set[int]().union(*(self._normal_after_all(key, flagged) for key, flagged in flags.items()))
        self._blank = np.zeros(len(history.past))
        self._blank[list(set[int]().union(*flags.values()) - normal)] = nan

    def of(self, key: str) -> Numbers:
        """NaN also stands for a period that does not count."""
        values: Numbers = self._history.of(key) + self._blank
        return values

    def _normal_after_all(self, key: str, flagged: list[int]) -> set[int]:
        past, period = self._history.past, self._history.period
        normal: set[int] = set()
        for index in flagged:
            run = range(index, index + (1 if past[index].accepted else LASTING))
            if set(run) <= set(flagged):
                if index not in normal:
                    self._shifts[key] = index
                normal.update(run)
        if len(flagged) > max(LASTING, FREQUENT * len(past)):
            normal.update(flagged)
        for season in _SEASONS.get(self._history.calendar.every, ()) if len(flagged) > 1 else ():
            own = season(period)
            alike = [index for index, earlier in enumerate(past) if season(earlier.period) == own][-2:]
            if len(alike) == 2 and set(alike) <= set(flagged):
                normal.update(alike)
        return normal

    def since_shift(self, key: str, values: Numbers) -> Numbers:
        """Just after a shift both levels are normal. Once the new one has held, the old one no longer is."""
        if (start := self._shifts.get(key)) is None:
            return values
        history = self._history
        before, since = (part[~np.isnan(part)] for part in (values[:start], values[start:]))
        lasted = history.calendar.distance(history.past[start].period, history.period)
        if not len(before) or len(since) < MIN_PERIODS or lasted < _CYCLE.get(history.calendar.every, 1):
            return values
        has_held = (np.abs(since - since[0]) < np.abs(since - median(before.tolist()))).all()
        return np.concatenate([np.full(start, nan), values[start:]]) if has_held else values
