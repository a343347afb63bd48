"""By how many rows a correction has changed each period."""

from collections.abc import Mapping
from datetime import date
from functools import partial

from kms_pipeline.spec.relations import Relation, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import Columns, scratch_table
from kms_pipeline.sql.layouts import Tracked, main_table, period_column, period_type, versions_table
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step
from kms_pipeline.tables.pending_undo import PendingUndo
from kms_pipeline.tables.target import Target


class Comparison:
    """Create it before the undo, and call `changed_rows` after the replay.

    Of a table whose undo is put off, it compares only the versions that are undone with those that are written.
    """

    def __init__(
        self, session: Session, first_days: Mapping[Workflow, date], pending: Mapping[Workflow, PendingUndo]
    ) -> None:
        self._pending = pending
        tables = (Target(session, w, first, "", table=_compared(w)) for w, first in first_days.items())
        self._session, self._tables = session, [table for table in tables if table.columns]
        self._type = next((period_type(workflow.topic) for workflow in first_days), "date")
        columns = {"workflow": "integer", "day": self._type, "key": "bigint", "value": "bigint"}
        is_shared = not all(table.form.is_portable for table in self._tables)
        shared = scratch_table(session, "written", columns) if is_shared else None
        self._before = [
            _own_scratch(table, columns) if table.form.is_portable else shared for table in self._tables
        ]
        for number, table in enumerate(self._tables):
            if table.workflow in pending:
                pending[table.workflow].noting = partial(self._noting, number)
            else:
                table.run(self._noting(number, table, table.relation, table.images))

    def _noting(self, number: int, table: Target, rows: Relation | str, images: Relation | str) -> str:
        return f"INSERT INTO {self._before[number]} SELECT {number}, * FROM {_written(table, rows, images)}"

    def changed_rows(self) -> dict[Step, int]:
        changed = {
            (table.workflow, table.workflow.topic.calendar.period(day)): rows
            for number, table in enumerate(self._tables)
            for day, rows in self._compare(number, table)
        }
        return dict(sorted(changed.items(), key=lambda item: item[0][1]))

    def _compare(self, number: int, table: Target) -> list[tuple[date, int]]:
        """Compares a sum for each period first, so that only the periods that differ are compared key by key."""
        shard = ", _shard" * bool(table.form.shard_column)
        is_new = "_loaded_at = now()" if table.workflow in self._pending else "true"
        both = f"""(
            SELECT day, key, value{shard}, -1 AS sign FROM {self._before[number]} WHERE workflow = {number}
            UNION ALL SELECT *, 1 FROM {_written(table, table.relation, table.images, is_new)}
        ) AS _both"""
        # Hashed again, since two rows that swap a value would leave a plain sum as it was.
        differing = table.rows(
            f"SELECT day FROM {both} GROUP BY day HAVING sum(sign * (hashint8extended(value, key) >> 1)) <> 0"
        )
        if not differing:
            return []
        return self._session.rows(
            f"""
            SELECT day, sum(rows)::bigint
            FROM (SELECT day, greatest(sum(net) FILTER (WHERE net > 0), -sum(net) FILTER (WHERE net < 0)) AS rows
                  FROM (SELECT day, key{shard}, sum(sign) AS net FROM {both} WHERE day = ANY(:days::{self._type}[])
                        GROUP BY day, key{shard}, value HAVING sum(sign) <> 0) AS versions
                  GROUP BY day, key{shard * bool(table.key)}) AS keys
            GROUP BY day
            """,
            **table.parameters,
            days=[day for (day,) in differing],
        )


def _own_scratch(table: Target, columns: Columns) -> Relation:
    """The hashes stay on the shards of their rows."""
    shard = table.form.shard_column
    return table.form.scratch(
        "written", columns | ({"_shard": table.columns[shard]} if shard else {}), by="_shard"
    )


def _compared(workflow: Workflow) -> Tracked:
    """A back-dated version changes only the history, and each row of raw is a version too."""
    is_dated = workflow.traits.loads_delivery and workflow.table.dated_by
    return versions_table(workflow) if is_dated else main_table(workflow)


def _written(table: Target, rows: Relation | str, images: Relation | str, only: str = "true") -> str:
    """Each row version and deletion that the periods from `:period` on have written: its period, and two hashes."""
    key = _hash(table.workflow, listed(table.key)) if table.key else "0::bigint"
    value = _hash(table.workflow, listed(name for name in table.columns if not name.startswith("_")))
    period = period_column(table.workflow.topic)
    shard = f", {quote(table.form.shard_column)}" if table.form.shard_column else ""
    since = f"{period} >= :period AND {table.is_real('_t')} AND {only}"
    written = [f"SELECT {period}, {key}, {value}{shard} FROM {rows} AS _t WHERE {since}"]
    if table.key:
        images = f"{images} AS _t WHERE _changed_on >= :period"
        written += [
            f"SELECT {period}, {key}, {value}{shard} FROM {images} AND {since}",
            f"SELECT _changed_on, {key}, ~{key}{shard} FROM {images} AND _deleted",
        ]
    return f"({' UNION ALL '.join(written)}) AS _written"


def _hash(workflow: Workflow, columns: str) -> str:
    """Every type that raw can have is hashable as it is. A query may return others."""
    if workflow.traits.loads_delivery:
        return f"hash_record_extended(ROW({columns}), 0)"
    return f"hashtextextended(ROW({columns})::text, 0)"
