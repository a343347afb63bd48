"""Parquet. A row's line is its number, from 1."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from kms_pipeline.parse import arrays, capped, limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.cells import columns_of, text_of
from kms_pipeline.parse.formats.members import MISSING, MemberPath, follow, member_named
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.parse.header import Header, loose
from kms_pipeline.parse.values import documents
from kms_pipeline.parse.values.shapes import ZERO, assemble
from kms_pipeline.spec.errors import DeliveryError

# A file from a hub holds its rejects in its metadata, which may pass Arrow's usual limit of 100 MB.
open_parquet = partial(
    parquet.ParquetFile, thrift_string_size_limit=2**31 - 1, page_checksum_verification=True
)

Steps = tuple[str, ...]

_SAFE_BYTES = 500 * limits.MB
_NESTED_VALUE_BYTES = 100  # They become Python objects.


class Parquet:
    delimiter = ","

    def __init__(self, content: Content, header: Header) -> None:
        self._content, self._columns = content, header.columns
        with content.seekable() as file:
            source = open_parquet(file)
            schema, metadata = source.schema_arrow, source.metadata
            self._paths, self._inside = _paths(header, schema)
            self._wanted = sorted({path[0] for path in self._paths.values()})
            leaves = {
                index: tuple(path)
                for index, path in enumerate(source.reader.column_paths)
                if path[0] in self._wanted
            }
            int96 = {
                path
                for index, path in leaves.items()
                if metadata.schema.column(index).physical_type == "INT96"
            }
            self._int96 = {column for column, path in self._paths.items() if path in int96}
            size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
            content.check_size(size)
            row_size = size // (metadata.num_rows + 1)
            if _largest_possible(metadata, leaves) > _SAFE_BYTES:
                row_size = self._measure(file)
        rows = min(limits.BLOCK_BYTES // (row_size + 1), 200_000 // (len(self._paths) + 1))
        self._rows = max(1, min(rows, limits.BLOCK_ROWS))

    def _measure(self, file: IO[bytes]) -> int:
        """Refuses a file that is too large once decoded. Returns the size of a row where they are largest."""
        content = self._content
        arguments = [content.decoded_room, limits.MAX_RECORD_BYTES, *self._wanted]
        limit = f"{content.decoded_room // limits.MB:,} MB of values, and "
        output = content.run_capped("parquet_size", arguments, file, limits.CHILD_MEMORY, limit)
        with closing(output), output.open() as stream:
            largest, too_long = map(int, stream.read().split())
        if too_long:
            raise limits.too_long(content.name, too_long)
        return largest // capped.MEASURED_ROWS

    def blocks(self) -> Iterator[Block]:
        line = 1
        with self._content.seekable() as file:
            # INT96 is read twice: microseconds reach the year 9999, and nanoseconds have the last three digits.
            units = {"us": self._wanted, "ns": sorted({self._paths[column][0] for column in self._int96})}
            readers = [
                open_parquet(
                    file,
                    buffer_size=limits.BLOCK_BYTES // 8,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit=unit,
                ).iter_batches(self._rows, columns=columns, use_threads=False)
                for unit, columns in units.items()
                if unit == "us" or columns
            ]
            for batches in zip(*readers, strict=True):
                self._content.check()
                yield self._block(batches[0], batches[-1], line)
                line += batches[0].num_rows

    def _block(self, batch: pa.RecordBatch, in_nanoseconds: pa.RecordBatch, line: int) -> Block:
        cells, native, errors = {}, {}, {}
        names = {column: ".".join(path) for column, path in self._paths.items()}
        for column, name in names.items():
            values, type_ = _at(batch, self._paths[column]), self._columns[column].type
            if pa.types.is_dictionary(values.type):
                values = values.dictionary_decode()
            try:
                texts = _texts(values)
                if column in self._int96:
                    finer = _at(in_nanoseconds, self._paths[column])
                    texts = arrays.joined(texts, _int96_ending(values, finer, type_.kind == "timestamptz"))
                cells[column] = pc.coalesce(texts, arrays.scalar(""))
            except (pa.ArrowException, ValueError):
                raise DeliveryError(
                    f"{self._content.name}: the column '{name}' holds {values.type} values that are no "
                    "text. Ask the sender for another type, or take the column out of the spec."
                ) from None
            for row in np.flatnonzero(arrays.sizes_of(cells[column]) > limits.MAX_RECORD_BYTES):
                raise limits.too_long(self._content.name, line + int(row))
            if _is_number(values.type) if type_.is_number else pa.types.is_temporal(values.type):
                native[column] = np.ones(batch.num_rows, np.bool_)

        delivered = dict(cells)
        for column, steps in self._inside.items():
            found, errors[column] = _inside(cells[column], steps, self._columns[column].type.kind == "jsonb")
            inner, own = columns_of({column: found}, self._columns)
            cells, native = cells | inner, native | own

        def record(row: int) -> str:
            return documents.dump({names[column]: texts[row].as_py() for column, texts in delivered.items()})

        return Block(np.arange(line, line + batch.num_rows), cells, record, [], native, errors)


def _paths(header: Header, schema: pa.Schema) -> tuple[dict[str, Steps], dict[str, Steps]]:
    """For each column that the file has, the names that lead to it through structs, and then on through JSON text."""
    paths, inside, spellings = {}, {}, {}
    for name, column in header.columns.items():
        found = (_resolved(one, schema) for one in column.from_ if not set(column.from_) & set(schema.names))
        if both := next(filter(None, found), None):
            paths[name], inside[name] = both
        elif column.position and column.position.first <= len(schema):
            paths[name] = (schema.names[column.position.first - 1],)
        elif not column.position:
            heads = (path.steps[0] for one in column.from_ if (path := MemberPath.of(one)) and path.steps)
            is_nested = any(member_named(head, schema.names) for head in heads)
            spellings[name] = column.from_ if is_nested else column.spellings(name)
    paths |= {name: (schema.names[at],) for name, at in header.pair(schema.names, spellings).items()}
    header.conclude(schema.names, paths, {path[0] for path in paths.values()})
    return paths, {name: steps for name, steps in inside.items() if steps}


def _resolved(spelling: str, schema: pa.Schema) -> tuple[Steps, Steps] | None:
    path = MemberPath.of(spelling)
    if not path or path.up or not path.steps:
        return None
    type_, names = pa.struct(list(schema)), list[str]()
    for step in path.steps:
        if not pa.types.is_struct(type_):
            is_flat_name = loose(spelling) in map(loose, schema.names)
            return (
                None
                if is_flat_name or (pa.types.is_primitive(type_) and not pa.types.is_null(type_))
                else (tuple(names), path.steps[len(names) :])
            )
        if not (name := member_named(step, [field.name for field in type_])):
            return None
        names.append(name)
        type_ = type_.field(name).type
    return tuple(names), ()


def _inside(texts: pa.Array, steps: Steps, is_jsonb: bool) -> tuple[list[Any], dict[int, str]]:
    """The values at a path within JSON text, as `query` and `fetch` archive it, and the rows where that fails."""
    values, errors = [], {}
    for row, text in enumerate(texts.to_pylist()):
        try:
            value = follow(documents.load(text) if text else None, steps)
            value = None if value is MISSING else value
            value = (
                documents.dump(value)
                if isinstance(value, dict | list) or (is_jsonb and value is not None)
                else value
            )
            if not documents.is_unicode(text_of(value)):
                raise ValueError("it holds half a surrogate pair")
        except ValueError as error:
            value, errors[row] = None, f"'{'.'.join(steps)}' cannot be read from {quoted(text)}: {error}"
        values.append(value)
    return values, errors


def _at(batch: pa.RecordBatch, path: tuple[str, ...]) -> pa.Array:
    values = batch.column(path[0])
    for name in path[1:]:
        values = values.flatten()[values.type.get_field_index(name)]
    return values


def _largest_possible(metadata: Any, leaves: Mapping[int, tuple[str, ...]]) -> int:
    """A bound on the decoded size. With a dictionary or shared prefixes, each text may be as long as all are."""
    total = 0
    for index in leaves:
        column = metadata.schema.column(index)
        for group in range(metadata.num_row_groups):
            chunk = metadata.row_group(group).column(index)
            repeats = column.physical_type == "BYTE_ARRAY" and re.search(
                "DICT|DELTA_BYTE", str(chunk.encodings)
            )
            size = chunk.total_uncompressed_size if repeats else max(column.length, 8)
            total += chunk.num_values * (size + _NESTED_VALUE_BYTES * bool(column.max_repetition_level))
    return total


def _int96_ending(coarse: pa.Array, fine: pa.Array, with_zone: bool) -> pa.Array:
    """The nanoseconds, and the zone: Spark, Hive and Impala mean UTC. Both counts overflow in the same way."""
    nanoseconds = (arrays.to_numbers(fine, np.int64) - arrays.to_numbers(coarse, np.int64) * 1000) % 1000
    digits = [nanoseconds // power % 10 + ZERO for power in (100, 10, 1)]
    return assemble([*digits, *b"Z" * with_zone], len(coarse))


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
