"""The UTC offsets of local times."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask, Numbers

_EPOCH = datetime(1970, 1, 1)
# In place of an offset, which is less than a day.
_SKIPPED, _REPEATED, _CHANGES = 100_000, 100_001, 100_002


def common_offset(seconds: Numbers, zone: ZoneInfo) -> str | None:
    """The offset of all these local seconds since 1970, if they are near each other and share one."""
    days = range(seconds.min() // 86_400, seconds.max() // 86_400 + 1)
    offsets = {_steady(zone, day * 86_400, 86_400) for day in days} if len(days) < 250 else set()
    return _spelled(offsets.pop()) if len(offsets) == 1 and max(offsets) < _SKIPPED else None


def offsets_of(seconds: Numbers, zone: ZoneInfo) -> tuple[pa.Array, Mask, Mask]:
    """The offset of each, and which are skipped or repeated by a change of the clocks."""
    offsets = np.full(len(seconds), _CHANGES)
    # Clocks change on few days and on the minute, so nearly all values take the offset of their day.
    for span in (86_400, 60, 1):
        rows = np.flatnonzero(offsets == _CHANGES)
        if len(rows):
            starts, codes = _distinct(seconds[rows] // span)
            offsets[rows] = np.array([_steady(zone, start * span, span) for start in starts])[codes]
    found, codes = _distinct(offsets)
    texts = arrays.take(arrays.from_texts([_spelled(offset) for offset in found]), codes)
    return texts, offsets == _SKIPPED, offsets == _REPEATED


def _distinct(values: Numbers) -> tuple[list[int], Numbers]:
    encoded = arrays.from_numbers(values).dictionary_encode()
    return encoded.dictionary.to_pylist(), arrays.to_numbers(encoded.indices)


@lru_cache(maxsize=50_000)
def _steady(zone: ZoneInfo, start: int, span: int) -> int:
    first = _offset(zone, start)
    return first if first == _offset(zone, start + span - 1) else _CHANGES


def _offset(zone: ZoneInfo, seconds: int) -> int:
    local = _EPOCH + timedelta(seconds=seconds)
    before, after = (zone.utcoffset(local.replace(fold=fold)) or timedelta() for fold in (0, 1))
    if before == after:
        return int(before.total_seconds())
    return _SKIPPED if before < after else _REPEATED


def _spelled(offset: int) -> str:
    minutes, seconds = divmod(abs(offset), 60)
    text = f"{'-' if offset < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return text.removesuffix(":00").removesuffix(":00")
