"""Detects from its first lines the structure of a delimited file: dialect, titles, header and width."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np

from kms_pipeline.parse import limits
from kms_pipeline.parse.formats.dialect import LINE, Dialect
from kms_pipeline.parse.formats.records import RowPattern
from kms_pipeline.parse.formats.text import line_ends
from kms_pipeline.parse.header import Header, filled_width, usual_width
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format

NO_DELIMITER = "\x1f"
"""For a file of one column, whose values may hold commas."""

_DELIMITERS = ",;\t|"
_RARE_DELIMITERS = "~^:\x01 "
_SAMPLE_ROWS = limits.MAX_TITLE_ROWS + 20
_SEP_LINE = re.compile(rb'"?sep=([^\r\n\x80-\xff])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)

_dialect = lru_cache(Dialect)  # Each compiles its patterns once.


@dataclass(frozen=True)
class Structure:
    dialect: Dialect
    first_line: int
    """Where the rows begin."""
    width: int
    """The number of fields of a row."""
    named: int
    """Fields past this many come from separators at the end of the line, and must be empty."""
    positions: dict[str, int]


@dataclass(frozen=True)
class _Sample:
    dialect: Dialect
    rows: list[list[str]]
    """The first ones that are not blank."""
    spans: list[tuple[int, int]]
    errors: int

    @classmethod
    def of(cls, data: bytes, start: int, dialect: Dialect) -> "_Sample":
        rows: list[list[str]] = []
        spans, errors = [], 0
        while len(rows) + errors < _SAMPLE_ROWS and (line := LINE.match(data, start)):
            record = dialect.split(data, start, limits.MAX_FILE_COLUMNS + 1)
            fields, end = record or ([], line.end())
            errors += record is None
            if any(field.strip() for field in fields):
                rows.append([field.decode(errors="replace") for field in fields])
                spans.append((start, end))
            start = end
        return cls(dialect, rows, spans, errors)

    @property
    def evenness(self) -> tuple[int, int]:
        """How many rows have the most common width of two or more, and that width."""
        widths = Counter(len(row) for row in self.rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))


def detect(data: bytes, header: Header, format_: Format, pattern: RowPattern) -> Structure | None:
    """The structure of a file that starts with these lines; None if they are all blank."""
    sep_line = _SEP_LINE.match(data)
    start = sep_line.end() if sep_line else 0
    given = format_.delimiter or (sep_line and sep_line[1].decode())
    delimiters = [given] if given else [one for one in _DELIMITERS if one.encode() in data] + [NO_DELIMITER]
    sample = _best(data, start, delimiters, header, format_)
    if not given and header.has_names and format_.header and not _has_header(sample, header):
        rare = [one for one in _RARE_DELIMITERS if one.encode() in data]
        other = _best(data, start, [*rare, NO_DELIMITER], header, format_)
        sample = other if _has_header(other, header) else sample
    if not sample.rows and sample.errors:
        raise DeliveryError(
            f"{header.file}:1: a quote is not closed, or text follows it. If quotes are ordinary "
            'characters in this file, give the table format: {quote: ""}.'
        )
    if not sample.rows:
        return None
    if format_.header:
        return _with_header(data, sample, header, pattern)
    width = Counter(map(len, sample.rows)).most_common(1)[0][0]
    named = width if header.positions else min(width, max(usual_width(sample.rows), len(header.columns)))
    header.top = _numbered(data, sample)
    return Structure(sample.dialect, 1 + bool(sep_line), width, named, header.by_position(named))


def _has_header(sample: _Sample, header: Header) -> bool:
    return any(header.rank(row)[0] for row in header.candidates(sample.rows))


def _line_at(data: bytes, position: int) -> int:
    return len(line_ends(data[:position] + b" ")) + 1


def _numbered(data: bytes, sample: _Sample) -> list[tuple[int, list[str]]]:
    starts = [start for start, _ in sample.spans]
    lines = np.searchsorted(line_ends(data[: starts[-1] + 1]), starts, side="right") + 1
    return list(zip(lines.tolist(), sample.rows, strict=True))


def _with_header(data: bytes, sample: _Sample, header: Header, pattern: RowPattern) -> Structure:
    is_row = [pattern.fits(data[slice(*span)].decode(errors="replace")) for span in sample.spans]
    names, line, end = header.find(_numbered(data, sample), is_row)
    rows = list(compress(sample.rows[end:], is_row[end:]))
    # Separators at the end of a line count only if most rows agree on them. In a single row they may
    # as well come from a value that lacks its quotes, and has pushed the others on.
    named, width = filled_width(names), len(names)
    declared = max(header.positions.values(), default=-1) + 1
    for usual, count in Counter(map(len, rows)).most_common(1):
        extras = sum(filled_width(row) > named for row in rows if len(row) == usual)
        if usual >= named and count > len(rows) / 2 and (extras < count / 2 or named < declared <= usual):
            width = usual
        elif usual == width and extras >= count / 2:
            named = width
    positions = header.match([*names, *[""] * width][:width], line)
    named = max(named, min(declared, width))
    header.note_unnamed([*names, *[""] * named][:named], rows, positions)
    return Structure(sample.dialect, _line_at(data, sample.spans[end - 1][1]), width, named, positions)


def _best(data: bytes, start: int, delimiters: list[str], header: Header, format_: Format) -> _Sample:
    samples = [_with_quoting(data, start, delimiter, format_) for delimiter in delimiters]

    def score(sample: _Sample) -> tuple[object, ...]:
        count, width = sample.evenness
        if not format_.header:
            fits = (
                width > max(header.positions.values()) if header.positions else width == len(header.columns)
            )
            return fits, count, width
        if not sample.rows:
            return ()
        candidates = header.candidates(sample.rows)
        names = candidates[header.locate(candidates)]
        if header.has_names:
            is_single = len(names) == 1
            return header.rank(names), len(names), is_single and sample.dialect.delimiter == NO_DELIMITER
        # One column whose values hold commas has none in its first line, and a title is followed by names.
        has_names = names is candidates[0] or not any(re.fullmatch(r"[-\d. ]+", name) for name in names)
        is_split = len(names) > 2 and sum(len(row) > 1 for row in sample.rows) > len(sample.rows) * 0.7
        is_table = has_names and (names is candidates[0] or count > len(sample.rows) / 2 or is_split)
        return (
            (count, width, False) if is_table and count else (0, 0, sample.dialect.delimiter == NO_DELIMITER)
        )

    return max(samples, key=score)


def _with_quoting(data: bytes, start: int, delimiter: str, format_: Format) -> _Sample:
    quote = '"' if format_.quote is None else format_.quote
    sample = _Sample.of(data, start, _dialect(delimiter, quote, (format_.escape or "").replace(quote, "")))
    if format_.quote is None and any(cell.startswith("'") for row in sample.rows for cell in row):
        other = _Sample.of(data, start, replace(sample.dialect, quote="'"))
        if _needs_apostrophes(data, sample, other):
            sample = other
    if format_.escape is None and sample.dialect.quote and f"\\{sample.dialect.quote}".encode() in data:
        other = _Sample.of(data, start, replace(sample.dialect, escape="\\"))
        if other.errors < sample.errors or (
            other.errors == sample.errors and other.evenness > sample.evenness
        ):
            sample = other
    return sample


def _needs_apostrophes(data: bytes, sample: _Sample, other: _Sample) -> bool:
    """Apostrophes are quotes only if they wrap the header's names, or make uneven rows even."""
    if other.errors or not other.rows:
        return False
    first = sample.rows[0]
    if all(len(cell) > 1 and cell[0] == cell[-1] == "'" for cell in first if cell):
        return True
    uneven, still_uneven = (len(one.rows) - one.evenness[0] for one in (sample, other))
    return still_uneven < uneven and b'"' not in data
