"""Reads one file as a table's rows: a format gives blocks of cells, and the columns type them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import date
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays, row_size
from kms_pipeline.parse.batch import Batch, Reject, excerpt
from kms_pipeline.parse.control import OwnControls, Totals
from kms_pipeline.parse.formats.block import Block, Source
from kms_pipeline.parse.formats.choice import open_source, refusing_damage
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.parse.formats.text import Text
from kms_pipeline.parse.header import Header
from kms_pipeline.parse.values.column import REQUIRED, ColumnReader, Outcome
from kms_pipeline.parse.values.convention import (
    ANY,
    DATE_ORDER,
    DECIMAL,
    Convention,
    Question,
    votes_of,
)
from kms_pipeline.spec.calendar import first_day
from kms_pipeline.spec.file_options import CHECKSUMS
from kms_pipeline.spec.table import Table
from kms_pipeline.usercode.commands import with_day


class Reading:
    """A file's batches, streamed once. An error of the whole file may show as late as after the last one."""

    def __init__(
        self,
        path: Path,
        name: str,
        table: Table,
        day: date,
        zone: ZoneInfo,
        optional: frozenset[str],
        check: Callable[[], None],
    ) -> None:
        self._name, self._table, self._day = name, table, day
        columns = {key: column for key, column in table.columns.items() if not column.value}
        may_lack = {key for key, c in columns.items() if c.optional or (c.start and day < c.start)}
        self._header = Header(name, columns, table.format, may_lack | optional)
        member = table.format.member and with_day([table.format.member], day)[0]
        self._text = Text(Content(path, name, table, member, check), table.format.encoding)
        self._controls = OwnControls(name, table.control)
        self._source = open_source(self._text, self._header, table, self._controls)
        self.totals = Totals()
        """Final once all batches have been read."""
        self._summed = {
            figure for control in table.control for figure in control.figures
        } & columns.keys() - {"rows", *CHECKSUMS}
        self._for_deletion = _needed_for_deletion(table)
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

    @property
    def assumption(self) -> str | None:
        """Says which encoding was assumed, if the file does not show it."""
        return self._text.assumption

    @property
    def source(self) -> Source:
        """The reader of the file's format."""
        return self._source

    def waive_controls(self) -> None:
        """The file's own totals are then not compared."""
        self._controls.statements.clear()

    def __iter__(self) -> Iterator[Batch]:
        with refusing_damage(self._name), closing(self._text.content):
            for block in self._source.blocks():
                self.totals.rows += len(block.lines) + len(block.rejects)
                self.totals.rejected += len(block.rejects)
                if len(block.lines):
                    yield self._batch(block)
                elif block.rejects:
                    none = dict.fromkeys(self._table.columns, arrays.from_texts([]))
                    yield Batch(_table(none, block.lines), sorted(block.rejects, key=_line), 0)
            for convention in self._conventions.values():
                convention.confirm()
            for statement in self._controls.statements:
                statement.check_totals(self._name, self.totals, self._table)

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
        outcomes = {
            r.name: r.finish(cleaned[r.name], answers.get(r.name, ANY), absent=r.name not in block.cells)
            for r in self._readers
        }
        return outcomes | {
            name: outcomes[name].with_errors(found) for name, found in block.errors.items() if found
        }

    def _batch(self, block: Block) -> Batch:
        count, outcomes = len(block.lines), self._outcomes(block)
        literals = {
            name: outcomes[name].literals
            if name in outcomes
            else pa.repeat(arrays.scalar(str(first_day(self._day))), count)
            for name in self._table.columns
        }
        errors: dict[int, tuple[str | None, str]] = {}
        for name, outcome in reversed(outcomes.items()):
            errors |= {row: (name, reason) for row, reason in outcome.reasons.items()}
        oversized = row_size.oversized(self._table, literals)
        errors = oversized | errors
        self.totals.rejected += len(errors)
        for name in self._summed:
            self.totals.add_values(name, arrays.replace(literals[name], outcomes[name].defaulted, None))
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
            readable = [row for row, key in zip(errors, keys, strict=True) if key and row not in oversized]
            values = self._possible_deletions(readable, literals, outcomes)
            rejects = rejects + [
                Reject(
                    *(
                        int(block.lines[row]),
                        column,
                        reason,
                        excerpt(block.record(row)),
                        key,
                        values.get(row),
                    ),
                    literals=partial(_row, literals, row),
                )
                for (row, (column, reason)), key in zip(errors.items(), keys, strict=True)
            ]
            rows = np.flatnonzero(good)
            literals = {name: arrays.take(values, rows) for name, values in literals.items()}
        return Batch(_table(literals, block.lines[good]), sorted(rejects, key=_line), defaults)

    def _possible_deletions(
        self, rows: list[int], literals: dict[str, pa.Array], outcomes: dict[str, Outcome]
    ) -> dict[int, dict[str, str | None]]:
        """The values of those bad rows that need no more than they have, should they meet `delete_when`."""
        if not self._table.delete_when:
            return {}
        needed = [outcomes[name].reasons for name in self._for_deletion if name in outcomes]
        rows = [row for row in rows if all(reasons.get(row, REQUIRED) == REQUIRED for reasons in needed)]
        columns = (arrays.take(values, np.array(rows, np.int64)).to_pylist() for values in literals.values())
        return {
            row: dict(zip(literals, values, strict=True)) for row, *values in zip(rows, *columns, strict=True)
        }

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


def _needed_for_deletion(table: Table) -> set[str]:
    """The columns that decide whether and when a row deletes. A bad value in one must not pass for an empty one."""
    if not table.delete_when:
        return set()
    deciding = table.model_dump_json(include={"delete_when", "duplicates", "sequence", "history"})
    words = set(re.findall(r"\w+", re.sub(r"\\.", " ", deciding).lower()))
    return {name for name in table.columns if set(re.findall(r"\w+", name.lower())) <= words}


def _row(literals: dict[str, pa.Array], row: int) -> dict[str, str | None]:
    return {name: values[row].as_py() for name, values in literals.items()}


def _line(reject: Reject) -> int:
    return reject.line


def _table(literals: dict[str, pa.Array], lines: arrays.Numbers) -> pa.Table:
    batch = pa.RecordBatch.from_arrays([*literals.values(), arrays.from_numbers(lines)], [*literals, "_line"])
    return pa.Table.from_batches([batch])


def read(
    path: Path,
    name: str,
    table: Table,
    *,
    day: date,
    timezone: str,
    optional: frozenset[str] = frozenset(),
    check: Callable[[], None] = lambda: None,
) -> Reading:
    """`name` is the sender's name for the file, and `optional` names further columns that it may lack.

    `check` is called now and then, and raises if the work should stop.
    """
    with refusing_damage(name):
        return Reading(path, name, table, day, ZoneInfo(timezone), optional, check)
