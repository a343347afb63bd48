"""Reads one file as a table's rows: a format gives blocks of cells, and the columns type them."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays, row_size
from kms_pipeline.parse.batch import Batch, Reject, excerpt
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.choice import open_source, refusing_damage
from kms_pipeline.parse.header import Header
from kms_pipeline.parse.values.column import ColumnReader, Outcome
from kms_pipeline.parse.values.convention import (
    ANY,
    DATE_ORDER,
    DECIMAL,
    Convention,
    Question,
    votes_of,
)
from kms_pipeline.spec.format import Format
from kms_pipeline.spec.table import Table


class Reading:
    """A file's batches, streamed once. An error of the whole file may show as late as after the last one."""

    def __init__(
        self, path: Path, name: str, table: Table, day: date, zone: ZoneInfo, optional: frozenset[str]
    ) -> None:
        self._name, self._table, self._day = name, table, day
        columns = {key: column for key, column in table.columns.items() if not column.value}
        may_lack = {key for key, c in columns.items() if c.optional or (c.start and day < c.start)}
        self._header = Header(name, columns, may_lack | optional)
        self._source = open_source(path, self._header, table.format)
        delimiter = self._source.delimiter
        self._readers = [
            ColumnReader(key, column, table.format, is_key=key in table.key, zone=zone, delimiter=delimiter)
            for key, column in columns.items()
        ]
        self._conventions = {
            question.option: Convention(question, name, given, usual, partial(self._look_ahead, question))
            for question, given, usual in (
                (DECIMAL, table.format.decimal, "." if delimiter == "," else None),
                (DATE_ORDER, table.format.date_order, None),
            )
        }

    @property
    def absent(self) -> frozenset[str]:
        """The optional columns that the file lacks. Final once all batches have been read."""
        return self._header.absent

    @property
    def notes(self) -> list[str]:
        """Remarks for the user about a file that loads. Final once all batches have been read."""
        return self._header.notes

    def __iter__(self) -> Iterator[Batch]:
        with refusing_damage(self._name):
            for block in self._source.blocks():
                if len(block.lines):
                    yield self._batch(block)
                elif block.rejects:
                    none = dict.fromkeys(self._table.columns, arrays.from_texts([]))
                    yield Batch(_table(none, block.lines), sorted(block.rejects, key=_line), 0)
            for convention in self._conventions.values():
                convention.confirm()

    def _look_ahead(self, question: Question) -> Counter[str]:
        """Reads on to the first block with values that answer the question."""
        asked = [reader for reader in self._readers if reader.spelled and reader.spelled.question is question]
        for block in self._source.blocks():
            groups = [
                group
                for reader in asked
                if reader.name in block.cells and len(block.lines)
                for group in reader.clean(block.cells[reader.name], block.native.get(reader.name)).groups
            ]
            if votes := votes_of(groups):
                return votes
        return Counter()

    def _outcomes(self, block: Block) -> dict[str, Outcome]:
        empty = arrays.from_offsets(np.zeros(len(block.lines) + 1, np.int32), b"")
        cleaned = {
            r.name: r.clean(block.cells.get(r.name, empty), block.native.get(r.name)) for r in self._readers
        }
        conventions = {
            r.name: self._conventions[r.spelled.question.option] for r in self._readers if r.spelled
        }
        for name, convention in conventions.items():
            convention.observe(name, cleaned[name].groups, block.lines)
        answers = {name: one.answer(name, cleaned[name].groups) for name, one in conventions.items()}
        return {
            r.name: r.finish(cleaned[r.name], answers.get(r.name, ANY), absent=r.name not in block.cells)
            for r in self._readers
        }

    def _batch(self, block: Block) -> Batch:
        count, outcomes = len(block.lines), self._outcomes(block)
        literals = {
            name: outcomes[name].literals
            if name in outcomes
            else pa.repeat(arrays.scalar(str(self._day)), count)
            for name in self._table.columns
        }
        errors: dict[int, tuple[str | None, str]] = {}
        for name, outcome in reversed(outcomes.items()):
            errors |= {row: (name, reason) for row, reason in outcome.reasons.items()}
        errors = row_size.oversized(self._table, literals) | errors
        good = np.ones(count, np.bool_)
        good[list(errors)] = False
        defaults = sum(
            int(np.count_nonzero(outcome.defaulted & good))
            for name, outcome in outcomes.items()
            if name in block.cells
        )
        rejects = block.rejects
        if errors:
            keys = self._keys(list(errors), literals, outcomes)
            rejects = rejects + [
                Reject(int(block.lines[row]), column, reason, excerpt(block.record(row)), key)
                for (row, (column, reason)), key in zip(errors.items(), keys, strict=True)
            ]
            rows = np.flatnonzero(good)
            literals = {name: arrays.take(values, rows) for name, values in literals.items()}
        return Batch(_table(literals, block.lines[good]), sorted(rejects, key=_line), defaults)

    def _keys(
        self, rows: list[int], literals: dict[str, pa.Array], outcomes: dict[str, Outcome]
    ) -> list[tuple[str, ...] | None]:
        key = self._table.key
        if not key:
            return [None] * len(rows)
        parts = {name: arrays.take(literals[name], np.array(rows)) for name in key}
        too_long = row_size.key_too_long(self._table, parts)
        unread = set().union(*(outcomes[name].reasons for name in key if name in outcomes))
        values = zip(*(part.to_pylist() for part in parts.values()), strict=True)
        return [
            None if row in unread or long else value
            for row, long, value in zip(rows, too_long, values, strict=True)
        ]


def _line(reject: Reject) -> int:
    return reject.line


def _table(literals: dict[str, pa.Array], lines: arrays.Numbers) -> pa.Table:
    batch = pa.RecordBatch.from_arrays([*literals.values(), arrays.from_numbers(lines)], [*literals, "_line"])
    return pa.Table.from_batches([batch])


def read(
    path: Path, name: str, table: Table, *, day: date, timezone: str, optional: frozenset[str] = frozenset()
) -> Reading:
    """`name` is the sender's name for the file, and `optional` names further columns that it may lack."""
    with refusing_damage(name):
        return Reading(path, name, table, day, ZoneInfo(timezone), optional)


def header_names(path: Path, name: str, format_: Format) -> list[str]:
    """The names in the header of a file for which there is no spec yet."""
    header = Header(name, {})
    with refusing_damage(name):
        source = open_source(path, header, format_)
        if not header.names:
            for _ in source.blocks():  # JSON Lines has its names in its rows.
                pass
    return header.names
