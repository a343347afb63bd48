"""What reading yields: good rows that are ready for COPY, and the rows that were set aside."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.deliveries.parse.arrays import bytes_of, joined, replace, scalar, sizes_of, to_mask
from kms_pipeline.deliveries.parse.limits import MAX_RECORD_SHOWN


@dataclass(frozen=True)
class Reject:
    line: int
    column: str | None
    reason: str
    record: str
    """As delivered, bounded in length, with NUL escaped."""
    key: tuple[str, ...] | None
    """The row's key as PostgreSQL literals, if it can be read with certainty."""


@dataclass(frozen=True)
class Batch:
    rows: pa.Table
    """Every declared column in the spec's order, as checked PostgreSQL literals, then `_line`."""
    rejects: list[Reject]
    defaults: int
    """How many defaults the good rows use, apart from those of absent columns."""

    def copy_data(self, part: int) -> pa.Buffer:
        """The rows for `COPY ... (FORMAT csv)`, with `part` as a last column."""
        if not self.rows.num_rows:
            return pa.py_buffer(b"")
        *values, lines = (column.chunk(0) for column in self.rows.columns)
        fields = [*map(_field, values), pc.cast(lines, pa.string()), scalar(f"{part}\n")]
        records = pc.binary_join_element_wise(*fields, scalar(","), null_handling="replace")
        return pa.py_buffer(bytes_of(records))


def _field(values: pa.Array) -> pa.Array:
    """Quotes cost both sides time, so a column gets them only if one of its values needs them."""
    data = bytes_of(values).tobytes()
    if b'"' in data:
        return joined('"', pc.replace_substring(values, '"', '""'), '"')
    if b"," in data or b"\n" in data or b"\r" in data:
        return joined('"', values, '"')
    empty = sizes_of(values) == 0
    return replace(values, empty & to_mask(pc.is_valid(values)), '""') if empty.any() else values


def storable(text: str, length: int = MAX_RECORD_SHOWN) -> str:
    """Delivered text as PostgreSQL can hold it."""
    cut = text if len(text) <= length else text[:length] + "..."
    return cut.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def quoted(value: str) -> str:
    """Delivered text for a message: short, on one line, and harmless to a terminal."""
    cut = value if len(value) <= 60 else value[:60] + "..."
    return f"'{cut}'" if cut.isprintable() else repr(cut)
