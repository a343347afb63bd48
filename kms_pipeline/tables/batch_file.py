"""Arrow batches that wait in a file, so that memory need not grow with a delivery."""

from typing import IO, NamedTuple

import pyarrow as pa


class Extent(NamedTuple):
    start: int
    size: int


class BatchFile:
    """The batches have one schema, and can be read in any order."""

    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._file, self.schema = file, schema
        self.size = 0

    def write(self, batch: pa.RecordBatch) -> Extent:
        extent = Extent(self._file.seek(self.size), self._file.write(batch.serialize()))
        self.size += extent.size
        return extent

    def read(self, extent: Extent) -> pa.RecordBatch:
        self._file.seek(extent.start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(extent.size)), self.schema)

    def clear(self) -> None:
        """Later batches take the place of those that are there."""
        self.size = 0
