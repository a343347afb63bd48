"""How far a count may be from its forecast before it is flagged."""

from collections.abc import Sequence
from dataclasses import dataclass

from kms_pipeline.quality.noise import Noise
from kms_pipeline.spec.quality import Sensitivity


@dataclass(frozen=True)
class Band:
    """Both ends are inclusive."""

    expected: float
    low: float
    high: float

    def flags(self, value: float) -> bool:
        return not self.low <= value <= self.high


@dataclass(frozen=True)
class Tolerance:
    """A value is flagged only when it passes all of these."""

    deviations: float
    ratio: float
    rows: float
    share: float
    slowdown: float
    seconds: float

    def band(self, noise: Noise, expected: float, plausible: Sequence[float] = ()) -> Band:
        """The band that covers the expected value, or all the plausible ones if any are given."""
        least, most = min(plausible, default=expected), max(plausible, default=expected)
        low = min(noise.limits(least, self.deviations)[0], least / self.ratio, least - self.rows)
        high = max(noise.limits(most, self.deviations)[1], most * self.ratio, most + self.rows)
        return Band(expected, max(low, 0.0), high)


TOLERANCES: dict[Sensitivity, Tolerance] = {
    "low": Tolerance(deviations=5, ratio=1.6, rows=10, share=0.05, slowdown=5, seconds=60),
    "normal": Tolerance(deviations=3.4, ratio=1.25, rows=5, share=0.02, slowdown=3, seconds=20),
    "high": Tolerance(deviations=2.6, ratio=1.1, rows=3, share=0.01, slowdown=2, seconds=10),
}
