"""Scores a delivery's profile by those of earlier good periods. docs/explanation/contents.md has the method."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from math import log, sqrt

import numpy as np

from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.quality.bands import Sample, Scale, bands
from kms_pipeline.quality.good_periods import GoodPeriods, History
from kms_pipeline.quality.seasonality import median
from kms_pipeline.quality.statistics import ROWS, SAME_BYTES, Statistic, parse_key
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.forecasts import Past, Score

CONSTANT = 0.99  # A column has one value for the whole delivery if this share of its rows have it.
USUAL = 2 / 3  # A value is one of a column's usual ones if it was frequent in this share of the periods.
CATEGORICAL = 0.75  # A column is categorical if its usual values fill this share of its rows.
FIRST_SIGHTINGS = 7  # In the history's first periods, a value that comes again later is not counted as new.

_SHAPES = ("digits", "upper", "lower", "inverted", "initial", "symbols", "foreign")
# The smallest change that matters, on each statistic's scale. For a share, 0.2 leads from 0 to 4%, or
# from 50% to 70%.
_LEAST = {
    **dict.fromkeys(("empty", "zero", "negative", "share"), 0.2),
    **dict.fromkeys(("top", "decimals", "before", "after", "new", "copies", *_SHAPES), 0.3),
    "garbled": 0.1,
    "size": log(1.35),
    "largest": log(3),
    "length": log(1.08),
    "longest": log(1.25),
}
_LEAST_IF_CONSTANT = log(20)  # A month or a day of the month is no measure, and may jump from 12 to 1.
_LEAST_IF_ID = log(4)  # Nor is an id, whose size moves with the mix of old and new rows.
_LEAST_IF_MIXED = log(3)
_MIXED_UNITS = 2  # A spread of logarithms that has changed by more than this is no mere change of the mix.
_MEASURED_ON = {"empty": "all", "copies": "all", "size": "sized", "largest": "sized"}
_FOLLOW_EVENTS = ("size", "share", "new", "top", "zero", "negative", "decimals")
_PRONE = ("size", "empty")
_ONLY_RISES = ("top", "initial", "garbled", "new", "copies")
# For each sensitivity: the chance of a false alarm in a period if noise were normal, and a factor on _LEAST.
_TOLERANCES = {"low": (1e-7, 1.6), "normal": (2e-3, 1), "high": (1e-1, 0.6)}


def score_contents(
    stage: Workflow, columns: Sequence[str], period: date, profile: Mapping[str, float], past: Sequence[Past]
) -> dict[str, Score]:
    """`past` is in order. Periods without a profile are passed over."""
    history = History([earlier for earlier in past if ROWS in earlier.values], stage.topic.calendar, period)
    if not history.is_enough(history.of(ROWS)):
        return {}
    known: dict[str, list[Statistic]] = defaultdict(list)
    for key in sorted({*profile, *history.keys} - {SAME_BYTES}):
        if statistic := parse_key(stage.table, key):
            known[statistic.column].append(statistic)
    chance, factor = _TOLERANCES[stage.anomalies.sensitivity]
    scored = [_Column(stage, name, known[name], profile, history, factor) for name in ("", *columns)]
    questions = [q for column in scored for q in column.questions if history.is_enough(q.sample.values)]
    # The more statistics a table has, the further each may be off, so that a wide one alarms no more often.
    deviations = sqrt(2 * log(len(profile) / chance))
    scores: dict[str, dict[Statistic, Score]] = defaultdict(dict)
    found = bands([question.sample for question in questions], deviations) if questions else []
    for question, band in zip(questions, found, strict=True):
        scores[question.statistic.column][question.statistic] = question.score(*band)
    return {s.key: score for column in scored for s, score in column.conclude(scores[column.name]).items()}


@dataclass(frozen=True)
class _Question:
    statistic: Statistic
    value: float
    sample: Sample
    may_fall: bool
    may_gain_a_digit: bool

    def score(self, expected: float, low: float, high: float) -> Score:
        if self.may_gain_a_digit:  # A counter in a text does, now and then.
            high = max(high, np.fmax.reduce(self.sample.values) + 1.05)
        if self.statistic.name in ("zero", "empty"):
            # Errors add such rows, or replace nearly all of them. A mild fall is a real event.
            low = min(low, expected / 4)
        low, high = 0 if self.may_fall else low, 1 if self.sample.is_gone else high
        # Rounded here, so that the numbers that people are shown are those that decided.
        value, expected, low, high = (float(f"{n:.4g}") for n in (self.value, expected, low, high))
        return Score(value, expected, low, high, flagged=not low <= value <= high)


class _Column:
    """Chooses what to ask about one column or, without a name, about the whole delivery."""

    def __init__(
        self,
        stage: Workflow,
        name: str,
        known: list[Statistic],
        profile: Mapping[str, float],
        history: History,
        factor: float,
    ) -> None:
        self.name, self._stage, self._profile, self._history, self._factor = (
            name,
            stage,
            profile,
            history,
            factor,
        )
        self._good = GoodPeriods(history, {statistic.key for statistic in known})
        self._is_constant = min(self._usual("top"), self._now("top")) >= CONSTANT
        self._is_categorical = False
        self._spread = self._usual("spread")
        self._others: list[Statistic] = []
        # How many rows the statistics were measured on, in earlier periods and now.
        rows = history.of(ROWS), profile[ROWS]
        filled = rows[0] * (1 - self._past("empty")), rows[1] * (1 - self._now("empty"))
        sized = filled[0] * (1 - np.nan_to_num(self._past("zero"))), filled[1] * (1 - self._now("zero"))
        self._rows = {
            kind: (np.fmax(r[0], 1), max(r[1], 1))
            for kind, r in {"all": rows, "filled": filled, "sized": sized}.items()
        }
        self.questions = list(self._questions(known))

    def _past(self, name: str) -> Numbers:
        return self._good.of(Statistic(self.name, name).key)

    def _now(self, name: str) -> float:
        return self._profile.get(Statistic(self.name, name).key, 0)

    def _usual(self, name: str) -> float:
        values = self._past(name)
        return median(values[~np.isnan(values)].tolist() or [0])

    def _questions(self, known: list[Statistic]) -> Iterator[_Question]:
        first = Statistic(self.name, "empty" if self.name else "copies")
        if first.key in self._profile:
            yield self._question(first, self._profile[first.key], self._past(first.name))
        if not self._now("top"):
            return  # Too few rows have a value.
        type_ = self._stage.table.columns[self.name].type
        if self._is_constant:
            # It labels the delivery, as a file's date or a batch's name does, and may change at will.
            names = {"zero", "negative", "size", "age"}
        else:
            names = (
                {"age", *_LEAST} - {"empty", "share", "new"} - ({"top"} if type_.kind == "date" else set())
            )
        # A share that a profile leaves out is zero, if the column had values. Only `initial` cannot be.
        none = self._past("top") * 0
        for statistic in (statistic for statistic in known if statistic.name in names):
            if statistic.is_share and statistic.name != "initial":
                past = np.fmax(self._past(statistic.name), none)
                yield self._question(statistic, self._now(statistic.name), past)
            elif statistic.key in self._profile:
                yield self._question(statistic, self._now(statistic.name), self._past(statistic.name))
        if not (self._is_constant and type_.is_number):
            yield from self._categories([statistic for statistic in known if statistic.name == "share"], none)

    def _categories(self, statistics: list[Statistic], none: Numbers) -> Iterator[_Question]:
        """Each usual value by its own share, and all other frequent ones together, since those come and go."""
        if not statistics:
            return
        shares = np.array([self._good.of(statistic.key) for statistic in statistics])
        now = np.array([self._profile.get(statistic.key, 0) for statistic in statistics])
        named, periods = ~np.isnan(shares), (none == 0).cumsum()
        times = named.sum(axis=1)
        is_usual = times >= max(USUAL * periods[-1], 1)
        if not is_usual.any():
            return
        self._is_categorical = max(np.nansum(shares) / periods[-1], now[times > 0].sum()) >= CATEGORICAL
        # A value that a profile does not name is no more frequent than the first that it left out.
        at_most = np.where(named, shares, np.fmin(self._past("rest"), self._past("top")))
        unnamed = self._profile.get(Statistic(self.name, "rest").key, self._now("top"))
        for index in np.flatnonzero(is_usual):
            yield self._question(statistics[index], now[index] or unnamed, at_most[index])
        is_other, counted = ~is_usual, ~is_usual[:, None]
        if periods[-1] > 2 * FIRST_SIGHTINGS and now[times == 0].sum() > now[is_other].sum() / 2:
            # Values that were never seen are compared with only those that were new in each earlier period.
            is_other, is_first = times == 0, named.cumsum(axis=1) == 1
            counted = counted & is_first & ((periods > FIRST_SIGHTINGS) | (times == 1)[:, None])
        self._others = [statistics[index] for index in np.flatnonzero(is_other * now)]
        past = np.nansum(shares * counted, axis=0) + none
        yield self._question(Statistic(self.name, "new"), min(now[is_other].sum(), 1), past)

    def _question(self, statistic: Statistic, value: float, past: Numbers) -> _Question:
        name, past = statistic.name, self._good.since_shift(statistic.key, past)
        scale: Scale
        if statistic.is_share:
            # Where no row was ever empty, fewer empty ones are enough.
            scale, noise, least = (
                "share",
                0.4 if name == "empty" and not np.nansum(past) else 0.5,
                _LEAST[name],
            )
        elif name == "age":
            scale, noise, least = "plain", 1.25 * self._spread, self._least_age()
        else:
            scale, noise, least = (
                "ratio",
                self._spread * (3 if name in ("largest", "longest") else 1),
                self._least_ratio(name),
            )
        rows = self._rows[_MEASURED_ON.get(name, "filled")]
        is_gone = name == "share" and statistic.key not in self._profile
        return _Question(
            statistic,
            value,
            Sample(
                scale,
                past,
                *rows,
                noise,
                least * self._factor,
                name in _FOLLOW_EVENTS,
                is_gone,
                name in _PRONE,
            ),
            may_fall=name in _ONLY_RISES or (name == "zero" and self._is_constant),
            may_gain_a_digit=name in ("length", "longest") and self._now("digits") > 0,
        )

    def _least_ratio(self, name: str) -> float:
        table = self._stage.table
        if self._is_constant:
            return _LEAST_IF_CONSTANT
        if name in ("size", "largest") and (self.name in table.key or self.name in table.references):
            return _LEAST_IF_ID
        if name == "size" and (change := abs(self._now("spread") - self._spread)) < _MIXED_UNITS:
            # A change of unit moves all values alike. If their spread has changed too, so has their mix.
            return min(max(2 * change, _LEAST[name]), _LEAST_IF_MIXED)
        return _LEAST[name]

    def _least_age(self) -> float:
        """In days. It is more than the hour by which clocks change, and than months differ in length."""
        start, end = self._history.calendar.window(self._history.period)
        days = (end.timestamp() - start.timestamp()) / 86_400
        return max(days / 8, 0.11, self._spread / 4, abs(self._usual("age")) / 10)

    def conclude(self, scores: dict[Statistic, Score]) -> dict[Statistic, Score]:
        """Adds the value that is new, and drops what merely follows from another mix of the usual ones."""
        new = scores.get(Statistic(self.name, "new"))
        if new and new.flagged:
            newcomer = max(self._others, key=lambda other: self._profile[other.key])
            share = self._profile[newcomer.key]
            scores[newcomer] = Score(share, 0, 0, new.high, flagged=share > new.high)
        elif self._is_categorical and not any(
            score.flagged for s, score in scores.items() if s.name == "share"
        ):
            follows = ("top", "length", "longest", *_SHAPES)
            return {
                s: score
                for s, score in scores.items()
                if not (score.flagged and s.name in follows and score.value not in (0, 1))
            }
        return scores
