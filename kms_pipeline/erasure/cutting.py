"""Writes a file again without some of its rows, in its own format and packing."""

import gzip
import io
import json
import re
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from kms_pipeline.erasure import cutting_text
from kms_pipeline.erasure.cutting_sheets import write_workbook
from kms_pipeline.parse import arrays
from kms_pipeline.parse.formats.block import Source
from kms_pipeline.parse.formats.delimited import Delimited
from kms_pipeline.parse.formats.json_document import JsonDocument
from kms_pipeline.parse.formats.packing import GZIP, Content
from kms_pipeline.parse.formats.parquet import Parquet, open_parquet
from kms_pipeline.parse.formats.sheets import read_sheets
from kms_pipeline.parse.formats.workbook import Workbook
from kms_pipeline.parse.formats.xml_document import XmlDocument
from kms_pipeline.parse.pulled import FACTS
from kms_pipeline.sources.archived import ArchivedFile
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.table import Table
from kms_pipeline.usercode.commands import with_day

Writer = Callable[[IO[bytes]], None]


def content_of(file: ArchivedFile, path: Path) -> Content:
    table = file.stage.table
    if file.part.is_pulled:
        return Content(path, file.part.name, table.model_copy(update={"convert": ()}), None, lambda: None)
    member = table.format.member and with_day([table.format.member], file.day)[0]
    return Content(path, file.part.name, table, member, lambda: None)


def attempts(
    file: ArchivedFile, path: Path, source: Source | None, limits: Mapping[int, int], target: Path
) -> Iterator[None]:
    """Writes `target` once for each way in which the rows may stand in the file. The caller checks the result.

    `limits` has the line of each row to take out, with that of the next row. A hub's file has no `source`.
    """
    with closing(content_of(file, path)) as content:
        for write in _writers(file.stage.table, content, source, limits):
            with _packed_like(path, content, target) as stream:
                write(stream)
            yield


def _writers(
    table: Table, content: Content, source: Source | None, limits: Mapping[int, int]
) -> list[Writer]:
    if source is None or isinstance(source, Parquet):
        return [partial(_write_parquet, content, set(limits), source is None)]
    if not isinstance(source, Workbook):
        return [partial(_write_text, table, content, source, limits)]
    wanted = dict(read_sheets(content, table.format.sheet))
    try:
        sheets = dict(read_sheets(content, None)) | wanted if table.format.sheet else wanted
    except DeliveryError:  # Another sheet cannot be read, so it cannot be kept either.
        sheets = wanted
    return [
        partial(write_workbook, sheets=sheets | {name: [row for row in rows if row[0] not in limits]})
        for name, rows in wanted.items()
    ]


@contextmanager
def _packed_like(path: Path, content: Content, target: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        is_gzip = file.read(2) == GZIP
    if not content.is_packed and not (
        zipfile.is_zipfile(path) and content.inner_name != content.name.lower()
    ):
        with target.open("wb") as stream:
            yield stream
    elif is_gzip:
        with target.open("wb") as packed, gzip.GzipFile("", "wb", 6, packed, mtime=0) as packer:
            yield cast(IO[bytes], packer)
    else:
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
            own = next(one for one in old.infolist() if one.filename.lower() == content.inner_name)
            for member in (one for one in old.infolist() if one is not own and not one.is_dir()):
                with old.open(member) as source, new.open(member.filename, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(source, copy)
            with new.open(own.filename, "w", force_zip64=True) as stream:
                yield stream


def _write_text(
    table: Table, content: Content, source: Source, limits: Mapping[int, int], target: IO[bytes]
) -> None:
    format_, records = table.format, table.records or ""
    codec = cutting_text.codec_of(content.start, format_.encoding)
    with content.open() as stream:
        lines: Iterable[str] = io.TextIOWrapper(stream, codec, newline="")
        if isinstance(source, JsonDocument):
            text = "".join(lines)
            pieces = cutting_text.without_spans(text, cutting_text.JsonSpans(text, records, limits).spans)
        elif isinstance(source, XmlDocument):
            pieces = cutting_text.xml_without("".join(lines), codec, records, limits)
        else:
            ends = "\r\n"
            if "\n".encode(codec) == b"%":  # EBCDIC ends a line with NEL.
                ends, lines = (
                    "\r\n\x85",
                    (one for line in lines for one in re.findall("[^\x85]*\x85|[^\x85]+", line)),
                )
            quote = ('"' if format_.quote is None else format_.quote) * isinstance(source, Delimited)
            pieces = cutting_text.blank_lines(lines, limits, quote, format_.escape or "", ends)
        target.writelines(piece.encode(codec) for piece in pieces)


def _write_parquet(content: Content, lines: set[int], is_pulled: bool, target: IO[bytes]) -> None:
    """In a file from a hub, a row's line is its `_hub_id`, and the metadata holds the rejected records."""
    with content.seekable() as file:
        source = open_parquet(file, coerce_int96_timestamp_unit="us")
        schema, first = source.schema_arrow, 1
        if is_pulled:
            facts = json.loads(source.metadata.metadata[FACTS.encode()])
            facts["rejects"] = [one for one in facts["rejects"] if int(one["values"]["_hub_id"]) not in lines]
            schema = schema.with_metadata({FACTS: json.dumps(facts)})
        has_int96 = any(source.schema.column(i).physical_type == "INT96" for i in range(len(source.schema)))
        with parquet.ParquetWriter(
            pa.PythonFile(_Unclosed(target), "w"), schema, use_deprecated_int96_timestamps=has_int96
        ) as writer:
            for batch in source.iter_batches():
                numbers = np.arange(first, first := first + batch.num_rows)
                if is_pulled:
                    numbers = arrays.to_numbers(batch["_hub_id"].cast(pa.int64()), np.int64)
                writer.write_batch(batch.filter(arrays.from_mask(~np.isin(numbers, list(lines)))))


class _Unclosed:
    """Arrow closes its sink and asks for its position, and a member of a zip allows neither."""

    closed = False

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0

    def write(self, data: bytes) -> None:
        self._position += self._stream.write(data)

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        pass

    flush = close
