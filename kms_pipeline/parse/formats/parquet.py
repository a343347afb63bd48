"""Parquet. A row's line is its number, from 1."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from kms_pipeline.parse import arrays, limits
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.parse.header import Header
from kms_pipeline.parse.values import documents
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format

# A file from a hub holds its rejects in its metadata, which may pass Arrow's usual limit of 100 MB.
open_parquet = partial(parquet.ParquetFile, thrift_string_size_limit=2**31 - 1)


class Parquet:
    delimiter = ","

    def __init__(self, content: Content, header: Header, format_: Format) -> None:
        self._content, self._columns = content, header.columns
        with content.seekable() as file:
            source = open_parquet(file)
            names, metadata = source.schema_arrow.names, source.metadata
        self._names = {column: names[position] for column, position in header.match(names).items()}
        size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        content.check_size(size)
        rows = min(limits.BLOCK_BYTES * metadata.num_rows // (size + 1), 200_000 // (len(self._names) + 1))
        self._rows = max(1, min(rows, limits.BLOCK_ROWS))

    def blocks(self) -> Iterator[Block]:
        line = 1
        with self._content.seekable() as file:
            source = open_parquet(file, buffer_size=limits.BLOCK_BYTES // 8, pre_buffer=False)
            wanted = sorted(set(self._names.values()))
            for batch in source.iter_batches(self._rows, columns=wanted, use_threads=False):
                yield self._block(batch, line)
                line += batch.num_rows

    def _block(self, batch: pa.RecordBatch, line: int) -> Block:
        cells, native = {}, {}
        for column, name in self._names.items():
            values, type_ = batch.column(name), self._columns[column].type
            if pa.types.is_dictionary(values.type):
                values = values.dictionary_decode()
            try:
                cells[column] = pc.coalesce(_texts(values), arrays.scalar(""))
            except (pa.ArrowException, ValueError):
                raise DeliveryError(
                    f"{self._content.name}: the column '{name}' holds {values.type} values that are no "
                    "text. Ask the sender for another type, or take the column out of the spec."
                ) from None
            for row in np.flatnonzero(arrays.sizes_of(cells[column]) > limits.MAX_RECORD_BYTES):
                raise limits.too_long(self._content.name, line + int(row))
            if _is_number(values.type) if type_.is_number else pa.types.is_temporal(values.type):
                native[column] = np.ones(batch.num_rows, np.bool_)

        def record(row: int) -> str:
            return documents.dump(
                {self._names[column]: texts[row].as_py() for column, texts in cells.items()}
            )

        return Block(np.arange(line, line + batch.num_rows), cells, record, [], native)


def _is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def _texts(values: pa.Array) -> pa.Array:
    if isinstance(values.type, pa.UuidType):
        return _spelled(values, str)
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if pa.types.is_nested(values.type):
        return _spelled(values, documents.dump)
    if pa.types.is_duration(values.type):
        return _spelled(values, str)
    texts = pc.cast(values, pa.string())
    if pa.types.is_floating(values.type):
        if not pc.any(pc.match_substring(texts, "e+")).as_py():
            return texts
        # Whole numbers with gaps often arrive as doubles, which hold them exactly up to 2**53.
        return _spelled(values, lambda x: str(int(x)) if abs(x) < 2**53 and x.is_integer() else repr(x))
    if pa.types.is_decimal(values.type):
        scientific = pc.any(pc.match_substring(texts, "E")).as_py()
        return _spelled(values, lambda number: format(number, "f")) if scientific else texts
    return texts


def _spelled(values: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    items = values.to_pylist(maps_as_pydicts="strict")
    return arrays.from_texts(["" if item is None else spell(item) for item in items])
