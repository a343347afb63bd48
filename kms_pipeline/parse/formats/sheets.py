"""The cells of a workbook's sheets.

Calamine holds a sheet whole, with a copy of a shared string for each cell that uses it, and it aborts the
process when memory runs out. So it runs in a process of its own, with limited memory.
"""

import html
import pickle
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from posixpath import join, normpath
from typing import IO, Any
from xml.etree import ElementTree

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import printable, quoted
from kms_pipeline.parse.formats.packing import ZIP, Content
from kms_pipeline.spec.errors import DeliveryError, suggestion

Rows = list[tuple[int, list[Any]]]
Errors = dict[tuple[int, int], str]

_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>')
_ERROR = re.compile(rb'(<(?:\w+:)?c\s[^>]*?\bt="e"[^>]*>).{0,9000}?<(?:\w+:)?v>([^<]*)<', re.DOTALL)
_FORMULA = re.compile(rb"(<c\s[^>]*>)<f[^>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>")
_ODS_MARKS = re.compile(
    rb'<table:table [^>]*?table:name="(?P<sheet>[^"]*)"|value-type="error"[^>]*>(?:<text:p>(?P<error>[^<]*))?'
)


def read_sheets(content: Content, wanted: str | None) -> Iterator[tuple[str, Rows]]:
    """The wanted sheet, or else the visible ones, each with its rows that are not blank."""
    with content.seekable() as file:
        is_zip = content.start.startswith(ZIP)
        package = _Package(file, content) if is_zip else None
        errors = package.inspect(wanted) if package else {}
        size = package.size if package else file.seek(0, 2)
        _check_size(content, size)
        text = min(content.room, limits.MAX_WORKBOOK_BYTES)
        limit = f"{text // limits.MB:,} MB of text, {limits.MAX_SHEET_CELLS:,} cells in a sheet, and "
        try:
            output = content.run_capped(
                "sheets",
                [wanted or "", limits.MAX_SHEET_CELLS, text],
                file,
                limits.CHILD_MEMORY + 10 * size,
                limit,
            )
        except ValueError as error:
            if is_zip:
                raise
            raise DeliveryError(
                f"{content.name}: this looks like an xls workbook, but it has a password or is damaged: {error}. "
                "Ask the sender for it again, without a password."
            ) from None
    with closing(output), output.open() as stream:
        names = pickle.load(stream)
        if wanted and wanted not in names:
            raise DeliveryError(
                f"{content.name}: no sheet '{wanted}'.{suggestion(wanted, map(printable, names))}"
            )
        while stream.tell() < output.size:
            name, rows = pickle.load(stream)
            yield name, _with_errors(rows, errors[name]) if errors.get(name) else rows


def _check_size(content: Content, size: int) -> None:
    content.check_size(size)
    if size > limits.MAX_WORKBOOK_BYTES:
        raise DeliveryError(
            f"{content.name}: the workbook unpacks to more than the limit of "
            f"{limits.MAX_WORKBOOK_BYTES // limits.MB} MB. Ask the sender for CSV."
        )


def _with_errors(rows: Rows, errors: Errors) -> Rows:
    by_line = dict(rows)
    for (row, column), text in errors.items():
        cells = by_line.setdefault(row + 1, [""] * (len(rows[0][1]) if rows else 0))
        cells += [""] * (column + 1 - len(cells))
        cells[column] = text
    return sorted(by_line.items())


class _Package:
    """The XML inside xlsx and ods, for what calamine does not tell."""

    def __init__(self, file: IO[bytes], content: Content) -> None:
        self._name, self._check = content.name, content.check
        self._archive = zipfile.ZipFile(file)
        self._is_xlsx = "xl/workbook.xml" in self._archive.namelist()
        if not self._is_xlsx and "content.xml" not in self._archive.namelist():
            raise DeliveryError(
                f"{self._name}: this is no xlsx or ods workbook. Ask the sender for one, or for CSV."
            )
        members = self._archive.infolist()
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("it is packed in a way that no spreadsheet uses")
        self.size = sum(member.file_size for member in members)
        _check_size(content, self.size)

    def inspect(self, wanted: str | None) -> dict[str, Errors]:
        """For each sheet that will be read, the cells that hold an error. Calamine reads them as empty."""
        if not self._is_xlsx:
            self._refuse_ods_errors(wanted)
            return {}
        book, links = (self._xml(path) for path in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): normpath(join("/xl", link.attrib["Target"])).lstrip("/") for link in links}
        errors = {}
        for sheet in book.iterfind(".//{*}sheet"):
            name, link = (
                sheet.attrib["name"],
                next(value for key, value in sheet.items() if key.endswith("}id")),
            )
            if name == wanted if wanted else sheet.get("state", "visible") == "visible":
                errors[name] = self._inspect(name, targets[link]) if link in targets else {}
        return errors

    def _xml(self, path: str) -> ElementTree.Element:
        if self._archive.getinfo(path).file_size > limits.MAX_RECORD_BYTES:
            raise ValueError(f"its {path} is too large")
        return ElementTree.fromstring(self._archive.read(path))

    def _pieces(self, path: str) -> Iterator[bytes]:
        """They overlap, so that each tag is whole in one of them."""
        rest = b""
        with self._archive.open(path) as stream:
            while chunk := stream.read(limits.BLOCK_BYTES):
                self._check()
                yield (data := rest + chunk)
                rest = data[-10_000:]

    def _refuse_ods_errors(self, wanted: str | None) -> None:
        sheet = ""
        for data in self._pieces("content.xml"):
            for match in _ODS_MARKS.finditer(data):
                if match["sheet"] is not None:
                    sheet = html.unescape(match["sheet"].decode(errors="replace"))
                elif sheet == (wanted or sheet):
                    shown = quoted((match["error"] or b"").decode(errors="replace"))
                    raise DeliveryError(
                        f"{self._name}: a formula in the sheet {quoted(sheet)} gives the error {shown}. "
                        "Correct it, or save the workbook as xlsx, where it costs only its row."
                    )

    def _inspect(self, name: str, path: str) -> Errors:
        """Checks a sheet's extent, which is allocated whole, and finds errors, which are read as empty."""
        errors: Errors = {}
        height = width = 0
        for data in self._pieces(path):
            if places := _CELL.findall(data):
                height = max(height, *(int(row) for _, row in places))
                width = max(width, *(_column(letters) + 1 for letters in {one for one, _ in places}))
            for tag, text in _ERROR.findall(data) if b't="e"' in data else ():
                errors |= dict.fromkeys(_places(tag), text.decode())
            for tag in _FORMULA.findall(data) if b"<f" in data else ():
                if b't="str"' not in tag and (place := _CELL.match(tag)):
                    raise DeliveryError(
                        f"{self._name}:{int(place[2])}: the formula in column {place[1].decode()} "
                        "has never been calculated. Open the workbook in a spreadsheet and save it."
                    )
        if height * width > limits.MAX_SHEET_CELLS:
            raise DeliveryError(
                f"{self._name}: the sheet {quoted(name)} spans {height:,} rows and {width:,} columns, "
                f"more than the limit of {limits.MAX_SHEET_CELLS:,} cells. "
                "Look for a stray cell, or ask for CSV."
            )
        return errors


def _places(tag: bytes) -> list[tuple[int, int]]:
    return [(int(row) - 1, _column(letters)) for letters, row in _CELL.findall(tag)]


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
