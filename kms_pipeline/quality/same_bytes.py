"""Flags a delivery that repeats an earlier one, unless its sender is known to do that."""

from collections.abc import Sequence
from datetime import date

from kms_pipeline.quality.statistics import SAME_BYTES
from kms_pipeline.spec.calendar import Calendar
from kms_pipeline.spec.table import Table
from kms_pipeline.state.forecasts import Past, Score

REACH = 1000  # Hours in an hourly topic, and days in any other.
FEW_ROWS = 10
PERIODS_TO_KNOW = 7
LASTING = 3  # So many repeats in a row are the sender's habit, and so are twice as many in all.


def same_bytes_since(calendar: Calendar, period: date) -> date:
    """The first period with which a delivery is compared."""
    return (
        calendar.previous(period, REACH) if calendar.every == "hour" else calendar.days_before(period, REACH)
    )


def score_same_bytes(table: Table, rows: float, periods_ago: int, past: Sequence[Past]) -> dict[str, Score]:
    # A snapshot or a handful of rows may be unchanged for good reason, which only their past can tell.
    may_rest = table.delivery == "full" or rows < FEW_ROWS
    if not periods_ago or not rows or (may_rest and len(past) < PERIODS_TO_KNOW):
        return {}
    seen: set[tuple[str, ...]] = set()
    repeats = []
    for earlier in past:
        is_flagged = SAME_BYTES in earlier.flagged
        if is_flagged or (earlier.checksums in seen and earlier.values.get("stage_insert_count")):
            if earlier.accepted or not is_flagged:
                return {}
            repeats.append(earlier)
        seen.add(earlier.checksums)
    if len(repeats) >= 2 * LASTING or (len(repeats) >= LASTING and repeats[-LASTING] is past[-LASTING]):
        return {}
    return {SAME_BYTES: Score(periods_ago, 0, 0, 0, flagged=True)}
