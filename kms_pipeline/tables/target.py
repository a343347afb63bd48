"""A raw or refined table as the target of one day's rows. Each change keeps its before-image.

An insert needs no image: a row that a day has written carries that day in `_data_date`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date

from kms_pipeline.spec.relations import Relation, Relations, joined, listed, quote, relation_of
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import scratch_table, stored_columns
from kms_pipeline.sql.layouts import IS_REAL, STAMPS
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.metrics import Metrics, logged_rows

STAMP_COLUMNS = listed(STAMPS)
STAMP_VALUES = ":day, :run_id, now()"


@dataclass
class Counts:
    """Of delivered rows: embryos and the singleton are left out."""

    insert: int = 0
    update: int = 0
    unchanged: int = 0
    delete: int = 0


class Target:
    def __init__(
        self, session: Session, workflow: Workflow, day: date, run_id: str, *, undone: bool = False
    ) -> None:
        """`undone` says that this transaction has undone later days."""
        relation = relation_of(workflow)
        assert relation
        self.session, self.workflow, self.day, self.run_id = session, workflow, day, run_id
        self.relation, self.undone = relation, undone
        self.key = workflow.table.key if workflow.is_layer else ()
        self.images = Relations.of(workflow).images(workflow.kind)
        self.columns = stored_columns(session, relation)
        self.has_embryos = "_embryo" in self.columns
        self.counts = Counts()

    def is_real(self, alias: str) -> str:
        """The condition that a row is neither an embryo nor the singleton."""
        return f"{alias}.{IS_REAL}" if self.has_embryos else "true"

    def append(self, rows: str, values: Mapping[str, str], joins: str = "") -> None:
        """For a table without a key. `values` are the columns' expressions over the rows, which are `_s`."""
        self.counts.insert += self.session.run(
            f"""
            INSERT INTO {self.relation} ({listed(values)}, {STAMP_COLUMNS})
            SELECT {", ".join(values.values())}, {STAMP_VALUES} FROM {rows} AS _s {joins}
            """,
            day=self.day,
            run_id=self.run_id,
        )

    def upsert(self, rows: str, values: Mapping[str, str], joins: str = "", *, ordered: bool = False) -> None:
        """Inserts new keys and updates rows that differ.

        `rows` has one row per key. `values` are the columns' expressions over a row `_s`, its stored
        twin `_t` and whatever `joins` adds. Plain inserts in key order are what makes this quick:
        nobody else writes while the group's lock is held, so they need not look for conflicts.
        Rows that come `ordered`, or nearly so, are spared the sort.
        """
        if self.has_embryos:
            values = {"_embryo": "false", **values}
        order = "" if ordered else f"ORDER BY {listed(self.key)}"
        # Most new keys come after all stored ones, and need no look at the table. IS TRUE keeps the planner
        # from finding the others through an index on the key, which would read every stored row.
        within = f"(({listed(self.key)}) <= ({self._last_key(rows)}))"
        self._merge(f"(SELECT * FROM {rows} AS _s WHERE {within} IS TRUE {order})", values, joins)
        self._insert(f"(SELECT * FROM {rows} AS _s WHERE {within} IS NOT TRUE {order})", values, joins)

    def _last_key(self, rows: str) -> str:
        """As SQL: a stored key that none of the rows with a stored twin comes after, or nulls."""
        key, descending = listed(self.key), ", ".join(f"{quote(name)} DESC" for name in self.key)
        # After an undo an index ends in dead keys, which each day of the replay would pass again. So the
        # search starts at the rows' own last key, and OFFSET 0 keeps that from being sought in raw's index.
        own = (
            f"SELECT {key} FROM (SELECT {key} FROM {rows} AS _s OFFSET 0) AS _s ORDER BY {descending} LIMIT 1"
        )
        reach = f"WHERE ({key}) <= ({own})"
        last = self.session.rows(
            f"""
            SELECT {", ".join(f"{quote(name)}::text" for name in self.key)}
            FROM (SELECT {key} FROM {self.relation} {reach * self.undone} ORDER BY {descending} LIMIT 1) AS _t
            """,
            day=self.day,
        )
        texts = last[0] if last else [None] * len(self.key)
        return ", ".join(
            f"{literal(text)}::{self.columns[name]}" for name, text in zip(self.key, texts, strict=True)
        )

    def _insert(self, rows: str, values: Mapping[str, str], joins: str) -> None:
        insert = f"""
            INSERT INTO {self.relation} ({listed(values)}, {STAMP_COLUMNS})
            SELECT {", ".join(values.values())}, {STAMP_VALUES}
            FROM {rows} AS _s LEFT JOIN {self.relation} AS _t ON false {joins}
        """
        if self.has_embryos:
            count = f"WITH _new AS ({insert} RETURNING _embryo) SELECT count(*) FROM _new WHERE NOT _embryo"
            self.counts.insert += self.session.value(count, day=self.day, run_id=self.run_id)
        else:
            self.counts.insert += self.session.run(insert, day=self.day, run_id=self.run_id)

    def _merge(self, rows: str, values: Mapping[str, str], joins: str) -> None:
        """One probe of the key's index per row. OFFSET 0 keeps the planner from reading the whole table instead."""
        changing = [name for name in values if name not in self.key]
        differs = " OR ".join(f"_t.{quote(name)} IS DISTINCT FROM {values[name]}" for name in changing)
        updates = scratch_table(
            self.session, "updates", {name: self.columns[name] for name in values} | {"_tid": "tid"}
        )
        [(inserted, updated, unchanged, deleted, differing)] = self.session.rows(
            f"""
            WITH _paired AS MATERIALIZED (
                SELECT {", ".join(f"{value} AS {quote(name)}" for name, value in values.items())},
                       _t.ctid AS _tid,
                       _t.ctid IS NOT NULL AND {self.is_real("_t")} AS _was_real,
                       CASE WHEN {differs or "false"} THEN _t._row END AS _old
                FROM {rows} AS _s
                LEFT JOIN LATERAL (
                    SELECT _t AS _row, _t.ctid, _t.* FROM {self.relation} AS _t
                    WHERE {joined(self.key, "_t", "_s")} OFFSET 0
                ) AS _t ON true
                {joins}
            ), _imaged AS (
                INSERT INTO {self.images} ({listed(self.columns)}, _changed_on, _deleted)
                SELECT (_old).*, :day, false FROM _paired WHERE _old IS DISTINCT FROM NULL
            ), _noted AS (
                INSERT INTO {updates} SELECT {listed(values)}, _tid FROM _paired WHERE _old IS DISTINCT FROM NULL
            ), _inserted AS (
                INSERT INTO {self.relation} ({listed(values)}, {STAMP_COLUMNS})
                SELECT {listed(values)}, {STAMP_VALUES} FROM _paired WHERE _tid IS NULL
            )
            SELECT count(*) FILTER (WHERE {self.is_real("_p")} AND NOT _was_real),
                   count(*) FILTER (WHERE {self.is_real("_p")} AND _was_real AND _old IS DISTINCT FROM NULL),
                   count(*) FILTER (WHERE _was_real AND _old IS NOT DISTINCT FROM NULL),
                   count(*) FILTER (WHERE _was_real AND NOT ({self.is_real("_p")})),
                   count(_old)
            FROM _paired AS _p
            """,
            day=self.day,
            run_id=self.run_id,
        )
        self.counts.insert += inserted
        self.counts.update += updated
        self.counts.unchanged += unchanged
        self.counts.delete += deleted
        if differing:
            self._update(updates, changing)

    def _update(self, updates: Relation, changing: list[str]) -> None:
        """By the rows' addresses. Any join but a loop over them would read the whole table."""
        assigned = "".join(f"{quote(name)} = _u.{quote(name)}, " for name in changing)
        with self.session.planning_without("hashjoin", "mergejoin", "material"):
            self.session.run(
                f"""
                UPDATE {self.relation} AS _t SET {assigned} ({STAMP_COLUMNS}) = ({STAMP_VALUES})
                FROM {updates} AS _u WHERE _t.ctid = _u._tid AND {joined(self.key, "_t", "_u")}
                """,
                day=self.day,
                run_id=self.run_id,
            )

    def delete(self, condition: str) -> None:
        """Deletes the rows `_t` that meet the condition."""
        self.counts.delete += self.session.value(
            f"""
            WITH _gone AS (
                DELETE FROM {self.relation} AS _t WHERE {condition} RETURNING _t.*
            ), _imaged AS (
                INSERT INTO {self.images} ({listed(self.columns)}, _changed_on, _deleted)
                SELECT *, :day, true FROM _gone
            )
            SELECT count(*) FROM _gone AS _t WHERE {self.is_real("_t")}
            """,
            day=self.day,
        )

    def among(self, keys: str) -> str:
        """The condition that the key of a row `_t` is among these."""
        return f"EXISTS (SELECT FROM {keys} AS _k WHERE {joined(self.key, '_k', '_t')})"

    def real_count(self) -> int:
        return int(
            self.session.value(f"SELECT count(*) FROM {self.relation} AS _t WHERE {self.is_real('_t')}")
        )

    def metrics(self, *, recount: bool, **more: int) -> Metrics:
        """`before` is the last logged count and `after` a real one, so that a change by hand shows."""
        before = logged_rows(self.session, self.workflow, self.day)
        after = self.real_count() if recount else before + self.counts.insert - self.counts.delete
        counts = {**vars(self.counts), **more, "before": before, "after": after}
        return {f"{self.workflow.kind}_{name}_count": count for name, count in counts.items()} | self.size()

    def size(self) -> Metrics:
        size = self.session.value("SELECT pg_total_relation_size(:name::regclass)", name=str(self.relation))
        return {f"{self.workflow.kind}_size_bytes": size}

    def refresh_statistics(self) -> None:
        """A day that the planner has never seen counts as one row, and plans for one row can take hours."""
        if self.counts.insert + self.counts.update > 1000:
            self.session.run(
                f"SET LOCAL default_statistics_target = 10; ANALYZE (SKIP_LOCKED) {self.relation} (_data_date)"
            )


def as_delivered(columns: Iterable[str]) -> dict[str, str]:
    """Values for `append` and `upsert` that take these columns as they are."""
    return {name: f"_s.{quote(name)}" for name in columns}
