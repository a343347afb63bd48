"""Workbooks: xlsx, xls and ods. A row's line is its number in the sheet."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.control import OwnControls, footer_besides
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.cells import columns_of, text_of
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.parse.formats.records import RowPattern
from kms_pipeline.parse.formats.sheets import Rows, read_sheets
from kms_pipeline.parse.header import Header, usual_width
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format

_EDGE_ROWS = limits.MAX_TITLE_ROWS + 20


class Workbook:
    delimiter = ""

    def __init__(
        self, content: Content, header: Header, format_: Format, pattern: RowPattern, controls: OwnControls
    ) -> None:
        self._name, self._header = content.name, header
        rows = self._choose(read_sheets(content, format_.sheet), format_)
        footer, skipped = format_.skip_footer, set[int]()
        if controls:
            head, tail = (
                [(n, _record(row)) for n, row in part] for part in (rows[:_EDGE_ROWS], rows[-_EDGE_ROWS:])
            )
            skipped = controls.locate(head, tail)
            footer = footer_besides(skipped, tail, footer)
        rows = [row for row in rows if row[0] > format_.skip_rows and row[0] not in skipped]
        top = _top(rows)
        if format_.header and rows:
            is_row = [pattern.fits("\t".join(cells)) for _, cells in top]
            names, line, end = header.find(top, is_row)
            self._positions = header.match(names, line)
            header.note_unnamed(names, [cells for _, cells in top[end:]], self._positions)
            marks = [set(filter(None, row)) for _, row in rows[max(0, end - format_.header_rows) : end]]
            rows = [
                (line, row)
                for line, row in rows[end:]
                if not (
                    any(one <= set(row) for one in marks)
                    and header.is_repeated(list(map(text_of, row)), line)
                )
            ]
        else:
            header.top = top
            width = max(usual_width([cells for _, cells in top]), len(header.columns))
            self._positions = header.by_position(max(width, max(header.positions.values(), default=0) + 1))
        rows = rows[: max(0, len(rows) - footer)]
        self._rows = [row for row in rows if pattern.fits(_record(row[1]))] if pattern else rows

    def _choose(self, sheets: Iterable[tuple[str, Rows]], format_: Format) -> Rows:
        ranks: dict[str, tuple[bool, int]] = {}
        best: Rows = []
        header = self._header
        for name, rows in sheets:
            if top := _top(
                [row for row in rows[: format_.skip_rows + _EDGE_ROWS] if row[0] > format_.skip_rows]
            ):
                candidates = header.candidates([cells for _, cells in top])
                named = format_.header and header.has_names
                ranks[name] = header.rank(candidates[header.locate(candidates)]) if named else (True, 0)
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
        return Block(lines, cells, lambda row: _record(rows[row][1]), [], native)


def _record(row: list[Any]) -> str:
    return "\t".join(map(text_of, row))


def _top(rows: Rows) -> list[tuple[int, list[str]]]:
    return [(line, list(map(text_of, row))) for line, row in rows[:_EDGE_ROWS]]
