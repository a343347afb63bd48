"""Cuts delimited text into records, and knows the line on which each one starts.

Arrow's reader takes a wrong quote without a word, and then joins rows or drops characters. So it is
given only records that were found to be regular here, or that were rewritten to be.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse import arrays, limits
from kms_pipeline.parse.arrays import Mask, Numbers
from kms_pipeline.parse.formats.dialect import Dialect
from kms_pipeline.parse.formats.text import CR, LF, check_lengths, line_ends, undecodable
from kms_pipeline.parse.header import Header
from kms_pipeline.spec.errors import DeliveryError


@dataclass(frozen=True)
class Records:
    delivered: pa.Array
    """Each with its line end."""
    regular: pa.Array
    lines: Numbers
    heights: Numbers
    """The number of lines that each takes."""
    malformed: Mask

    def __len__(self) -> int:
        return len(self.lines)

    def only(self, keep: Mask) -> "Records":
        if keep.all():
            return self
        delivered = self.delivered.filter(arrays.from_mask(keep))
        regular = delivered if self.regular is self.delivered else self.regular.filter(arrays.from_mask(keep))
        return Records(delivered, regular, self.lines[keep], self.heights[keep], self.malformed[keep])

    def slice(self, start: int, end: int) -> "Records":
        delivered = self.delivered[start:end]
        regular = delivered if self.regular is self.delivered else self.regular[start:end]
        return Records(
            delivered, regular, *(a[start:end] for a in (self.lines, self.heights, self.malformed))
        )

    def text(self, row: int) -> str:
        return str(self.delivered[row].as_py()).rstrip("\r\n")


class RowPattern:
    """The option `records` for text: it selects the lines that are this table's rows."""

    def __init__(self, name: str, pattern: str | None) -> None:
        self._pattern = pattern
        try:
            self._regex = re.compile(pattern or "", re.ASCII)
        except re.error:
            raise DeliveryError(
                f"{name}: this is neither JSON nor XML, so 'records' must be a regular expression, "
                f"which '{pattern}' is not."
            ) from None

    def __bool__(self) -> bool:
        return bool(self._pattern)

    def fits(self, line: str) -> bool:
        return bool(self._regex.search(line.rstrip("\r\n")))

    def select(self, stream: Iterator[Records], header: Header) -> Iterator[Records]:
        if not self._pattern:
            yield from stream
            return
        found = False
        for records in filter(len, stream):
            texts = pc.ascii_rtrim(records.delivered, "\r\n")
            try:
                keep = arrays.matching(texts, self._pattern)
            except pa.ArrowInvalid:  # Arrow's RE2 is much faster, but it has no look-ahead, for one.
                keep = np.array([self.fits(text) for text in texts.to_pylist()], np.bool_)
            if keep.any():
                found = True
                yield records.only(keep)
        if not found:
            header.note(f"no line fits 'records', '{self._pattern}'.")


def without_footer(stream: Iterator[Records], rows: int) -> Iterator[Records]:
    held: list[Records] = []
    for records in stream:
        held.append(records)
        while (spare := sum(map(len, held)) - rows) > 0:
            first = held.pop(0)
            if spare < len(first):
                held.insert(0, first.slice(spare, len(first)))
            yield first.slice(0, spare)


