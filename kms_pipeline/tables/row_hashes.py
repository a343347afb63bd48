"""Hashes of a delivery's keys and rows. They are kept in buckets on disk, so that memory holds one at a time."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask, Numbers
from kms_pipeline.parse.batch import Batch, copy_lines
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.types import INTEGER_BITS
from kms_pipeline.tables.batch_file import BatchFile, Extent
from kms_pipeline.tables.shortcuts import MAX_POSITIONS, PART_BITS, is_numbered

_BUCKET_BITS = 5
BUCKETS = range(1 << _BUCKET_BITS)
_HELD_ROWS = 200_000
_ODD = np.int64(0x1E3779B97F4A7C15)
_INVERSE = np.uint64(pow(int(_ODD), -1, 1 << 64)).view(np.int64)
"""The hash of a key that is one number is its product with `_ODD`. This gives the key back, so it is not stored."""
# Two literals of these types are the same value only if they are the same text.
_SPELLED_ONCE = ("text", "varchar", "date", "boolean")

_KEYS = pa.schema({"key_hash": pa.int64(), "position": pa.int64()})
_ROWS = pa.schema([*_KEYS, ("row_hash", pa.int64()), ("key", pa.string())])


class RowHashes:
    """Takes the batches of one delivery. With `whole_rows` it keeps what a comparison of snapshots needs."""

    def __init__(self, table: Table, file: IO[bytes], *, whole_rows: bool) -> None:
        self._kinds = {name: table.columns[name].type.kind for name in table.key}
        self._file, self.whole_rows = BatchFile(file, _ROWS if whole_rows else _KEYS), whole_rows
        self._is_numbered = is_numbered(table)
        self._held: list[pa.RecordBatch] = []
        self._extents: dict[int, list[Extent]] = {}
        self._is_exact = all(kind in (*INTEGER_BITS, *_SPELLED_ONCE) for kind in self._kinds.values())

    @property
    def is_useful(self) -> bool:
        return self._is_exact or self.whole_rows

    def add(self, batch: Batch, part: int, rows: pa.Array) -> None:
        """`rows` has each row's values as they go to the server."""
        keys = {name: batch.rows[name].combine_chunks() for name in self._kinds}
        key_hash = np.zeros(batch.rows.num_rows, np.int64)
        for name, values in keys.items():
            key_hash = ((key_hash ^ key_hash >> 29) + self._numbers(name, values)) * _ODD
        lines = arrays.to_numbers(batch.rows["_line"].combine_chunks(), np.int64)
        columns = [arrays.from_numbers(key_hash), arrays.from_numbers(lines + (part << PART_BITS))]
        if self.whole_rows:
            spelled = pa.nulls(len(rows), pa.string()) if self._is_numbered else _spelled(keys.values())
            columns += [arrays.from_numbers(_hashes(rows)), spelled]
        self._held.append(pa.RecordBatch.from_arrays(columns, schema=self._file.schema))
        if sum(map(len, self._held)) >= _HELD_ROWS:
            self._spill()

    def _numbers(self, name: str, values: pa.Array) -> Numbers:
        if self._kinds[name] not in INTEGER_BITS:
            return _hashes(values)
        return arrays.to_numbers(values.cast(pa.int64()), np.int64)

    def _spill(self) -> None:
        if not self._held:
            return
        rows, self._held = pa.concat_batches(self._held), []
        buckets = (_column(rows, "key_hash").view(np.uint64) >> (64 - _BUCKET_BITS)).astype(np.uint8)
        rows, start = rows.take(arrays.from_numbers(np.argsort(buckets, kind="stable"))), 0
        for bucket, size in enumerate(np.bincount(buckets).tolist()):
            if size:
                self._extents.setdefault(bucket, []).append(self._file.write(rows.slice(start, size)))
                start += size

    def _buckets(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        self._spill()
        for bucket, extents in self._extents.items():
            yield bucket, pa.concat_batches([self._file.read(extent) for extent in extents])

    def possible_repeats(self) -> list[int] | None:
        """The positions of all rows whose key comes more than once, and maybe of others. None if it cannot tell."""
        if not self._is_exact:
            return None
        found: list[int] = []
        for _, rows in self._buckets():
            hashes = _column(rows, "key_hash")
            ordered = np.sort(hashes)
            repeated = ordered[1:][ordered[1:] == ordered[:-1]]
            found += _column(rows, "position")[np.isin(hashes, repeated)].tolist()
            if len(found) > MAX_POSITIONS:
                return None
        return found

    def stored(self, without: list[int]) -> Generator[tuple[int, bytes], None, None]:
        """Each bucket as `compare` reads it, without the rows at these positions."""
        for bucket, rows in self._buckets():
            order = np.argsort(_column(rows, "key_hash"))
            order = order[~np.isin(_column(rows, "position")[order], without)] if without else order
            yield bucket, rows.take(arrays.from_numbers(order)).serialize().to_pybytes()


@dataclass(frozen=True)
class Compared:
    old_rows: int
    unchanged: int
    changed: list[int]
    """The positions of the new rows that the old ones lack."""
    gone: bytes
    """The keys of the old rows that the new ones lack, as input for COPY."""


def compare(old: bytes, old_left_out: Numbers, new: bytes, new_left_out: Numbers) -> Compared:
    """One bucket of two snapshots, each without the rows at some positions."""
    before, after = _read(old, old_left_out), _read(new, new_left_out)
    is_same: Mask = np.zeros(len(after), np.bool_)
    is_gone: Mask = np.ones(len(before), np.bool_)
    if len(before) and len(after):
        # Of two keys with the same hash, one counts as gone and as changed. The server then compares it.
        at = np.searchsorted(_column(before, "key_hash"), _column(after, "key_hash")).clip(
            max=len(before) - 1
        )
        is_same = np.logical_and(
            *(_column(before, n)[at] == _column(after, n) for n in ("key_hash", "row_hash"))
        )
        is_gone[at[is_same]] = False
    return Compared(
        len(before),
        int(np.count_nonzero(is_same)),
        _column(after, "position")[~is_same].tolist(),
        _keys_of(before.filter(arrays.from_mask(is_gone))) if is_gone.any() else b"",
    )


def _read(data: bytes, left_out: Numbers) -> pa.RecordBatch:
    if not data:
        return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in _ROWS], schema=_ROWS)
    rows = pa.ipc.read_record_batch(pa.py_buffer(data), _ROWS)
    return (
        rows.filter(arrays.from_mask(~np.isin(_column(rows, "position"), left_out)))
        if len(left_out)
        else rows
    )


def _column(rows: pa.RecordBatch, name: str) -> Numbers:
    return arrays.to_numbers(rows[name], np.int64)


def _spelled(keys: Iterable[pa.Array]) -> pa.Array:
    return pc.binary_join_element_wise(copy_lines(keys), arrays.scalar(""), arrays.scalar("\n"))


def _keys_of(rows: pa.RecordBatch) -> bytes:
    keys = rows["key"]
    if keys.null_count:
        keys = _spelled([arrays.from_numbers(_column(rows, "key_hash") * _INVERSE)])
    return arrays.bytes_of(keys).tobytes()


def _hashes(values: pa.Array) -> Numbers:
    each = map(BytesIO(arrays.bytes_of(values).data).read, arrays.sizes_of(values).tolist())
    return np.fromiter(map(xxh3_64_intdigest, each), np.uint64, len(values)).view(np.int64)
