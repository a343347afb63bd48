"""The range that each statistic of a profile may take, given its values in earlier good periods.

Each statistic is compared on a scale where its noise hardly depends on its level: shares by the arcsine of
their root, sizes and lengths by their logarithm, and ages as they are. All are computed at once, as the rows
of one matrix, since a wide table has thousands.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi, sqrt
from typing import Literal

import numpy as np

from kms_pipeline.parse.arrays import Numbers

BEYOND_EXTREME = 1.5  # A band reaches this much further from the middle than any good period did.
HEAVY_TAILS = 1.3  # What periods differ by beyond chance has heavier tails than normal noise.
STEADIEST = (
    1 / 3
)  # A list of the same shops varies less than rows drawn by chance, but is given this share of it.
MOST_TOGETHER = 1.1  # However much rows move together, a share that goes from none to 80% is unusual.
FAVOURED = 0.78  # The likeliest errors are few, and are given fewer standard deviations than the many others.
FAVOURED_IF_GONE = 0.7  # Fewer still, since the share of a value that has gone is overstated by its bound.
MANY_ROWS = 50  # What is measured on fewer rows has heavy tails, and is not favoured.
_MEAN_ERROR = sqrt(2 / pi)  # The mean absolute deviation of a standard normal variable.

Scale = Literal["share", "ratio", "plain"]


@dataclass(frozen=True)
class Sample:
    """A statistic's past, and the noise that comes from having only so many rows."""

    scale: Scale
    values: Numbers
    """One for each earlier period, and NaN for a period that does not count."""
    rows: Numbers
    """How many rows each of the values was measured on."""
    rows_now: float
    row_noise: float
    """The standard error, on the statistic's scale, of a measurement on one row."""
    least: float
    """The smallest change that matters, on that scale."""
    follows_events: bool = False
    """Real events move it, and not only a change in how the file is written."""
    is_gone: bool = False
    """It is the share of a usual value, which is now too rare to be named."""
    is_prone: bool = False
    """It is one of the few statistics that most errors move."""


def bands(samples: Sequence[Sample], standard_deviations: float) -> list[tuple[float, float, float]]:
    """For each sample, which must have a value, the expected, the lowest and the highest value."""
    values, rows = np.array([s.values for s in samples]), np.array([s.rows for s in samples])
    rows_now, noise, least = np.array([(s.rows_now, s.row_noise, s.least) for s in samples]).T
    is_share, is_ratio, follows_events, is_gone, is_prone = np.array(
        [(s.scale == "share", s.scale == "ratio", s.follows_events, s.is_gone, s.is_prone) for s in samples]
    ).T
    deviations = standard_deviations * np.where(is_prone & (rows_now >= MANY_ROWS), FAVOURED, 1)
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
    usual_rows = _medians(np.where(absent, np.nan, rows), count)
    usual_chance = noise / np.sqrt(usual_rows)
    beyond_chance = np.sqrt(np.maximum(scatter**2 - usual_chance**2, 0))
    # A share near none or all hardly moves, whether or not the rows move together.
    is_telling = follows_events & np.where(is_share, np.abs(middle - pi / 4) < 0.55, noise > 0)
    together = _together(step / np.maximum(usual_chance, 1e-9), is_telling) * (follows_events & is_share)

    # Few periods may understate the scatter by luck, and a small delivery scatters more than a usual one.
    doubt = HEAVY_TAILS * np.sqrt(1 + deviations**2 / (2 * count))
    wide = deviations * doubt * np.sqrt(np.maximum(usual_rows / rows_now, 1))
    noise = np.where(
        is_share,
        noise,
        (doubt**2 / HEAVY_TAILS * scatter * np.sqrt(usual_rows)).clip(STEADIEST * noise, noise),
    )
    chance = noise / np.sqrt(rows_now)
    by_chance = deviations * chance * np.sqrt(1 + 1.5 / count)
    by_noise = np.hypot(by_chance, wide * beyond_chance)
    # What a delivery has beyond its usual number of rows may all be one group.
    in_groups = together * by_chance * np.maximum(rows_now / usual_rows, 1)
    by_chance = np.maximum(by_chance, np.minimum(in_groups, MOST_TOGETHER))

    def reach(side: int) -> Numbers:
        # An extreme that was measured on few rows is partly chance.
        extreme = np.fmax.reduce(side * gaps - noise[:, None] / np.sqrt(rows), axis=1, initial=0)
        # A statistic that drifts, such as a growing id, has a wide range and yet takes small steps.
        by_scatter = np.minimum(by_noise, extreme + wide * step)
        wanted = np.max([by_scatter, extreme * BEYOND_EXTREME, extreme + least], axis=0)
        # However much a share varies, none or all of the rows stays unusual if it never came near that.
        room = pi / 2 - middle if side > 0 else middle
        wanted = np.where(is_share, np.minimum(wanted, np.maximum((extreme + 3 * room) / 4, least)), wanted)
        wanted = np.maximum(wanted, by_chance)
        if side < 0:
            # Only an upper bound is known of a value that is gone. It counts from a third of its usual
            # share, and half of its lowest.
            gone = np.max(
                [0.42 * room, extreme + 0.3 * (room - extreme), FAVOURED_IF_GONE * by_chance], axis=0
            )
            wanted = np.where(is_gone, np.minimum(wanted, gone), wanted)
        found: Numbers = np.maximum(wanted, extreme + 2 * chance)
        return found

    half_a_row = is_share * 0.5 / rows_now
    low, high = unscaled(middle - reach(-1)) - half_a_row, unscaled(middle + reach(1)) + half_a_row
    low[is_share], high[is_share] = low[is_share].clip(min=0), high[is_share].clip(max=1)
    return list(zip(expected.tolist(), low.tolist(), high.tolist(), strict=True))


def _together(excess: Numbers, is_telling: Numbers) -> Numbers:
    """By what factor each statistic may vary more than it would if the rows were independent.

    Rows move together where they are one day's weather, or bookings by groups. The statistics that vary show
    how much, and so tell what to expect of one that has not moved yet.
    """
    telling = np.sort(excess[is_telling])
    of_table = telling[2 * (len(telling) - 1) // 3] if len(telling) >= 3 else 1
    return np.where(is_telling, np.minimum(excess, of_table), of_table)


def _medians(values: Numbers, count: Numbers) -> Numbers:
    """Of each row without its NaNs, which sort last. NumPy's own takes far longer at this size."""
    ordered, rows = np.sort(values, axis=1), np.arange(len(values))
    medians: Numbers = (ordered[rows, count // 2] + ordered[rows, (count - 1) // 2]) / 2
    return medians
