"""Puts a delivery's rows in the order of their key before they are staged, so that no write has to sort them.

It is a merge sort through a temporary file, which keeps the memory the same for any number of rows.
"""

import shutil
from collections.abc import Iterator
from tempfile import gettempdir
from typing import IO

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.tables.batch_file import BatchFile, Extent

_SCHEMA = pa.schema({"key": pa.int64(), "row": pa.binary()})
_RUN_BYTES = 4 << 20
_BLOCKS_PER_RUN = 128
_MAX_SPILLED = 2 << 30
"""The merge holds a block of each run, so this also limits its memory."""


class KeyOrder:
    """Takes rows with their keys, and gives them back in batches. Rows that come in order pass at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.is_whole = True
        """Whether all that it has given back is in one ascending order."""
        self._file, self._last = BatchFile(file, _SCHEMA), np.iinfo(np.int64).min
        self._held: list[pa.RecordBatch] = []
        self._blocks: list[tuple[int, Extent]] = []
        """Each piece of a sorted run in the file, with its first key."""

    def add(self, keys: Numbers, rows: pa.Array) -> Iterator[pa.Array]:
        batch = pa.RecordBatch.from_arrays([arrays.from_numbers(keys), rows], schema=_SCHEMA)
        if not self._held and not self._blocks and keys[0] >= self._last and (keys[1:] >= keys[:-1]).all():
            yield self._given(batch)
            return
        self._held.append(batch)
        if sum(one.nbytes for one in self._held) < _RUN_BYTES:
            return
        # It leaves most of the disk to others, the server among them.
        if self._file.size + _RUN_BYTES > min(_MAX_SPILLED, shutil.disk_usage(gettempdir()).free // 4):
            yield from self.rest()
        else:
            self._spill()

    def rest(self) -> Iterator[pa.Array]:
        if self._blocks:
            yield from self._merged()
        if self._held:
            yield self._given(self._sorted())

    def _merged(self) -> Iterator[pa.Array]:
        """Reads the blocks by their first keys. No row below the next block's first key can come any more."""
        if self._held:
            self._spill()
        wanted = _RUN_BYTES // 2
        for first, extent in sorted(self._blocks):
            if wanted <= 0:
                rows = self._sorted()
                ready = int(np.searchsorted(_keys(rows), first, side="right"))
                self._held = [rows.slice(ready)]
                wanted = max(_RUN_BYTES, self._held[0].nbytes) // 2  # So that no row is sorted many times.
                yield self._given(rows.slice(0, ready))
            self._held.append(self._file.read(extent))
            wanted -= extent.size
        self._blocks = []
        self._file.clear()

    def _sorted(self) -> pa.RecordBatch:
        rows, self._held = pa.concat_batches(self._held), []
        return rows.take(arrays.from_numbers(np.argsort(_keys(rows))))

    def _spill(self) -> None:
        run = self._sorted()
        keys, size = _keys(run), -(-len(run) // _BLOCKS_PER_RUN)
        for start in range(0, len(run), size):
            self._blocks.append((int(keys[start]), self._file.write(run.slice(start, size))))

    def _given(self, rows: pa.RecordBatch) -> pa.Array:
        keys = _keys(rows)
        self.is_whole, self._last = self.is_whole and bool(keys[0] >= self._last), keys[-1]
        return rows["row"]


def _keys(rows: pa.RecordBatch) -> Numbers:
    return arrays.to_numbers(rows["key"], np.int64)
