"""CSV and its relatives."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from kms_pipeline.parse import arrays, limits
from kms_pipeline.parse.arrays import Mask
from kms_pipeline.parse.batch import Reject, excerpt
from kms_pipeline.parse.formats import structure
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.dialect import Dialect
from kms_pipeline.parse.formats.records import Records, RowPattern, split, without_footer
from kms_pipeline.parse.formats.text import Text, line_ends, undecodable
from kms_pipeline.parse.header import Header
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format

_SAMPLE_BYTES = 64_000
_BAD_QUOTE = (
    "a quote is not closed, or text follows it. "
    "If the file has its own way of quoting, see the format options 'quote' and 'escape'"
)


class Delimited:
    def __init__(self, text: Text, header: Header, format_: Format, pattern: RowPattern) -> None:
        self._text, self._header, self._format, self._pattern = text, header, format_, pattern
        first_lines = self._first_lines()
        found = structure.detect(first_lines, header, format_, pattern)
        if not found and (format_.header or len(first_lines) >= _SAMPLE_BYTES):
            raise DeliveryError(
                f"{text.name}: the file is empty; even a day with no rows needs the header. "
                "Ask the sender for it again, or pass over the day with 'kms skip'."
            )
        self._structure = found or structure.Structure(Dialect(","), 1, 1, 1, {})
        dialect = self._structure.dialect
        self.delimiter = dialect.delimiter.replace(structure.NO_DELIMITER, ",")
        self._blank = dialect.blank_record

    def _sample_chunks(self) -> Generator[bytes, None, None]:
        """With `records` and no header, only the table's own lines show its structure."""
        if self._format.header or not self._pattern:
            yield from self._text.chunks(_SAMPLE_BYTES)
            return
        lines = split(self._text.name, self._text.chunks(limits.BLOCK_BYTES), Dialect(",", quote=""), 1)
        for records in self._pattern.select(lines, self._header):
            yield arrays.bytes_of(records.delivered).tobytes()

    def _first_lines(self) -> bytes:
        data, lines = bytearray(), 0
        try:
            with closing(self._sample_chunks()) as chunks:
                for chunk in chunks:
                    data += chunk
                    lines += len(line_ends(chunk))
                    if len(data) > limits.MAX_RECORD_BYTES or (
                        len(data) >= _SAMPLE_BYTES and lines > 200 + self._format.skip_rows
                    ):
                        break
                else:
                    data += b"\n"
        except UnicodeDecodeError as error:
            raise undecodable(self._text.name, lines + 1, error) from None
        if b"\0" in data[:2] or data.count(b"\0", 0, 200) > 20:
            raise DeliveryError(
                f"{self._text.name}: this is no text, or it is UTF-16 without a byte-order mark. "
                "For that, give the table format: {encoding: utf-16-le}."
            )
        ends = line_ends(bytes(data))
        if not len(ends) or ends[0] > limits.MAX_RECORD_BYTES:
            raise limits.too_long(self._text.name, 1)
        return bytes(data[: ends[-1]])

    def blocks(self) -> Iterator[Block]:
        chunks = self._text.chunks(limits.BLOCK_BYTES)
        records = split(self._text.name, chunks, self._structure.dialect, self._structure.first_line)
        if self._format.skip_footer:
            filled = (one.only(~arrays.matching(one.delivered, self._blank)) for one in records)
            records = without_footer(filled, self._format.skip_footer)
        return map(self._block, self._pattern.select(records, self._header))

    def _block(self, records: Records) -> Block:
        self._check_swallowed(records)
        reasons = dict.fromkeys(np.flatnonzero(records.malformed).tolist(), _BAD_QUOTE)
        rejects = self._rejects(records, reasons)
        records = records.only(~records.malformed)
        fields, widths = self._fields(records)
        ragged = np.zeros(len(records), np.bool_)
        ragged[list(widths)] = True
        rejects += self._rejects(records, {row: self._ragged(width) for row, width in widths.items()})
        # Copying the records would cost more than keeping each row's index.
        rows = np.flatnonzero(~ragged)
        if not len(rows):
            return Block(rows, {}, records.text, rejects)
        keep = ~self._not_rows(records, rows, fields)
        for position in range(self._structure.named, self._structure.width):
            filled = keep & (arrays.sizes_of(arrays.trimmed(fields[position])) > 0)
            reason = f"has a value in field {position + 1}, past the last column"
            reason += f". To load it, declare a column with 'position: {position + 1}'"
            rejects += self._rejects(records, dict.fromkeys(rows[filled].tolist(), reason))
            keep &= ~filled
        cells = {name: fields[position] for name, position in self._structure.positions.items()}
        if not keep.all():
            rows, cells = (
                rows[keep],
                {n: values.filter(arrays.from_mask(keep)) for n, values in cells.items()},
            )
        return Block(records.lines[rows], cells, lambda row: records.text(rows[row]), rejects)

    def _fields(self, records: Records) -> tuple[dict[int, pa.Array], dict[int, int]]:
        """The fields that matter of the rows with the right width, and the widths of the other records."""
        widths: dict[int, int] = {}
        if not len(records):
            return {}, widths

        def set_aside(row: csv.InvalidRow) -> str:
            widths[row.number - 1] = row.actual_columns
            return "skip"

        shape, dialect = self._structure, self._structure.dialect
        wanted = sorted({0, *shape.positions.values(), *range(shape.named, shape.width)})
        data = arrays.bytes_of(records.regular)
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(shape.width)))
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or (dialect.escape and '"') or False,
                newlines_in_values=bool(records.heights.max() > 1),
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types={str(position): pa.string() for position in wanted},
                include_columns=list(map(str, wanted)),
            ),
        )
        if table.num_rows + len(widths) != len(records):
            raise DeliveryError(
                f"{self._text.name}:{records.lines[0]}: the records from here on cannot be told apart. "
                "Check the format options 'delimiter', 'quote' and 'escape'."
            )
        columns = (one.chunk(0) if one.num_chunks == 1 else one.combine_chunks() for one in table.columns)
        return dict(zip(wanted, columns, strict=True)), widths

    def _ragged(self, width: int) -> str:
        return f"has {width} field{'s' * (width != 1)}, but {self._structure.width} are expected"

    def _rejects(self, records: Records, reasons: dict[int, str]) -> list[Reject]:
        if not reasons:
            return []
        rows = np.array(list(reasons))
        texts = arrays.take(records.delivered, rows)
        blank = arrays.matching(texts, self._blank) & ~records.malformed[rows]
        found = zip(records.lines[rows].tolist(), reasons.values(), texts.to_pylist(), blank, strict=True)
        return [
            Reject(line, None, reason, excerpt(text.rstrip("\r\n")), None)
            for line, reason, text, is_blank in found
            if not is_blank
        ]

    def _not_rows(self, records: Records, rows: arrays.Numbers, fields: dict[int, pa.Array]) -> Mask:
        """Marks blank rows, and headers that stand among the rows because files were joined."""
        first = arrays.trimmed(fields[0])
        dropped = arrays.sizes_of(first) <= 1
        if dropped.any():
            dropped[dropped] = arrays.matching(arrays.take(records.delivered, rows[dropped]), self._blank)
        if self._structure.named > 1 and (names := self._header.first_cells):
            for index in np.flatnonzero(arrays.among(first, [*names, *(f"\ufeff{name}" for name in names)])):
                text = records.regular[int(rows[index])].as_py().encode()
                cells, _ = self._structure.dialect.split(text, 0, self._structure.width) or ([], 0)
                line = records.lines[rows[index]]
                if self._header.is_repeated([cell.decode() for cell in cells], line):
                    dropped[index] = True
        return dropped

    def _check_swallowed(self, records: Records) -> None:
        """Two stray quotes make one field of all the rows between them, and the result is valid CSV."""
        delimiter, width = self._structure.dialect.delimiter, self._structure.width
        if self._format.quote is not None or width < 2 or not (records.heights > 1).any():
            return
        tall = records.only(records.heights > 1)
        counts = arrays.to_numbers(pc.count_substring(tall.delivered, delimiter))
        for row in np.flatnonzero(counts >= 0.9 * tall.heights * (width - 1)).tolist():
            lines = [line for line in re.split("[\r\n]+", tall.text(row)) if line.strip()]
            full = [line.split(delimiter) for line in lines if line.count(delimiter) == width - 1]
            numbered = any(
                all(re.fullmatch(r'"?[-\d.:]+"?', one) for one in ones) for ones in zip(*full, strict=True)
            )
            if len(full) >= 0.9 * len(lines) and (numbered or (len(full) > 2 and width > 2)):
                raise DeliveryError(
                    f"{self._text.name}:{tall.lines[row]}: a quote opens here and takes in the next "
                    f"{tall.heights[row] - 1} line(s), which look like rows. "
                    'If quotes are ordinary characters, give the table format: {quote: ""}; '
                    "if that is one value, format: {quote: '\"'}."
                )
