"""Reads an archived file from which rows were erased, so that the other rows come out as they did before."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.parse.batch import Batch
from kms_pipeline.parse.control import Totals
from kms_pipeline.parse.pulled import PulledReading
from kms_pipeline.parse.reading import Reading, read
from kms_pipeline.spec.table import Table
from kms_pipeline.state.rewrites import Rewrite
from kms_pipeline.state.versions import Part


def delivered_lines(rewrite: Rewrite, lines: Numbers) -> Numbers:
    """The numbers that these lines of the rewritten file had in the delivered one."""
    starts, shifts = np.array([[0, 0], *rewrite.shifts], np.int64).T
    restored: Numbers = lines + shifts[np.searchsorted(starts, lines, side="right") - 1]
    return restored


class RewrittenReading:
    """Has the interface of `parse.Reading`. Its totals include the erased rows, so `control` still holds."""

    def __init__(
        self,
        path: Path,
        part: Part,
        table: Table,
        rewrite: Rewrite,
        *,
        day: date,
        timezone: str,
        optional: frozenset[str] = frozenset(),
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._rewrite = rewrite
        self._notes: list[str] = []
        self.totals = Totals(rewrite.rows, 0, {name: Decimal(text) for name, text in rewrite.sums.items()})
        self.inner: AnyReading | None = None
        detected = {name: value for name, value in rewrite.format.items() if not getattr(table.format, name)}
        table = table.model_copy(update={"format": table.format.model_copy(update=detected)})
        optional |= frozenset(rewrite.columns)
        if not rewrite.is_empty:
            self.inner = read_part(
                path, part, table, None, day=day, timezone=timezone, optional=optional, check=check
            )
        if isinstance(self.inner, Reading):
            self.inner.totals = self.totals

    @property
    def absent(self) -> frozenset[str]:
        return self.inner.absent - set(self._rewrite.columns) if self.inner else frozenset()

    @property
    def notes(self) -> list[str]:
        return self.inner.notes if self.inner else self._notes

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.inner or ():
            yield self._renumbered(batch) if self._rewrite.shifts else batch
        yield Batch(
            pa.table({}), [], self._rewrite.defaults, self._rewrite.rows, self._rewrite.unreadable_keys
        )

    def _renumbered(self, batch: Batch) -> Batch:
        rows = batch.rows
        if rows.num_rows:
            lines = delivered_lines(self._rewrite, lines_of(rows))
            rows = rows.drop_columns("_line").append_column("_line", arrays.from_numbers(lines))
        lines = delivered_lines(self._rewrite, np.array([one.line for one in batch.rejects], np.int64))
        rejects = [replace(one, line=line) for one, line in zip(batch.rejects, lines.tolist(), strict=True)]
        return replace(batch, rows=rows, rejects=rejects)


AnyReading = Reading | PulledReading | RewrittenReading


def read_part(
    path: Path,
    part: Part,
    table: Table,
    rewrite: Rewrite | None,
    *,
    day: date,
    timezone: str,
    optional: frozenset[str] = frozenset(),
    check: Callable[[], None] = lambda: None,
) -> AnyReading:
    """Reads an archived file, be it a sender's, a hub's, or one of these after an erasure."""
    if rewrite:
        return RewrittenReading(
            path, part, table, rewrite, day=day, timezone=timezone, optional=optional, check=check
        )
    reader = PulledReading if part.is_pulled else read
    return reader(path, part.name, table, day=day, timezone=timezone, optional=optional, check=check)


def lines_of(rows: pa.Table) -> Numbers:
    return (
        arrays.to_numbers(rows["_line"].combine_chunks(), np.int64)
        if rows.num_rows
        else np.zeros(0, np.int64)
    )
