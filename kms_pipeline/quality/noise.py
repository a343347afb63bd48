"""How far ordinary periods are from what was expected of them.

Errors are measured between cube roots, where those of counts are close to normal, from a handful a day to
millions. Their variance has two parts: chance, which fades as counts grow, and a swing in proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import cbrt, sqrt

from kms_pipeline.quality.seasonality import median

MEDIAN_ERROR = 0.6745  # of a standard normal
OUTLIER = 3.5  # standard deviations
HABIT_DAYS = 4
HABIT_SHARE = 0.25
HABIT_SHARE_IF_IDLE = 0.12  # Where most days have nothing, a burst is all that a working feed can show.


@dataclass(frozen=True)
class Noise:
    chance: float
    """1 for counts as irregular as Poisson's, less for steadier ones."""
    swing: float
    """The squared relative error that remains for large counts."""
    days: int

    def limits(self, expected: float, deviations: float) -> tuple[float, float]:
        # An estimate from few days may be too small by luck, much as Student's t allows for.
        doubt = 1 + deviations**2 / (2 * self.days)
        variance = self.chance / (expected + 1) + self.swing
        reach = deviations * sqrt(variance * doubt)
        return _value(expected, -reach), _value(expected, reach)


def measure(values: Sequence[float], hindcasts: Sequence[float], least_chance: float) -> Noise:
    sizes = [abs(_error(value, hindcast)) for value, hindcast in zip(values, hindcasts, strict=True)]
    by_chance = median([1 / (hindcast + 1) for hindcast in hindcasts])
    cutoff = OUTLIER * max(median(sizes) / MEDIAN_ERROR, sqrt(by_chance))
    squares = [size * size for size in sizes if size <= cutoff]
    variance = sum(squares) / len(squares)
    chance = min(max(variance / by_chance, least_chance), 1.0)
    return Noise(chance, max(variance - by_chance, 0.0), len(squares))


def habits(values: Sequence[float], hindcasts: Sequence[float], noise: Noise, expected: float) -> list[float]:
    """Typical values of the outliers that are too frequent to be errors, as in a feed that comes in bursts."""
    errors = [_error(value, hindcast) for value, hindcast in zip(values, hindcasts, strict=True)]
    outliers = [
        error
        for error, hindcast in zip(errors, hindcasts, strict=True)
        if error * error > OUTLIER**2 * (1 / (hindcast + 1) + noise.swing)
    ]
    share = HABIT_SHARE_IF_IDLE if expected < 1 else HABIT_SHARE
    return [
        _value(expected, sorted(side, key=abs)[len(side) * 9 // 10])
        for side in ([error for error in outliers if error < 0], [error for error in outliers if error > 0])
        if len(side) >= max(HABIT_DAYS, share * len(errors))
    ]


def _error(value: float, expected: float) -> float:
    return 3 * (cbrt((value + 1) / (expected + 1)) - 1)


def _value(expected: float, error: float) -> float:
    return max((expected + 1) * (1 + error / 3) ** 3 - 1, 0.0)
