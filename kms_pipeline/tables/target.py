"""A table as the target of one period's rows. Each change keeps its before-image.

An insert needs no image, because a row says which period has written it.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kms_pipeline.spec.relations import Relation, joined, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import Columns, stored_columns
from kms_pipeline.sql.layouts import IS_REAL, Tracked, load_columns, main_table, period_column
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.metrics import Metrics, logged_rows
from kms_pipeline.tables.form import Counts, Values, form_of
from kms_pipeline.tables.user_objects import suppressed, triggers_of

if TYPE_CHECKING:
    from kms_pipeline.tables.pending_undo import PendingUndo

_LOAD_VALUES = {"_data_date": ":day", "_period_start": ":period", "_run_id": ":run_id", "_loaded_at": "now()"}


class Target:
    def __init__(
        self,
        session: Session,
        workflow: Workflow,
        day: date,
        run_id: str,
        *,
        undone: bool = False,
        pending: "PendingUndo | None" = None,
        table: Tracked | None = None,
    ) -> None:
        """`table` defaults to the workflow's own.

        `undone` says that this transaction has undone later periods, or has put that off as `pending`.
        """
        table = table or main_table(workflow)
        self.session, self.workflow, self.day, self.run_id = session, workflow, day, run_id
        self.relation, self.images, self.key, self.undone = table.relation, table.images, table.key, undone
        self.columns = stored_columns(session, self.relation)
        self.has_embryos = "_embryo" in self.columns
        self.counts, self.form = Counts(), form_of(session, workflow)
        self._pending = pending
        self.counted: int | None = None
        """The number of delivered rows in the table, if they were counted after the last write."""
        self.parameters = {**workflow.topic.calendar.parameters(day), "run_id": run_id}
        self.load_values = {name: _LOAD_VALUES[name] for name in load_columns(workflow.topic)}
        self.is_written = f"{period_column(workflow.topic)} = :period"
        """The condition that this period has written a row."""
        self._load_columns, self._load_values = listed(self.load_values), ", ".join(self.load_values.values())

    @property
    def pending(self) -> "PendingUndo | None":
        """It is set as long as the table still holds later periods."""
        return self._pending if self._pending and self._pending.is_pending else None

    def beside(self, table: Tracked) -> "Target":
        """Another table that the same step writes."""
        return Target(self.session, self.workflow, self.day, self.run_id, undone=self.undone, table=table)

    def run(self, sql: str) -> int:
        """Runs a statement in which `:day`, `:start`, `:end` and `:period` stand for this period."""
        return self.session.run(sql, **self.parameters)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.session.rows(sql, **self.parameters)

    def value(self, sql: str) -> Any:
        return self.session.value(sql, **self.parameters)

    def gather(self, name: str, columns: Columns, query: str) -> str:
        """Runs a query once, into a scratch table whose size the planner knows."""
        if self.form.shard_column not in (None, *columns):
            return f"({query})"  # Each shard needs all of it, and Citus sees to that for a subquery.
        rows = self.form.scratch(name, columns)
        self.run(f"INSERT INTO {rows} {query}; {self.form.analyzing(rows)}")
        return str(rows)

    def is_real(self, alias: str) -> str:
        """The condition that a row is neither an embryo nor the singleton."""
        return f"{alias}.{IS_REAL}" if self.has_embryos else "true"

    def is_stored(self, alias: str) -> str:
        """The condition that an outer join by the key has found a row."""
        return f"{alias}.{quote(self.key[0])} IS NOT NULL"

    def differs(self, values: Values) -> str:
        """The condition that a stored row `_t` does not have these values."""
        changing = (name for name in values if name not in self.key)
        return (
            " OR ".join(f"_t.{quote(name)} IS DISTINCT FROM {values[name]}" for name in changing) or "false"
        )

    def inserting(self, values: Values, source: str) -> str:
        """The statement that inserts rows as this period's. `source` is what follows FROM."""
        return f"""
            INSERT INTO {self.relation} ({listed(values)}, {self._load_columns})
            SELECT {", ".join(values.values())}, {self._load_values} FROM {source}
        """

    def updating(self, columns: Iterable[str], rows: Relation) -> str:
        """The statement that takes these columns from the rows `_u`. It ends in its WHERE clause."""
        assigned = {name: f"_u.{quote(name)}" for name in columns if name not in self.key} | self.load_values
        return f"""
            UPDATE {self.relation} AS _t SET {", ".join(f"{quote(name)} = {new}" for name, new in assigned.items())}
            FROM {rows} AS _u WHERE {joined(self.key, "_t", "_u")}
        """

    def append(self, rows: str, values: Values, joins: str = "") -> None:
        """For a table without a key. `values` are the columns' expressions over the rows, which are `_s`."""
        wanted = self.value(f"SELECT count(*) FROM {rows} AS _s") if self._has_triggers else 0
        inserted = self.run(self.inserting(values, f"{rows} AS _s {joins}"))
        self.counts.insert += inserted
        self.check(wanted - inserted, "inserted")

    def upsert(self, rows: str, values: Values, joins: str = "", *, ordered: bool = False) -> None:
        """Inserts new keys and updates rows that differ.

        `rows` has one row per key. `values` are the columns' expressions over a row `_s`, the stored
        row `_t` with its key, and whatever `joins` adds. Plain inserts in key order are what makes this quick:
        nobody else writes while the group's lock is held, so they need not look for conflicts.
        Rows that come `ordered`, or nearly so, are spared the sort.
        """
        if self.pending:
            rows, values, joins = self.pending.keep(self, rows, values, joins)
            ordered = False
        if self.has_embryos:
            values = {"_embryo": "false", **values}
        order = "" if ordered else f"ORDER BY {listed(self.key)}"
        # Most new keys come after all stored ones, and need no look at the table. IS TRUE keeps the planner
        # from finding the others through an index on the key, which would read every stored row.
        is_new = "true"
        if last := self._last_key(rows):
            within = f"(({listed(self.key)}) <= ({last}))"
            is_new, known = (
                f"{within} IS NOT TRUE",
                f"(SELECT * FROM {rows} AS _s WHERE {within} IS TRUE {order})",
            )
            self.form.merge(self, known, values, joins, self.counts)
        self.counts.insert += self.form.insert(
            self, f"(SELECT * FROM {rows} AS _s WHERE {is_new} {order})", values, joins
        )
        if self._has_triggers:
            missing = f"SELECT count(*) FROM {rows} AS _t WHERE NOT {self.among(str(self.relation))}"
            self.check(self.value(missing), "inserted")

    def update(self, rows: str, values: Values) -> None:
        """Changes some columns of stored rows, which `rows` names by their keys. It leaves the counts alone."""
        own = as_delivered(self.key) | ({"_embryo": "_t._embryo"} if self.has_embryos else {})
        self.form.merge(self, rows, {**own, **values}, "", Counts())

    @cached_property
    def _has_triggers(self) -> bool:
        """Only then can a statement leave out a row, so only then is the time for a second count spent."""
        return bool(triggers_of(self.session, self.relation))

    def check(self, missing: int, verb: str) -> None:
        """Raises if a statement has left out rows."""
        if missing > 0:
            raise suppressed(self.session, self.relation, missing, verb)

    def _last_key(self, rows: str) -> str | None:
        """As SQL: a stored key that comes at or after each of the rows' keys that is stored, if any is."""
        key, descending = listed(self.key), ", ".join(f"{quote(name)} DESC" for name in self.key)
        # After an undo an index ends in dead keys, which each day of the replay would pass again. So the
        # search starts at the rows' own last key, and the fence keeps that from being sought in raw's index.
        own = f"(SELECT {key} FROM {rows} AS _s {self.form.fence})"
        reach = f"WHERE ({key}) <= (SELECT {key} FROM {own} AS _s ORDER BY {descending} LIMIT 1)"
        last = self.rows(
            f"""
            SELECT {", ".join(f"{quote(name)}::text" for name in self.key)}
            FROM (SELECT {key} FROM {self.relation} {reach * self.undone} ORDER BY {descending} LIMIT 1) AS _t
            """
        )
        if not last:
            return None
        return ", ".join(
            f"{literal(text)}::{self.columns[name]}" for name, text in zip(self.key, last[0], strict=True)
        )

    def delete(self, condition: str) -> None:
        """Deletes the rows `_t` that meet the condition."""
        self.counts.delete += self.form.delete(self, condition)
        if self._has_triggers:
            self.check(self.value(f"SELECT count(*) FROM {self.relation} AS _t WHERE {condition}"), "deleted")

    def delete_keys(self, keys: str, condition: str) -> None:
        """Deletes the rows `_t` that have one of these keys, and meet the condition."""
        if self.pending:
            self.pending.undo_keys(keys)
        self.delete(f"{self.among(keys)} AND {condition}")

    def among(self, keys: str) -> str:
        """The condition that the key of a row `_t` is among these."""
        return f"EXISTS (SELECT FROM {keys} AS _k WHERE {joined(self.key, '_k', '_t')})"

    def real_count(self) -> int:
        if self.counted is not None:
            return self.counted
        if self.pending:
            return self.pending.count(self)
        return int(
            self.session.value(f"SELECT count(*) FROM {self.relation} AS _t WHERE {self.is_real('_t')}")
        )

    def recount(self, before: int) -> int:
        # The planner would count in an index, not knowing that it has to visit each page that was just changed.
        is_scattered = self.counts.update + self.counts.delete > max(before / 100, 1000)
        with self.form.planning_without("indexonlyscan") if is_scattered else nullcontext():
            return self.real_count()

    def metrics(self, *, recount: bool, **more: int) -> Metrics:
        """`before` is the last logged count and `after` a real one, so that a change by hand shows."""
        before = logged_rows(self.session, self.workflow, self.day)
        after = self.recount(before) if recount else before + self.counts.insert - self.counts.delete
        counts = {**vars(self.counts), **more, "before": before, "after": after}
        return {f"{self.workflow.kind}_{name}_count": count for name, count in counts.items()} | self.size()

    def size(self) -> Metrics:
        size = self.form.size(self.relation)
        return {} if size is None else {f"{self.workflow.kind}_size_bytes": size}

    def refresh_statistics(self) -> None:
        """A period that the planner has never seen counts as one row, and plans for one row can take hours."""
        if self.counts.insert + self.counts.update > 1000 and not self.pending:
            self.form.analyze(self.relation, [period_column(self.workflow.topic)], detail=10)


def as_delivered(columns: Iterable[str]) -> dict[str, str]:
    """Values for `append` and `upsert` that take these columns as they are."""
    return {name: f"_s.{quote(name)}" for name in columns}
