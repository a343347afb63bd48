"""Profiles a delivery while stage streams it. docs/explanation/contents.md lists the statistics.

A profile depends on the delivered rows, the spec and the period alone, so each load of a delivery logs the
same numbers. It holds no minimum, maximum or rare value, since those belong to one row, and so to one person.
"""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.quality.statistics import COPIES, ROWS, Statistic
from kms_pipeline.spec.calendar import Calendar, first_day
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.types import INTEGER_BITS

MIN_ROWS = 10  # A smaller delivery has no profile.
MIN_VALUES = 5  # No statistic describes fewer rows than this.
SAMPLE_CELLS = 300_000
SAMPLE_ROWS = (1_000, 5_000)  # The least and the most that a sample may grow to, by the table's width.
MAX_CHARACTERS = 500  # Text counts up to this length.
MAX_CATEGORIES = 20
MAX_CODES = 12  # An integer column has categories only if so many values fill 95% of it.
MAX_CATEGORY_CHARACTERS = 60

_DAY = 86_400
_MOST_PIECES = 4  # Each small piece that stays keeps the memory of a freed batch from being used whole again.
# Multiples of the golden ratio spread evenly, so the sample follows no pattern that the rows may have.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_CLASSES = ("digits", "upper", "lower", "symbols", "foreign")
_UPPER, _LOWER, _FOREIGN = (1 << _CLASSES.index(name) for name in ("upper", "lower", "foreign"))
_CLASS_OF_BYTE = np.array(
    [
        1 << [c.isdigit(), c.isupper(), c.islower(), True].index(True) if c.isascii() else _FOREIGN
        for c in map(chr, range(256))
    ],
    np.uint8,
)
# The replacement character, or the first two bytes of a UTF-8 character read as Latin-1 or Windows-1252.
_GARBLED = r"\x{FFFD}|[ÃÂ][\x{80}-\x{BF}\x{152}-\x{2122}]|â€"

Statistics = Iterator[tuple[str, float]]


