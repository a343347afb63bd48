"""Finds what a snapshot changes by the hashes of the one before, so that raw looks only at those rows.

The hashes are a cache. They count only while the spec is the same and nobody else has written to the table.
"""

from dataclasses import asdict, dataclass
from tempfile import TemporaryFile
from typing import IO

from kms_pipeline.spec.relations import Relations, listed
from kms_pipeline.spec.workflows import digest
from kms_pipeline.sql.catalog import scratch_table, stored_columns
from kms_pipeline.state.snapshots import read_applied, read_bucket, write_applied
from kms_pipeline.tables.ahead import ahead
from kms_pipeline.tables.row_filter import RowFilter
from kms_pipeline.tables.shortcuts import MAX_POSITIONS
from kms_pipeline.tables.target import Target
from kms_pipeline.tables.user_objects import triggers_of

_Writers = dict[str, int]
"""How many of a table's rows each transaction has written. Any later change gives other numbers."""


@dataclass(frozen=True)
class Difference:
    is_changed: str
    """The condition that a staged row `_s` may differ from the stored one."""
    rows: str
    """A copy of those rows."""
    unchanged: int
    """The number of all others."""
    gone: str | None
    """Each stored key that is neither among those others nor among the rows is in here. None if that is unknown."""


@dataclass(frozen=True)
class _Applied:
    snapshot: str
    left_out: list[int]
    """The positions of the rows that the row filter took."""
    rows: int
    state: str


class Snapshot:
    """Create it once the row filter is done. Call `difference` before the write, and `remember` after it."""

    def __init__(self, raw: Target, row_filter: RowFilter, snapshot: str) -> None:
        self._raw, self._session, self._filter, self._snapshot = raw, raw.session, row_filter, snapshot
        taken = row_filter.counts.total()
        self._rows = row_filter.staged.rows - taken
        # A trigger may store other values than were delivered, and expects to see each row that it has altered.
        self._is_possible = taken <= MAX_POSITIONS and not triggers_of(raw.session, raw.relation)
        self._left_out: list[int] = []
        self._before: _Writers = {}
        if self._is_possible:
            self._before, self._left_out = self._writers("false")[0], row_filter.positions()

    def difference(self) -> Difference | None:
        """None if every row has to be compared by the server."""
        import numpy as np

        from kms_pipeline.tables.row_hashes import BUCKETS, compare

        session, raw = self._session, self._raw
        stored = read_applied(session, raw.workflow) if self._is_possible else None
        if not stored or (applied := _Applied(**stored)).state != self._state(self._before):
            return None
        old_left_out, left_out = np.array(applied.left_out, np.int64), np.array(self._left_out, np.int64)
        old_rows, unchanged, changed = 0, 0, []
        both = (applied.snapshot, self._snapshot)
        read = ([read_bucket(session, raw.workflow, name, bucket) for name in both] for bucket in BUCKETS)
        with TemporaryFile() as gone_keys, ahead(read) as buckets:
            for old, new in buckets:
                found = compare(old, old_left_out, new, left_out)
                old_rows, unchanged = old_rows + found.old_rows, unchanged + found.unchanged
                changed += found.changed
                gone_keys.write(found.gone)
                if len(changed) > MAX_POSITIONS:
                    return None
            if old_rows != applied.rows or unchanged + len(changed) != self._rows:
                return None
            stage, is_changed = Relations.of(raw.workflow).stage, raw.form.staged_at(changed)
            query = f"SELECT * FROM {stage} AS _s WHERE {is_changed}"
            rows = raw.gather("changed", stored_columns(session, stage), query)
            # The table also keeps a row whose line was rejected, and the hashes do not know its key.
            gone = self._gone(gone_keys, rows) if old_rows == sum(self._before.values()) else None
        return Difference(is_changed, rows, unchanged, gone)

    def _gone(self, keys: IO[bytes], changed: str) -> str:
        """Leaves out the keys that have come again with other values, so that raw looks each up only once."""
        raw = self._raw
        gone = scratch_table(raw.session, "gone", {name: raw.columns[name] for name in raw.key})
        keys.seek(0)
        raw.session.copy(f"COPY {gone} ({listed(raw.key)}) FROM STDIN", keys)
        raw.run(f"DELETE FROM {gone} AS _t WHERE {raw.among(changed)}; {raw.form.analyzing(gone)}")
        return str(gone)

    def remember(self) -> None:
        applied = None
        if self._is_possible:
            (older, written), counts = self._writers(self._raw.is_written), self._raw.counts
            self._raw.counted = sum(older.values()) + sum(written.values())
            is_only_writer = all(rows <= self._before.get(one, 0) for one, rows in older.items()) and (
                sum(older.values()) == sum(self._before.values()) - counts.update - counts.delete
            )
            if is_only_writer:
                after = {one: older.get(one, 0) + written.get(one, 0) for one in older | written}
                applied = asdict(_Applied(self._snapshot, self._left_out, self._rows, self._state(after)))
        write_applied(self._session, self._raw.workflow, self._snapshot, applied)

    def _writers(self, is_written: str) -> tuple[_Writers, _Writers]:
        """Those of the rows from earlier periods, and those of the rows from this one."""
        raw = self._raw
        found = raw.rows(
            f"""
            SELECT xmin::text, count(*), count(*) FILTER (WHERE {is_written})
            FROM {raw.relation} AS _t WHERE {raw.is_real("_t")} GROUP BY xmin
            """
        )
        older = {one: rows - written for one, rows, written in found if rows > written}
        return older, {one: written for one, _, written in found if written}

    def _state(self, writers: _Writers) -> str:
        """A column that is dropped and added again changes the rows without writing them."""
        columns = self._raw.value(
            f"SELECT array_agg((attrelid, attnum, attname, xmin)::text ORDER BY attnum) FROM pg_attribute "
            f"WHERE attrelid = (SELECT tableoid FROM {self._raw.relation} LIMIT 1)"
        )
        return digest([self._raw.workflow.fingerprint, columns, writers])