def split(name: str, chunks: Iterable[bytes], dialect: Dialect, first_line: int) -> Iterator[Records]:
    """The records from that line on, without empty lines."""
    line, rest = 1, b""
    try:
        for chunk in _with_last_line_end(chunks):
            data = rest + chunk
            bounds = np.concatenate(([0], line_ends(data)))
            if titles := min(max(0, first_line - line), len(bounds) - 1):
                data, bounds, line = data[bounds[titles] :], bounds[titles:] - bounds[titles], line + titles
            records = _records(data[: bounds[-1]], bounds, dialect, line)
            offsets = arrays.offsets_of(records.delivered)
            check_lengths(name, offsets, records.lines)
            line, rest = line + int(records.heights.sum()), data[offsets[-1] :]
            if len(rest) > limits.MAX_RECORD_BYTES:
                raise limits.too_long(name, line)
            first = np.frombuffer(data, np.uint8)[offsets[:-1]]
            records = records.only((first != LF) & (first != CR))
            for start in range(0, len(records), limits.BLOCK_ROWS):
                yield records.slice(start, start + limits.BLOCK_ROWS)
    except UnicodeDecodeError as error:
        raise undecodable(name, line + rest.count(b"\n"), error) from None
    if rest:
        raise DeliveryError(
            f"{name}:{line}: a quote opens here and is never closed. Is the file cut off? "
            'If quotes are ordinary characters in it, give the table format: {quote: ""}.'
        )


def _with_last_line_end(chunks: Iterable[bytes]) -> Iterator[bytes]:
    last = b"\n"
    for chunk in filter(None, chunks):
        yield (last := chunk)
    if not last.endswith(b"\n"):
        yield b"\n"


def _records(data: bytes, bounds: Numbers, dialect: Dialect, line: int) -> Records:
    """The whole records in whole lines."""
    ends = (
        None if dialect.escape and dialect.escape.encode() in data else _regular_ends(data, bounds, dialect)
    )
    rewritten: dict[int, bytes] = {}
    malformed: list[int] = []
    if ends is None:
        ends = _irregular_ends(data, bounds, dialect, rewritten, malformed)
    edges = np.concatenate(([0], np.flatnonzero(ends) + 1))
    delivered = arrays.from_offsets(bounds[edges], data)
    starts = edges[:-1]
    pieces = [(np.searchsorted(starts, list(rewritten)), arrays.from_bytes(list(rewritten.values())))]
    regular = arrays.overwrite(delivered, pieces) if rewritten else delivered
    is_malformed = np.zeros(len(starts), np.bool_)
    is_malformed[np.searchsorted(starts, malformed)] = True
    return Records(delivered, regular, starts + line, np.diff(edges), is_malformed)


def _regular_ends(data: bytes, bounds: Numbers, dialect: Dialect) -> Mask | None:
    """Which lines end a record, if every quote opens a field, closes one or is doubled inside one."""
    if not dialect.quote and dialect.escape and b'"' in data:
        return None
    if not dialect.quote or dialect.quote.encode() not in data:
        return np.ones(len(bounds) - 1, np.bool_)
    buffer = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(buffer == ord(dialect.quote))
    may_touch = np.zeros(256, np.bool_)
    may_touch[[LF, CR, ord(dialect.delimiter), ord(dialect.quote)]] = True
    # Before a quote at the very start comes, by wrapping round, the last line's end.
    if may_touch[buffer[quotes[0::2] - 1]].all() and may_touch[buffer[quotes[1::2] + 1]].all():
        even: Mask = np.searchsorted(quotes, bounds[1:]) % 2 == 0
        return even
    return None


def _irregular_ends(
    data: bytes, bounds: Numbers, dialect: Dialect, rewritten: dict[int, bytes], malformed: list[int]
) -> Mask:
    """Goes through the lines that are no regular record by themselves. Both results count in lines."""
    ends = np.ones(len(bounds) - 1, np.bool_)
    done = 0
    regular = arrays.matching(arrays.from_offsets(bounds, data), dialect.regular_line)
    for line in np.flatnonzero(~regular).tolist():
        if line < done:
            continue
        if record := dialect.split(data, bounds[line], limits.MAX_FILE_COLUMNS + 1):
            rewritten[line] = dialect.rewritten(record[0])
            done = int(np.searchsorted(bounds, record[1]))
            ends[line : done - 1] = False
        elif dialect.is_open(data, bounds[line]):
            ends[line:] = False
            break
        else:
            # Only this line is given up, so that a stray quote takes no other row with it.
            malformed.append(line)
    return ends