class Profiler:
    """Keeps an even sample of the rows, which depends on their number and not on how they are batched."""

    def __init__(self, table: Table, columns: list[str], calendar: Calendar, period: date) -> None:
        self._table, self._calendar, self._period = table, calendar, period
        self._columns = columns = [
            name for name in columns if (table.columns[name].start or period) <= period
        ]
        self._room = min(max(SAMPLE_CELLS // max(len(columns), 1), SAMPLE_ROWS[0]), SAMPLE_ROWS[1])
        self._seen = 0
        self._highest_rank = np.uint64(2**64 - 1)
        self._ranks: Numbers = np.zeros(0, np.uint64)
        self._sample: list[pa.Table] = []

    def add(self, rows: pa.Table) -> None:
        """Takes a batch of good rows, whose values are PostgreSQL literals."""
        if not self._columns:
            return
        ranks = np.arange(self._seen, self._seen + rows.num_rows, dtype=np.uint64) * _GOLDEN
        self._seen += rows.num_rows
        before = self._highest_rank
        while sum(np.count_nonzero(part <= self._highest_rank) for part in (self._ranks, ranks)) > self._room:
            self._highest_rank >>= np.uint64(1)
        if self._sample and self._highest_rank != before:
            self._sample = [self._sampled(pa.concat_tables(self._sample), self._ranks)]
        self._sample.append(_cut(self._sampled(rows.select(self._columns), ranks)))
        if len(self._sample) > _MOST_PIECES:
            self._sample = [pa.concat_tables(self._sample).combine_chunks()]
        ranks = np.concatenate([self._ranks, ranks])
        self._ranks = ranks[ranks <= self._highest_rank]

    def _sampled(self, rows: pa.Table, ranks: Numbers) -> pa.Table:
        kept = np.flatnonzero(ranks <= self._highest_rank)
        return rows if len(kept) == rows.num_rows else rows.take(arrays.from_numbers(kept))

    def metrics(self) -> dict[str, float]:
        count = len(self._ranks)
        if count < MIN_ROWS:
            return {}
        sample = pa.concat_tables(self._sample).combine_chunks()
        metrics: dict[str, float] = {ROWS: count}
        identities = np.zeros(count, np.uint64)
        for name in self._columns:
            encoded = pc.dictionary_encode(sample[name].chunk(0), null_encoding="encode")
            codes = arrays.to_numbers(encoded.indices)
            identities = (identities ^ identities >> np.uint64(29)) * _GOLDEN + codes.astype(np.uint64)
            metrics |= {
                key: _rounded(value)
                for key, value in self._column(name, encoded.dictionary, np.bincount(codes))
            }
        if not self._table.key:
            metrics[COPIES] = _rounded(1 - len(set(identities.tolist())) / count)
        return metrics

    def _column(self, name: str, values: pa.Array, counts: Numbers) -> Statistics:
        """`values` are distinct, and `counts` says how many rows have each."""
        column, total = self._table.columns[name], counts.sum()
        filled = np.flatnonzero((arrays.sizes_of(values) > 0) & arrays.to_mask(pc.is_valid(values)))
        if len(filled) < len(values):
            values, counts = arrays.take(values, filled), counts[filled]
        yield Statistic(name, "empty").key, 1 - counts.sum() / total
        if counts.sum() < MIN_VALUES:
            return
        found = {"top": counts.max() / counts.sum(), **dict(self._by_type(column, values, counts))}
        for statistic, number in found.items():
            # A share of zero is left out, which spares most of the log's rows.
            if number or not Statistic(name, statistic).is_share:
                yield Statistic(name, statistic).key, number
        is_code = column.type.kind in INTEGER_BITS and np.sort(counts)[:-MAX_CODES].sum() <= counts.sum() / 20
        if column.store and (column.type.is_text or column.type.kind == "boolean" or is_code):
            yield from _categories(name, values, counts)

    def _by_type(self, column: Column, values: pa.Array, counts: Numbers) -> Statistics:
        kind = column.type.kind
        if column.type.is_number:
            numbers = np.repeat(arrays.to_numbers(pc.cast(values, pa.float64()), np.float64), counts)
            yield from _numbers(numbers[np.isfinite(numbers)])
        elif kind in ("date", "timestamp", "timestamptz"):
            yield from self._ages(np.repeat(_seconds(values, kind), counts), kind)
        elif column.type.is_text or kind == "jsonb":
            yield from _texts(values, counts)

    def _ages(self, seconds: Numbers, kind: str) -> Statistics:
        """A date's age counts from the period's last day, and a time stamp's from the period's end."""
        bounds = self._calendar.window(self._period)
        if kind == "date":
            days = first_day(self._period), self._calendar.last_day(self._period)
            bounds = datetime.combine(days[0], time()), datetime.combine(days[1], time())
        start, end = ((b if kind == "timestamptz" else b.replace(tzinfo=UTC)).timestamp() for b in bounds)
        ages = np.sort(end - seconds) / _DAY
        quarter = len(ages) // 4
        # Three digits place a date of birth within months, and no closer.
        yield "age", float(f"{ages[len(ages) // 2]:.3g}")
        yield "spread", float(f"{(ages[-quarter - 1] - ages[quarter]) / 1.35:.3g}")
        yield "before", _share(seconds < start)
        yield "after", _share(seconds > end)


def _cut(rows: pa.Table) -> pa.Table:
    for index, column in enumerate(rows.columns):
        if any(len(chunk) and arrays.sizes_of(chunk).max() > MAX_CHARACTERS for chunk in column.chunks):
            cut = pc.utf8_slice_codeunits(column, 0, MAX_CHARACTERS)
            rows = rows.set_column(index, rows.field(index), cut)
    return rows


def _seconds(values: pa.Array, kind: str) -> Numbers:
    """Since 1970, as if a value without a zone were in UTC."""
    clock = pc.cast(pc.utf8_slice_codeunits(values, 0, 19), pa.timestamp("s"))
    seconds = arrays.to_numbers(clock, np.int64)
    if kind != "timestamptz":
        return seconds
    # Arrow reads no offset that has seconds, as those of the 19th century do.
    zones, codes = arrays.distinct(pc.ascii_ltrim(pc.utf8_slice_codeunits(values, 19), ".0123456789"))
    shifts = [datetime.fromisoformat(f"1970-01-01T00:00:00{zone or 'Z'}").timestamp() for zone in zones]
    shifted: Numbers = seconds + np.array(shifts)[codes]
    return shifted


def _numbers(numbers: Numbers) -> Statistics:
    yield "zero", _share(numbers == 0)
    yield "negative", _share(numbers < 0)
    yield "decimals", _share(numbers != np.floor(numbers))
    yield from _magnitudes(np.abs(numbers[numbers != 0]), "size", "largest")


def _texts(values: pa.Array, counts: Numbers) -> Statistics:
    offsets, total = arrays.offsets_of(values), counts.sum()
    of_bytes, starts = _CLASS_OF_BYTE[arrays.bytes_of(values)], offsets[:-1] - offsets[0]
    classes = np.bitwise_or.reduceat(of_bytes, starts)
    for bit, name in enumerate(_CLASSES):
        yield name, counts[classes & (1 << bit) > 0].sum() / total
    yield "inverted", counts[(of_bytes[starts] == _LOWER) & (classes & _UPPER > 0)].sum() / total
    _, initials = arrays.distinct(pc.utf8_slice_codeunits(values, 0, 1))
    yield "initial", np.bincount(initials, counts).max() / total
    if classes.max() >= _FOREIGN:
        yield "garbled", counts[arrays.matching(values, _GARBLED)].sum() / total
    yield from _magnitudes(np.repeat(arrays.to_numbers(pc.utf8_length(values)), counts), "length", "longest")


def _magnitudes(sizes: Numbers, typical: str, greatest: str) -> Statistics:
    """Geometric means, of all but the outer tenths and of the top tenth. A few wild values move neither much."""
    if len(sizes) < MIN_VALUES:
        return
    logs, tenth = (
        np.sort(np.log(sizes.clip(1e-100, 1e100) if sizes.dtype.kind == "f" else sizes)),
        len(sizes) // 10,
    )
    yield typical, np.exp(logs[tenth : len(logs) - tenth].mean())
    yield "spread", round(logs.std(), 3)
    if tenth >= MIN_VALUES:
        yield greatest, np.exp(logs[-tenth:].mean())


def _categories(name: str, values: pa.Array, counts: Numbers) -> Statistics:
    """Values are named only where the frequent ones fill half of the column, as names of people do not."""
    total = counts.sum()
    frequent = np.flatnonzero(counts >= max(MIN_VALUES, total / 100))
    frequent = frequent[np.argsort(-counts[frequent], kind="stable")]
    short = arrays.to_numbers(pc.utf8_length(values))[frequent] <= MAX_CATEGORY_CHARACTERS
    named = frequent[short][:MAX_CATEGORIES]
    if counts[named].sum() < total / 2:
        return
    for value, count in zip(arrays.take(values, named).to_pylist(), counts[named], strict=True):
        yield Statistic(name, "share", value).key, count / total
    yield Statistic(name, "rest").key, np.delete(counts, named).max(initial=0) / total


def _share(mask: Numbers) -> float:
    return np.count_nonzero(mask) / max(len(mask), 1)


def _rounded(number: float) -> float:
    number = float(f"{number:.4g}")
    return int(number) if number.is_integer() and abs(number) < 1e15 else number
