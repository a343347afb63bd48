"""Fixed-width text, in which each column is a range of characters."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays, limits
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.dialect import Dialect
from kms_pipeline.parse.formats.records import Records, RowPattern, split, without_footer
from kms_pipeline.parse.formats.text import CR, LF, Text
from kms_pipeline.parse.header import Header

_LINES = Dialect(" ", quote="")
_ISO_WIDTHS = {"date": 10, "time": 8, "timestamp": 19}


class FixedWidth:
    delimiter = ","

    def __init__(self, text: Text, header: Header, skip_footer: int, pattern: RowPattern) -> None:
        self._text, self._header, self._footer, self._pattern = text, header, skip_footer, pattern
        self._ranges = {
            name: (column.position.first - 1, column.position.last)
            for name, column in header.columns.items()
            if column.position and column.position.last
        }

    def blocks(self) -> Iterator[Block]:
        records = split(self._text.name, self._text.chunks(limits.BLOCK_BYTES), _LINES, 1)
        rows = without_footer(map(_without_blanks, records), self._footer)
        return map(self._block, filter(len, self._pattern.select(rows, self._header)))

    def _block(self, records: Records) -> Block:
        lines = records.delivered
        data, sizes = arrays.bytes_of(lines), arrays.sizes_of(lines)
        if data.max() < 128 and sizes.min() == sizes.max():
            matrix, lengths = data.reshape(len(lines), -1), sizes
            cells = {name: arrays.from_matrix(matrix[:, slice(*span)]) for name, span in self._ranges.items()}
        else:
            cells, lengths = self._slices(data, sizes)
        ends = np.cumsum(sizes)
        lengths = lengths - 1 - ((data[ends - 1] == LF) & (data[ends - 2] == CR))
        return Block(records.lines, cells, records.text, errors=self._cut_off(cells, lengths))

    def _slices(self, data: Numbers, sizes: Numbers) -> tuple[dict[str, pa.Array], Numbers]:
        """The cells and each line's length in characters. Arrow's own slicing walks each line anew for each column."""
        continuations = np.flatnonzero(data.view(np.int8) < -64)
        following = continuations - np.arange(
            len(continuations)
        )  # For each, the index of the next character.
        bounds = np.concatenate(([0], np.cumsum(sizes)))
        bounds -= np.searchsorted(continuations, bounds)
        cells, every_other = {}, np.arange(0, 2 * len(sizes), 2)
        for name, span in self._ranges.items():
            edges = np.minimum(bounds[:-1, None] + span, bounds[1:, None]).ravel()
            offsets = edges + np.searchsorted(following, edges, side="right")
            cells[name] = arrays.take(arrays.from_offsets(offsets, data), every_other)
        return cells, np.diff(bounds)

    def _cut_off(self, cells: dict[str, pa.Array], lengths: Numbers) -> dict[str, dict[int, str]]:
        """A short line counts as padded with spaces, unless it ends within a value that may have lost digits."""
        errors = {}
        shortest = lengths.min()
        for name, (start, end) in self._ranges.items():
            type_ = self._header.columns[name].type
            if shortest < end and (type_.is_number or end - start <= _ISO_WIDTHS.get(type_.kind, 0)):
                cut = (lengths < end) & ~arrays.matching(cells[name], r"^\s*$|[ \x1a][\r\n]*$")
                errors[name] = {
                    row: f"may be cut off: the line ends after {lengths[row]} characters, within {start + 1}-{end}"
                    for row in np.flatnonzero(cut).tolist()
                }
        return errors


def _without_blanks(records: Records) -> Records:
    offsets = arrays.offsets_of(records.delivered)
    first = arrays.bytes_of(records.delivered)[offsets[:-1] - offsets[0]]
    blank = (first <= ord(" ")) | (first > 127)
    if blank.any():
        blank[blank] = arrays.matching(
            arrays.take(records.delivered, np.flatnonzero(blank)), _LINES.blank_record
        )
    return records.only(~blank)
