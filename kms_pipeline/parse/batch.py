"""What reading yields: good rows that are ready for COPY, and the rows that were set aside."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kms_pipeline.parse.arrays import scalar, sizes_of
from kms_pipeline.parse.limits import MAX_RECORD_SHOWN
from kms_pipeline.sql.values import storable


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

    def copy_data(self, part: int) -> pa.Buffer:
        """The rows for `COPY ... (FORMAT csv)`, with `part` as a last column."""
        rows = self.rows.append_column("_part", pa.repeat(scalar(str(part)), self.rows.num_rows))
        # Quotes cost both sides time. Arrow refuses to leave them out where a value needs them,
        # except for empty text, which would then be null.
        texts = (chunk for column in self.rows.columns[:-1] for chunk in column.chunks)
        if all(np.count_nonzero(sizes_of(one)) + one.null_count == len(one) for one in texts):
            with suppress(pa.ArrowInvalid):
                return _written(rows, "none")
        return _written(rows, "needed")


def _written(rows: pa.Table, quoting: str) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    csv.write_csv(rows, sink, csv.WriteOptions(include_header=False, batch_size=2048, quoting_style=quoting))
    return sink.getvalue()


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
