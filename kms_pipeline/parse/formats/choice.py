"""Chooses the reader for a file, and turns libraries' errors into messages."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import excerpt, printable
from kms_pipeline.parse.control import OwnControls, footer_besides
from kms_pipeline.parse.formats.block import Source
from kms_pipeline.parse.formats.delimited import Delimited
from kms_pipeline.parse.formats.fixed_width import FixedWidth
from kms_pipeline.parse.formats.json_lines import JsonLines
from kms_pipeline.parse.formats.packing import ZIP, Content
from kms_pipeline.parse.formats.records import RowPattern
from kms_pipeline.parse.formats.text import Text
from kms_pipeline.parse.header import Header
from kms_pipeline.spec.errors import DeliveryError, KmsError, TransientError
from kms_pipeline.spec.file_options import RECORDS_PATH, FileOptions

_XLS = b"\xd0\xcf\x11\xe0"
_BINARY_PGP = rb"(\x84.|\x85..|\xc1[^\xc0-\xff]|\xc1[\xc0-\xdf].)[\x03\x06]"
_BINARY_PGP += rb"|[\x8c\xc3].[\x04-\x06]|\xa3[\x01-\x03]|\x90\x0d\x03"
# How a file starts, what it is, and the program that makes it readable.
_UNREAD = [
    (
        rb"-----BEGIN PGP (SIGNED )?MESSAGE|" + _BINARY_PGP,
        "encrypted or signed with PGP",
        "gpg, --batch, --decrypt",
    ),
    (rb"age-encryption\.org/|-----BEGIN AGE", "encrypted with age", "age, --decrypt, --identity, key.txt"),
    (rb"BZh\d1AY", "packed with bzip2", "bzip2, -d"),
    (rb"\xfd7zXZ", "packed with xz", "xz, -d"),
    (rb"\x28\xb5\x2f\xfd", "packed with zstd", "zstd, -d"),
    (rb"\x1f\x8b", "packed twice", "gzip, -d"),
    (rb"7z\xbc\xaf", "packed with 7-Zip", None),
    (rb"%PDF-", "a PDF", None),
    (rb"(?i:<!doctype html|<html)", "a web page", None),
]
_OUT_OF_RESOURCES = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EIO,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.EAGAIN,
)


def open_source(text: Text, header: Header, options: FileOptions, controls: OwnControls) -> Source:
    """The readers of Parquet, workbooks and documents are slow to import, and most loads need none of them."""
    content = text.content
    if not content.start:
        header.note("the file is empty.")
    _refuse_unread(content)
    is_parquet = content.start.startswith(b"PAR1\x15") or content.inner_name.endswith(".parquet")
    is_workbook = content.start.startswith((ZIP, _XLS))
    if (is_parquet or is_workbook) and options.is_fixed_width:
        raise DeliveryError(
            f"{content.name}: this is no text, but the columns' positions are ranges of characters."
        )
    if is_parquet:
        from kms_pipeline.parse.formats.parquet import Parquet

        if options.records or controls:
            raise DeliveryError(
                f"{content.name}: Parquet has no lines for 'records', or for a 'control' without 'file'."
            )
        return Parquet(content, header)
    if is_workbook:
        from kms_pipeline.parse.formats.workbook import Workbook

        return Workbook(content, header, options.format, RowPattern(content.name, options.records), controls)
    return _text_source(text, header, options, controls)


def _refuse_unread(content: Content) -> None:
    start = content.start.removeprefix(b"\xef\xbb\xbf").lstrip()
    for magic, what, program in _UNREAD:
        if re.match(magic, start, re.DOTALL):
            remedy = (
                f"Give the table convert: [{program}]."
                if program
                else "Ask the sender for CSV, JSON, XML, Parquet or a workbook, or give the table a program "
                "that makes one of these, under 'convert'."
            )
            raise DeliveryError(f"{content.name}: this is {what}. {remedy}")


def _text_source(text: Text, header: Header, options: FileOptions, controls: OwnControls) -> Source:
    format_ = options.format
    kind = "fixed" if options.is_fixed_width else _kind_of(text, options)
    skipped = set(range(1, format_.skip_rows + 1))
    if controls:
        is_document = kind in ("json", "xml")
        head, tail = text.edges(whole_lines=not is_document)
        lines = controls.locate(head, tail)
        skipped |= set() if is_document else lines
        format_ = format_.model_copy(update={"skip_footer": footer_besides(lines, tail, format_.skip_footer)})
    text.skipped = skipped
    if kind in ("json", "xml") and not text.content.start.strip():
        raise DeliveryError(
            f"{text.name}: the file is empty; even a day with no rows needs a document. "
            "Ask the sender for it again, or pass over the day with 'kms skip'."
        )
    header.nested = options.nested
    if kind == "json":
        from kms_pipeline.parse.formats.json_document import JsonDocument

        return JsonDocument(text, header, options.records)
    if kind == "xml":
        from kms_pipeline.parse.formats.xml_document import XmlDocument

        return XmlDocument(text, header, options.records)
    if kind == "json lines":
        return JsonLines(text, header)
    pattern = RowPattern(text.name, options.records)
    if kind == "fixed":
        return FixedWidth(text, header, format_.skip_footer, pattern)
    return Delimited(text, header, format_, pattern)


def _kind_of(text: Text, options: FileOptions) -> str:
    name = text.content.inner_name
    # In UTF-16, the characters that matter here are ASCII with a NUL beside each.
    start = text.content.start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    has_path = bool(RECORDS_PATH.fullmatch(options.records or ""))
    # The header of a delimited file may be <DATE>,<OPEN>, but it closes no tag.
    is_markup = start.startswith(b"<") and (has_path or bool(re.search(rb"^<\?xml|^<!|</|/>", start)))
    if is_markup or (name.endswith(".xml") and not start):
        return "xml"
    is_lines = name.endswith((".jsonl", ".ndjson"))
    looks_like_json = re.match(rb'\{\s*"|\[\s*\{' + rb"|[\[{]" * has_path, start)
    if not (is_lines or name.endswith(".json") or (options.format.header and looks_like_json)):
        return "delimited"
    if options.records:
        return "json lines" if is_lines and not start else "json"
    if re.match(rb"\[|\{\s*[\r\n]", start):
        return "json"
    return "json" if start and not is_lines and _spans_lines(text) else "json lines"


def _spans_lines(text: Text) -> bool:
    """Whether the first line leaves a list or an object open, or is too long to be a row."""
    first = b""
    for chunk in text.content.chunks(limits.BLOCK_BYTES // 8):
        first += chunk
        if line := re.match(rb"\s*+[^\r\n]++(?=[\r\n])", first):
            return line[0].rstrip(b" \t\0").endswith((b"[", b"{", b","))
        if len(first) > limits.MAX_RECORD_BYTES:
            return True
    return False


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """The libraries that unpack and decode share no base class for the ways in which bytes can be wrong."""
    try:
        yield
    except KmsError:
        raise
    except Exception as error:
        cause = printable(
            excerpt(getattr(error, "strerror", None) or str(error) or type(error).__name__, 200)
        )
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in _OUT_OF_RESOURCES:
            raise TransientError(f"{name}: this machine could not read it: {cause}") from error
        raise DeliveryError(
            f"{name}: cannot be read: {cause.rstrip('. ')}. "
            "If it is damaged or cut off, ask the sender for it again."
        ) from error
