"""The range that each statistic of a profile may take, given its values in earlier good periods.

Each statistic is compared on a scale where its noise hardly depends on its level: shares by the arcsine of
their root, sizes and lengths by their logarithm, and ages as they are. All are computed at once, as the rows
of one matrix, since a wide table has thousands.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi, sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]

BEYOND_EXTREME = 1.5  # A band reaches this much further from the middle than any good period did.
HEAVY_TAILS = 1.3  # What periods differ by beyond chance has heavier tails than normal noise.
_MEAN_ERROR = sqrt(2 / pi)  # The mean absolute deviation of a standard normal variable.


@dataclass(frozen=True)
class Sample:
    """A statistic's past, and the noise that comes from having only so many rows."""

    scale: Literal["share", "ratio", "plain"]
    values: Numbers
    """One for each earlier period, and NaN for a period that does not count."""
    rows: Numbers
    """How many rows each of the values was measured on."""
    rows_now: float
    row_noise: float
    """The standard error, on the statistic's scale, of a measurement on one row."""
    least: float
    """The smallest change that matters, on that scale."""


def bands(samples: Sequence[Sample], deviations: float) -> list[tuple[float, float, float]]:
    """For each sample, which must have a value, the expected, the lowest and the highest value."""
    values, rows = np.array([s.values for s in samples]), np.array([s.rows for s in samples])
    rows_now, noise, least = np.array([(s.rows_now, s.row_noise, s.least) for s in samples]).T
    is_share, is_ratio = (np.array([s.scale == scale for s in samples]) for scale in ("share", "ratio"))
    absent = np.isnan(values)
    count = (~absent).sum(axis=1)

    def scaled(numbers: Numbers) -> Numbers:
        numbers = numbers.copy()
        numbers[is_share] = np.arcsin(np.sqrt(numbers[is_share].clip(0, 1)))
        numbers[is_ratio] = np.log(numbers[is_ratio])
        return numbers

    def unscaled(numbers: Numbers) -> Numbers:
        numbers[is_share] = np.sin(numbers[is_share].clip(0, pi / 2)) ** 2
        numbers[is_ratio] = np.exp(numbers[is_ratio].clip(max=700))
        return numbers

    expected = _medians(values, count)
    # The median of a rare share is zero, which would understate the chance of seeing a few such rows.
    is_rare = is_share & ((expected == 0) | (expected == 1))
    middle = scaled(np.where(is_rare, np.nansum(values, axis=1) / count, expected))
    gaps = scaled(values) - middle[:, None]
    scatter = np.nansum(np.abs(gaps), axis=1) / count / _MEAN_ERROR
    in_a_row = np.take_along_axis(gaps, np.argsort(absent, axis=1, kind="stable"), axis=1)
    step = np.nansum(np.abs(np.diff(in_a_row)), axis=1) / np.maximum(count - 1, 1) / _MEAN_ERROR / sqrt(2)
    # Few periods may understate the scatter by luck, and a small delivery scatters more than a usual one.
    usual_rows = _medians(np.where(absent, np.nan, rows), count)
    fewer_rows = np.maximum(usual_rows / rows_now, 1)
    wide = HEAVY_TAILS * deviations * np.sqrt((1 + deviations**2 / (2 * count)) * fewer_rows)
    chance = noise / np.sqrt(rows_now)
    by_chance = deviations * chance * np.sqrt(1 + 1.5 / count)

    beyond_chance = np.sqrt(np.maximum(scatter**2 - noise**2 / usual_rows, 0))
    by_noise = np.hypot(by_chance, wide * beyond_chance)

    def reach(side: int) -> Numbers:
        # An extreme that was measured on few rows is partly chance.
        extreme = np.fmax.reduce(side * gaps - noise[:, None] / np.sqrt(rows), axis=1, initial=0)
        # A statistic that drifts, such as a growing id, has a wide range and yet takes small steps.
        by_scatter = np.minimum(by_noise, extreme + wide * step)
        wanted = np.maximum(by_scatter, extreme * BEYOND_EXTREME)
        # However much a share varies, none or all of the rows stays unusual if it never came near that.
        room = pi / 2 - middle if side > 0 else middle
        wanted = np.where(is_share, np.minimum(wanted, (extreme + 3 * room) / 4), wanted)
        found: Numbers = np.max([wanted, by_chance, extreme + least, extreme + 2 * chance], axis=0)
        return found

    half_a_row = is_share * 0.5 / rows_now
    low, high = unscaled(middle - reach(-1)) - half_a_row, unscaled(middle + reach(1)) + half_a_row
    low[is_share], high[is_share] = low[is_share].clip(min=0), high[is_share].clip(max=1)
    return list(zip(expected.tolist(), low.tolist(), high.tolist(), strict=True))


def _medians(values: Numbers, count: Numbers) -> Numbers:
    """Of each row without its NaNs, which sort last. NumPy's own takes far longer at this size."""
    ordered, rows = np.sort(values, axis=1), np.arange(len(values))
    medians: Numbers = (ordered[rows, count // 2] + ordered[rows, (count - 1) // 2]) / 2
    return medians
