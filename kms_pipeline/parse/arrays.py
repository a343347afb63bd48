"""Moves values between Python, NumPy and Arrow.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which takes longer than reading most deliveries.
These functions go through buffers instead, and kernels are given only their results.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[Any]


def from_offsets(offsets: Numbers, data: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def from_bytes(values: Sequence[bytes]) -> pa.Array:
    return from_offsets(np.cumsum([0, *map(len, values)]), b"".join(values))


def from_texts(values: Sequence[str]) -> pa.Array:
    return from_bytes([value.encode() for value in values])


def from_matrix(matrix: Numbers) -> pa.Array:
    """One text for each row of bytes."""
    rows, width = matrix.shape
    return from_offsets(np.arange(rows + 1, dtype=np.int32) * width, matrix.tobytes())


def from_numbers(values: Numbers) -> pa.Array:
    data = np.ascontiguousarray(values, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(data), [None, pa.py_buffer(data)])


def from_mask(mask: Mask) -> pa.Array:
    bits = np.packbits(mask, bitorder="little")
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, pa.py_buffer(bits)])


@lru_cache(maxsize=1024)
def scalar(value: str | None) -> pa.Scalar:
    return (pa.nulls(1, pa.string()) if value is None else from_texts([value]))[0]


def to_numbers(array: pa.Array, dtype: type | str = np.int32) -> Numbers:
    values: Numbers = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    return values[array.offset :]


def to_mask(array: pa.Array) -> Mask:
    bits = np.unpackbits(np.frombuffer(array.buffers()[1] or b"", np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def offsets_of(texts: pa.Array) -> Numbers:
    return np.frombuffer(texts.buffers()[1], np.int32, texts.offset + len(texts) + 1)[texts.offset :]


def sizes_of(texts: pa.Array) -> Numbers:
    """The size of each text in bytes."""
    offsets = offsets_of(texts)
    return offsets[1:] - offsets[:-1]


def bytes_of(texts: pa.Array) -> Numbers:
    """All values, end to end."""
    offsets = offsets_of(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def take(texts: pa.Array, rows: Numbers) -> pa.Array:
    return pc.take(texts, from_numbers(rows))


def replace(texts: pa.Array, where: Mask, value: str | None) -> pa.Array:
    return pc.if_else(from_mask(where), scalar(value), texts) if where.any() else texts


def overwrite(texts: pa.Array, pieces: Sequence[tuple[Numbers, pa.Array]]) -> pa.Array:
    """The texts, with each piece's values at its rows. Those are in ascending order."""
    if not pieces:
        return texts
    if len(pieces) == 1 and len(pieces[0][0]) == len(texts):
        return pieces[0][1]
    order, end = np.arange(len(texts)), len(texts)
    for rows, _ in pieces:
        order[rows] = np.arange(end, end + len(rows))
        end += len(rows)
    return take(pa.concat_arrays([texts, *(values for _, values in pieces)]), order)


def trimmed(texts: pa.Array) -> pa.Array:
    # As signed bytes, all that is not ASCII is below the space.
    data, offsets = bytes_of(texts).view(np.int8), offsets_of(texts)
    if not len(data) or data.min() > ord(" "):
        return texts
    edges = offsets - offsets[0]
    if min(data.take(edges[:-1], mode="clip").min(), data.take(edges[1:] - 1, mode="clip").min()) > ord(" "):
        return texts
    return pc.utf8_trim_whitespace(texts)


def among(texts: pa.Array, values: Sequence[str]) -> Mask:
    return to_mask(pc.is_in(texts, options=pc.SetLookupOptions(from_texts(values))))


def matching(texts: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(texts, pattern))


def distinct(texts: pa.Array) -> tuple[list[str], Numbers]:
    """The distinct values, and for each row the index of its own."""
    encoded = pc.dictionary_encode(texts)
    return encoded.dictionary.to_pylist(), to_numbers(encoded.indices)


def joined(left: pa.Array, right: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(left, right, scalar(""))
