"""A batch in COPY's binary format, which costs the server half as much as text. Only the usual types have it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.spec.types import INTEGER_BITS, ColumnType
from kms_pipeline.sql.values import BINARY_HEADER, BINARY_TRAILER

_DAYS_TO_2000 = 10_957  # PostgreSQL counts from there, and Arrow from 1970.
_NULL, _NEGATIVE = b"\xff" * 4, 0x4000
_NOTHING = arrays.scalar("").cast(pa.binary())

_Piece: TypeAlias = Numbers | pa.Array
"""Some bytes of each row: big-endian numbers, or an array in which null stands for a null field."""


def binary_rows(columns: Sequence[pa.Array], types: Sequence[ColumnType]) -> pa.Array | None:
    """Each row up to its `_line`. None if a type or a literal has to go as text."""
    if not all(map(_has_binary_form, types)):
        return None
    try:
        fields = [piece for one, type_ in zip(columns, types, strict=True) for piece in _field(one, type_)]
    except pa.ArrowInvalid:  # Such as 'infinity', or an offset with seconds.
        return None
    return _joined([np.full(len(columns[0]), len(columns) + 2, ">i2"), *fields])


def placed_rows(rows: pa.Array, lines: Numbers, part: int) -> pa.Array:
    """With `_line` and `_part` as the last columns."""
    return _joined([rows, *_sized(lines.astype(">i8")), *_sized(np.full(len(rows), part, ">i4"))])


def binary_data(rows: pa.Array) -> bytes:
    """The whole input for one COPY."""
    return b"".join([BINARY_HEADER, arrays.bytes_of(rows).data, BINARY_TRAILER])


def _has_binary_form(type_: ColumnType) -> bool:
    if type_.kind == "numeric":
        return type_.size is not None and type_.size <= 18 and type_.scale <= 16
    return type_.kind not in ("time", "uuid", "jsonb")


def _field(literals: pa.Array, type_: ColumnType) -> list[_Piece]:
    if type_.is_text:
        texts = literals.fill_null(arrays.scalar("")) if literals.null_count else literals
        sizes = arrays.sizes_of(texts).astype(">i4")
        sizes[arrays.to_mask(literals.is_null())] = -1
        return [sizes, texts.view(pa.binary())]
    pieces = _sized(*_numbers(literals, type_))
    if not literals.null_count:
        return [*pieces]
    return [pc.if_else(literals.is_valid(), _packed(pieces), pa.nulls(1, pa.binary())[0])]


def _numbers(literals: pa.Array, type_: ColumnType) -> list[Numbers]:
    def read(arrow_type: pa.DataType, dtype: type | str) -> Numbers:
        return arrays.to_numbers(literals.cast(arrow_type), dtype)

    match type_.kind:
        case "boolean":
            return [arrays.to_mask(literals.cast(pa.bool_())).view(np.uint8)]
        case "double":
            return [read(pa.float64(), np.float64).astype(">f8")]
        case "date":
            return [(read(pa.date32(), np.int32) - _DAYS_TO_2000).astype(">i4")]
        case "timestamp" | "timestamptz":
            moments = read(pa.timestamp("us", "UTC" if type_.kind == "timestamptz" else None), np.int64)
            return [(moments - _DAYS_TO_2000 * 86_400_000_000).astype(">i8")]
        case "numeric":
            return list(_numeric(literals.cast(pa.decimal128(type_.size, type_.scale)), type_))
    bits = INTEGER_BITS[type_.kind]
    return [read(pa.type_for_alias(f"int{bits}"), f"int{bits}").astype(f">i{bits // 8}")]


def _numeric(decimals: pa.Array, type_: ColumnType) -> Iterator[Numbers]:
    """A header, and digits to the base 10,000. The server strips those that are zero at either end."""
    assert type_.size
    values = np.frombuffer(decimals.buffers()[1], np.int64)[2 * decimals.offset :: 2][: len(decimals)]
    before, after = -(-(type_.size - type_.scale) // 4), -(-type_.scale // 4)
    for number in (before + after, before - 1, np.where(values < 0, _NEGATIVE, 0), type_.scale):
        yield np.full(len(values), number, ">i2")
    whole, fraction = np.divmod(np.abs(values), 10**type_.scale)
    for side, count in ((whole, before), (fraction * 10 ** (4 * after - type_.scale), after)):
        for power in reversed(range(count)):
            yield (side // 10_000**power % 10_000).astype(">i2")


def _sized(*numbers: Numbers) -> list[Numbers]:
    return [np.full(len(numbers[0]), sum(one.itemsize for one in numbers), ">i4"), *numbers]


def _packed(numbers: Sequence[Numbers]) -> pa.Array:
    records = np.rec.fromarrays(numbers)
    return arrays.from_matrix(np.asarray(records).view(np.uint8).reshape(len(records), -1)).view(pa.binary())


def _joined(pieces: Sequence[_Piece]) -> pa.Array:
    """Neighbouring numbers are packed first, since each piece costs the join some time for each row."""
    runs = groupby(pieces, lambda piece: isinstance(piece, np.ndarray))
    parts = [part for is_numbers, run in runs for part in ([_packed(list(run))] if is_numbers else run)]
    return pc.binary_join_element_wise(*parts, _NOTHING, null_handling="replace", null_replacement=_NULL)
