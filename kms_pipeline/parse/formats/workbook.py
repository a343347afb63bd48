"""xlsx workbooks. A row's line is its number in the sheet."""

import re
import zipfile
from collections.abc import Iterator
from posixpath import join, normpath
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.cells import columns_of, text_of
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.parse.header import Header, usual_width
from kms_pipeline.spec.errors import DeliveryError, suggestion
from kms_pipeline.spec.format import Format

Rows = list[tuple[int, list[Any]]]

_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>')
_ERROR = re.compile(rb'(<(?:\w+:)?c\s[^>]*?\bt="e"[^>]*>).{0,9000}?<(?:\w+:)?v>([^<]*)<', re.DOTALL)
_FORMULA = re.compile(rb"(<c\s[^>]*>)<f[^>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>")


class Workbook:
    delimiter = ""

    def __init__(self, content: Content, header: Header, format_: Format) -> None:
        self._name, self._header = content.name, header
        with content.seekable() as file:
            rows = self._choose(_Sheets(file, content), format_)
        top = _top(rows)
        if format_.header:
            index = header.locate(top)
            self._positions = header.match(top[index], rows[index][0])
            header.skip_titles(top[:index], top[index], rows[index][0])
            first = rows[index][1]
            marks = set(filter(None, first))
            rows = [
                (line, row)
                for line, row in rows[index + 1 :]
                if not (marks <= set(row) and header.is_repeated(list(map(text_of, row)), line))
            ]
        else:
            self._positions = header.by_position(max(usual_width(top), len(header.columns)))
        self._rows = rows[: max(0, len(rows) - format_.skip_footer)]

    def _choose(self, sheets: "_Sheets", format_: Format) -> Rows:
        if format_.sheet and format_.sheet not in sheets.names:
            hint = suggestion(format_.sheet, sheets.names)
            raise DeliveryError(f"{self._name}: no sheet '{format_.sheet}'.{hint}")
        ranks: dict[str, tuple[bool, int]] = {}
        best: Rows = []
        for name in [format_.sheet] if format_.sheet else sheets.visible:
            if rows := sheets.rows(name):
                top = _top(rows)
                named = format_.header and self._header.columns
                ranks[name] = self._header.rank(top[self._header.locate(top)]) if named else (True, 0)
                best = rows if ranks[name] == max(ranks.values()) else best
        if not ranks:
            raise DeliveryError(
                f"{self._name}: the workbook is empty; even a day with no rows needs the header."
            )
        if len(fitting := [name for name, (is_whole, _) in ranks.items() if is_whole]) > 1:
            raise DeliveryError(
                f"{self._name}: the sheets {' and '.join(map(quoted, fitting[:5]))} could each be the table. "
                f"Name one: format: {{sheet: {quoted(fitting[0])}}}."
            )
        return best

    def blocks(self) -> Iterator[Block]:
        for start in range(0, len(self._rows), limits.BLOCK_ROWS):
            yield self._block(self._rows[start : start + limits.BLOCK_ROWS])

    def _block(self, rows: Rows) -> Block:
        values = {
            name: [row[position] if position < len(row) else "" for _, row in rows]
            for name, position in self._positions.items()
        }
        cells, native = columns_of(values, self._header.columns)
        lines = np.array([line for line, _ in rows])
        return Block(lines, cells, lambda row: "\t".join(map(text_of, rows[row][1])), [], native)


def _top(rows: Rows) -> list[list[str]]:
    return [list(map(text_of, row)) for _, row in rows[: limits.MAX_TITLE_ROWS + 20]]


class _Sheets:
    def __init__(self, file: IO[bytes], content: Content) -> None:
        self._name = content.name
        self._archive = zipfile.ZipFile(file)
        if "xl/workbook.xml" not in self._archive.namelist():
            raise DeliveryError(f"{self._name}: this is no xlsx workbook. Ask the sender for xlsx or CSV.")
        size = sum(member.file_size for member in self._archive.infolist())
        content.check_size(size)
        if size > limits.MAX_WORKBOOK_BYTES:
            raise DeliveryError(
                f"{self._name}: the workbook unpacks to more than the limit of "
                f"{limits.MAX_WORKBOOK_BYTES // limits.MB} MB. Ask the sender for CSV."
            )
        file.seek(0)
        self._book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.names = [sheet.name for sheet in sheets]
        self.visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]

    def rows(self, name: str) -> Rows:
        """Those that are not blank, with their numbers."""
        errors = self._inspect(name)
        grid: list[list[Any]] = self._book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        for (row, column), text in errors.items():
            if row < len(grid) and column < len(grid[row]):
                grid[row][column] = text
        return [(n, row) for n, row in enumerate(grid, 1) if any(str(cell).strip() for cell in row)]

    def _inspect(self, name: str) -> dict[tuple[int, int], str]:
        """Checks a sheet's extent, which is allocated whole, and finds errors, which are read as empty."""
        errors: dict[tuple[int, int], str] = {}
        height = width = 0
        rest = b""
        with self._archive.open(self._path_of(name)) as stream:
            while chunk := stream.read(limits.BLOCK_BYTES):
                data = rest + chunk
                rest = data[-10_000:]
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

    def _path_of(self, name: str) -> str:
        book, links = (
            ElementTree.fromstring(self._archive.read(path))
            for path in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
        )
        sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
        return normpath(join("/xl", target)).lstrip("/")


def _places(tag: bytes) -> list[tuple[int, int]]:
    return [(int(row) - 1, _column(letters)) for letters, row in _CELL.findall(tag)]


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
