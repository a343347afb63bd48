"""Writes a workbook's values as a new xlsx. An edit in place would leave shared strings, comments and caches.

openpyxl writes numbers with 16 digits, which would change values in the rows that stay.
"""

import re
import zipfile
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from typing import IO, Any
from xml.sax.saxutils import escape, quoteattr

from kms_pipeline.parse.formats.sheets import Rows

_EPOCH = datetime(1899, 12, 30)
_DAY = timedelta(days=1)
# The number formats that spreadsheets have built in. A cell's style is its place in this list, after the plain one.
_FORMATS = {datetime: 22, date: 14, time: 21, timedelta: 46}
_ROOT = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_ROOT}/spreadsheetml/2006/main"'
_LINK = f"{_ROOT}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"


def write_workbook(target: IO[bytes], sheets: Mapping[str, Rows]) -> None:
    paths = [f"worksheets/sheet{number}.xml" for number in range(1, len(sheets) + 1)]
    parts = {"workbook.xml": "sheet.main", "styles.xml": "styles"} | dict.fromkeys(paths, "worksheet")
    types = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{_TYPE}.{kind}+xml"/>' for path, kind in parts.items()
    )
    listed = "".join(
        f'<sheet name={quoteattr(name)} sheetId="{number}" r:id="r{number}"/>'
        for number, name in enumerate(sheets, 1)
    )
    styles = "".join(f'<xf numFmtId="{number}"/>' for number in (0, *_FORMATS.values()))
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{_ROOT}/package/2006/content-types"><Default Extension="rels" '
            f'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{types}</Types>',
        )
        book.writestr("_rels/.rels", _links({"xl/workbook.xml": "officeDocument"}))
        book.writestr(
            "xl/_rels/workbook.xml.rels", _links(dict.fromkeys(paths, "worksheet") | {"styles.xml": "styles"})
        )
        book.writestr(
            "xl/workbook.xml", f'<workbook {_MAIN} xmlns:r="{_LINK}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr(
            "xl/styles.xml",
            f"<styleSheet {_MAIN}><fonts><font/></fonts><fills><fill><patternFill/></fill></fills>"
            f"<borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs><cellXfs>{styles}</cellXfs>"
            '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
        )
        for path, rows in zip(paths, sheets.values(), strict=True):
            with book.open(f"xl/{path}", "w") as sheet:
                sheet.writelines(piece.encode() for piece in _sheet(rows))


def _links(targets: Mapping[str, str]) -> str:
    links = "".join(
        f'<Relationship Id="r{number}" Type="{_LINK}/{kind}" Target="{target}"/>'
        for number, (target, kind) in enumerate(targets.items(), 1)
    )
    return f'<Relationships xmlns="{_ROOT}/package/2006/relationships">{links}</Relationships>'


def _sheet(rows: Rows) -> Iterator[str]:
    yield f"<worksheet {_MAIN}><sheetData>"
    for line, row in rows:
        cells = (
            f'<c r="{_letters(index)}{line}"{_cell(value)}</c>'
            for index, value in enumerate(row)
            if value != ""
        )
        yield f'<row r="{line}">{"".join(cells)}</row>'
    yield "</sheetData></worksheet>"


def _letters(index: int) -> str:
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _cell(value: Any) -> str:
    match value:
        case str():
            text = re.sub("[\0-\x08\x0b-\x1f]", lambda found: f"&#{ord(found[0])};", escape(value))
            return f' t="inlineStr"><is><t xml:space="preserve">{text}</t></is>'
        case bool():
            return f' t="b"><v>{int(value)}</v>'
        case datetime():
            span = value - _EPOCH
        case date():
            span = value - _EPOCH.date()
        case time():
            span = datetime.combine(_EPOCH, value) - _EPOCH
        case timedelta():
            span = value
        case _:
            return f"><v>{value!r}</v>"
    # Spreadsheets count a 29 February 1900, so the days before it are one lower.
    days = span / _DAY - (isinstance(value, date) and span.days < 61)
    return f' s="{list(_FORMATS).index(type(value)) + 1}"><v>{days!r}</v>'
