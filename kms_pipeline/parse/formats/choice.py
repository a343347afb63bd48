"""Chooses the reader for a file, and turns libraries' errors into messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kms_pipeline.parse.batch import excerpt
from kms_pipeline.parse.formats.block import Source
from kms_pipeline.parse.formats.delimited import Delimited
from kms_pipeline.parse.formats.json_lines import JsonLines
from kms_pipeline.parse.formats.packing import GZIP, ZIP, Content
from kms_pipeline.parse.header import Header
from kms_pipeline.spec.errors import DeliveryError, KmsError
from kms_pipeline.spec.format import Format

_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password",
    b"%PDF-": "a PDF",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"7z\xbc\xaf": "packed with 7-Zip",
    GZIP: "packed twice",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
}


def open_source(path: Path, header: Header, format_: Format) -> Source:
    content = Content(path, header.file)
    start = content.start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not content.start:
        header.note("the file is empty.")
    for magic, what in _UNREAD.items():
        if start.startswith(magic):
            raise DeliveryError(
                f"{header.file}: this is {what}. Ask the sender for CSV, JSON Lines, Parquet or xlsx, "
                "plain or packed once with gzip or zip."
            )
    # These two readers are slow to import.
    if content.start.startswith(b"PAR1\x15") or content.inner_name.endswith(".parquet"):
        from kms_pipeline.parse.formats.parquet import Parquet

        return Parquet(content, header, format_)
    if content.start.startswith(ZIP):
        from kms_pipeline.parse.formats.workbook import Workbook

        return Workbook(content, header, format_)
    if content.inner_name.endswith((".jsonl", ".ndjson", ".json")) or (
        format_.header and start.startswith((b'{"', b'{ "'))
    ):
        return JsonLines(content, header, format_)
    return Delimited(content, header, format_)


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """The libraries that unpack and decode share no base class for the ways in which bytes can be wrong."""
    try:
        yield
    except KmsError:
        raise
    except Exception as error:
        cause = excerpt(getattr(error, "strerror", None) or str(error) or type(error).__name__, 200)
        raise DeliveryError(
            f"{name}: cannot be read: {cause.rstrip('. ')}. "
            "If it is damaged or cut off, ask the sender for it again."
        ) from error
