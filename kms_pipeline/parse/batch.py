"""What reading yields: good rows that are ready for COPY, and the rows that were rejected."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse.arrays import bytes_of, scalar
from kms_pipeline.parse.limits import MAX_RECORD_SHOWN
from kms_pipeline.sql.values import storable

_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


@dataclass(frozen=True)
class Reject:
    line: int
    column: str | None
    reason: str
    record: str
    """As delivered, bounded in length, with NUL escaped."""
    key: tuple[str, ...] | None
    """The row's key as PostgreSQL literals, if it can be read with certainty."""
    values: dict[str, str | None] | None = None
    """The row's literals, with None for the bad ones, if it has all that a deletion needs."""
    literals: Callable[[], dict[str, str | None]] | None = field(default=None, compare=False, repr=False)
    """Gives the same for any row that could be split into cells."""


@dataclass(frozen=True)
class Batch:
    rows: pa.Table
    """Every declared column in the spec's order, as checked PostgreSQL literals, then `_line`."""
    rejects: list[Reject]
    defaults: int
    """How many defaults the good rows use, apart from those of absent columns."""
    erased: int = 0
    """How many more rows were delivered, which have an erased key."""
    erased_without_key: int = 0

    @cached_property
    def lines(self) -> pa.Array:
        """Each row's values as COPY reads them, without `_line`."""
        return copy_lines(self.rows.columns[:-1])

    def copy_data(self, part: int) -> bytes:
        """The rows in COPY's text format, which the server reads quicker than CSV, with `part` as a last column."""
        if not self.rows.num_rows:
            return b""
        last = copy_lines(self.rows.columns[-1:])
        body = [self.lines] * (self.rows.num_columns > 1)
        return bytes_of(pc.binary_join_element_wise(*body, last, scalar(f"{part}\n"), scalar("\t"))).tobytes()


def copy_lines(columns: Iterable[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """One text for each row in COPY's text format, without its line end."""
    texts = (one.combine_chunks() if isinstance(one, pa.ChunkedArray) else one for one in columns)
    escaped = (_escaped(one.cast(pa.string())) for one in texts)
    return pc.binary_join_element_wise(
        *escaped, scalar("\t"), null_handling="replace", null_replacement=r"\N"
    )


def _escaped(texts: pa.Array) -> pa.Array:
    data = bytes_of(texts)
    if len(data) and (data.min() <= ord("\r") or (data == ord("\\")).any()):
        for character, escape in _ESCAPES.items():
            texts = pc.replace_substring(texts, character, escape)
    return texts


def excerpt(text: str, length: int = MAX_RECORD_SHOWN) -> str:
    """Delivered text for the warehouse's logs."""
    return storable(_shortened(text, length))


def quoted(value: str) -> str:
    """Delivered text for a message: short, on one line, and harmless to a terminal."""
    cut = _shortened(value, 60)
    return f"'{cut}'" if cut.isprintable() else repr(cut)


def printable(text: str) -> str:
    """The text with an escape in place of each character that a terminal would act on or hide."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "..."
