"""Reads a delivery's archived files as the input of stage's COPY, and counts their rows."""

import csv
import io
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING

from kms_pipeline.spec.table import Table
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.values import storable
from kms_pipeline.state.metrics import Metrics
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.shortcuts import are_allowed, is_numbered
from kms_pipeline.tables.stage_deletions import PossibleDeletions

if TYPE_CHECKING:
    import pyarrow as pa

    from kms_pipeline.parse import Batch
    from kms_pipeline.parse.keys import KeyFilter
    from kms_pipeline.tables.row_hashes import RowHashes

_BATCHES_PER_RELEASE = 24
"""Freed batches leave gaps between what stays, so the process would grow with the delivery."""


@dataclass
class Staged:
    """What raw needs to know about the rows in stage."""

    read: int = 0
    rows: int = 0
    rejected: int = 0
    identical: int = 0
    erased: int = 0
    defaults: int = 0
    repeated_keys: int = 0
    unreadable_keys: int = 0
    files: list[str] = field(default_factory=list)
    absent: list[list[str]] = field(default_factory=list)
    """For each file, the optional columns that it lacks."""
    notes: list[str] = field(default_factory=list)
    is_ordered: bool = False
    """Whether the rows lie in the order of their key, or nearly so."""
    snapshot: str | None = None
    """The name under which the hashes of the rows are stored, if they are."""
    writer: str | None = None
    """With those, the transaction that wrote the rows. A row that another has changed no longer fits its hash."""

    @property
    def metrics(self) -> Metrics:
        return {
            "stage_download_count": self.read,
            "stage_insert_count": self.rows,
            "stage_duplicate_count": self.identical,
            "stage_reject_count": self.rejected,
            "stage_default_count": self.defaults,
        } | ({"stage_erased_count": self.erased} if self.erased else {})


@dataclass(frozen=True)
class Sinks:
    """Where parsing leaves all that is not for COPY."""

    staged: Staged
    buffer: RejectBuffer
    rejected_keys: IO[bytes]
    deletions: PossibleDeletions
    on_rows: "Callable[[pa.Table], None] | None"
    """Is given each batch of good rows as text literals, in the parsing thread."""
    erased: "KeyFilter | None"

    def take(self, batch: "Batch", part: int) -> None:
        staged = self.staged
        staged.read += batch.rows.num_rows + len(batch.rejects) + batch.erased
        staged.erased += batch.erased
        staged.unreadable_keys += batch.erased_without_key
        staged.rejected += len(batch.rejects)
        staged.defaults += batch.defaults
        staged.unreadable_keys += sum(reject.key is None for reject in batch.rejects)
        self.deletions.add(part, (reject for reject in batch.rejects if reject.values))
        rejects = [reject for reject in batch.rejects if not reject.values]
        self.buffer.add_rejects(
            staged.files[part - 1], ((r.line, r.column, r.reason, r.record) for r in rejects)
        )
        keys = io.StringIO()
        csv.writer(keys, quoting=csv.QUOTE_ALL).writerows(r.key for r in rejects if r.key)
        self.rejected_keys.write(keys.getvalue().encode())
        if self.on_rows and batch.rows.num_rows:
            self.on_rows(batch.rows)


def parse_delivery(
    optional: frozenset[str],
    stage: Workflow,
    day: date,
    version: InputVersion,
    archive: Archive,
    sinks: Sinks,
    check: Callable[[], None],
) -> Generator[tuple[int, "Batch"], None, None]:
    """Yields the good rows with their file's number, and counts the others. `check` raises after a timeout."""
    from kms_pipeline.parse.delivery import read_delivery

    files = read_delivery(
        version,
        partial(archive.open, check=check),
        stage.table,
        day=day,
        timezone=stage.topic.timezone,
        optional=optional,
        check=check,
    )
    staged = sinks.staged
    for number, (_, reading) in enumerate(files, start=1):
        for batch in map(sinks.erased.drop, reading) if sinks.erased else reading:
            check()
            sinks.take(batch, number)
            if batch.rows.num_rows:
                yield number, batch
        staged.absent.append(sorted(reading.absent))
        staged.notes += [note for note in map(storable, reading.notes) if note not in staged.notes]


def copy_inputs(
    batches: Iterable[tuple[int, "Batch"]], table: Table, hashes: "RowHashes | None", staged: Staged
) -> Generator[tuple[str, bytes], None, None]:
    """Yields the format and the data for each COPY. It hashes the rows on the way, and may sort them."""
    import pyarrow as pa

    from kms_pipeline.parse.arrays import to_numbers
    from kms_pipeline.tables.binary_copy import binary_data, binary_rows, placed_rows
    from kms_pipeline.tables.key_order import KeyOrder

    types = [column.type for column in table.columns.values()]
    # Of a snapshot, too few rows are written for a sort to pay.
    staged.is_ordered = is_numbered(table) and table.delivery == "delta"
    with SpooledTemporaryFile(1 << 20) as runs:
        order, number = KeyOrder(runs), 0
        for number, (part, batch) in enumerate(batches, start=1):
            if number % _BATCHES_PER_RELEASE == 0:
                pa.default_memory_pool().release_unused()
            *columns, lines = (column.combine_chunks() for column in batch.rows.columns)
            rows = binary_rows(columns, types) if are_allowed() else None
            if hashes:
                hashes.add(batch, part, batch.lines if rows is None else rows)
            if rows is None:
                staged.is_ordered = False
                yield "text", batch.copy_data(part)
                continue
            rows = placed_rows(rows, to_numbers(lines, "int64"), part)
            ready: Iterable[pa.Array] = [rows]
            if staged.is_ordered:
                keys = batch.rows[table.key[0]].combine_chunks().cast(pa.int64())
                ready = order.add(to_numbers(keys, "int64"), rows)
            yield from (("binary", binary_data(one)) for one in ready)
        yield from (("binary", binary_data(one)) for one in order.rest())
    staged.is_ordered &= order.is_whole
    if number >= _BATCHES_PER_RELEASE:
        pa.default_memory_pool().release_unused()
