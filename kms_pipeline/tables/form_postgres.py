"""The writes for one PostgreSQL. Each reads its rows once, and finds them again by their addresses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kms_pipeline.spec.relations import Relation, joined, listed, quote
from kms_pipeline.sql.catalog import Columns, scratch_table, stored_columns
from kms_pipeline.tables.form import Counts, Form, Values
from kms_pipeline.tables.shortcuts import is_among

if TYPE_CHECKING:
    from kms_pipeline.tables.target import Target


class PostgresForm(Form):
    is_portable = False
    fence = "OFFSET 0"

    def scratch(self, name: str, columns: Columns, *, by: str | None = None) -> Relation:
        return scratch_table(self.session, name, columns)

    def single_scratch(self, name: str, columns: Columns) -> Relation:
        return self.scratch(name, columns)

    def describe(self, query: str, /, **values: object) -> Columns:
        with self.session.transaction(keep=False):
            self.session.run(
                f"CREATE TEMP TABLE described AS SELECT * FROM ({query}) AS query WITH NO DATA", **values
            )
            return stored_columns(self.session, "pg_temp.described")

    def insert(self, table: "Target", rows: str, values: Values, joins: str) -> int:
        insert = table.inserting(values, f"{rows} AS _s LEFT JOIN {table.relation} AS _t ON false {joins}")
        if not table.has_embryos:
            return table.run(insert)
        count = f"WITH _new AS ({insert} RETURNING _embryo) SELECT count(*) FROM _new WHERE NOT _embryo"
        return int(table.value(count))

    def merge(self, table: "Target", rows: str, values: Values, joins: str, counts: Counts) -> None:
        """One probe of the key's index per row. OFFSET 0 keeps the planner from reading the whole table instead."""
        updates = self.scratch("updates", {name: table.columns[name] for name in values} | {"_tid": "tid"})
        [(inserted, updated, unchanged, deleted, differing)] = table.rows(
            f"""
            WITH _paired AS MATERIALIZED (
                SELECT {", ".join(f"{value} AS {quote(name)}" for name, value in values.items())},
                       _t.ctid AS _tid,
                       _t.ctid IS NOT NULL AND {table.is_real("_t")} AS _was_real,
                       CASE WHEN {table.differs(values)} THEN _t._row END AS _old
                FROM {rows} AS _s
                LEFT JOIN LATERAL (
                    SELECT _t AS _row, _t.ctid, _t.* FROM {table.relation} AS _t
                    WHERE {joined(table.key, "_t", "_s")} OFFSET 0
                ) AS _t ON true
                {joins}
            ), _imaged AS (
                INSERT INTO {table.images} ({listed(table.columns)}, _changed_on, _deleted)
                SELECT (_old).*, :period, false FROM _paired WHERE _old IS DISTINCT FROM NULL
            ), _noted AS (
                INSERT INTO {updates} SELECT {listed(values)}, _tid FROM _paired WHERE _old IS DISTINCT FROM NULL
            ), _inserted AS (
                {table.inserting({name: quote(name) for name in values}, "_paired WHERE _tid IS NULL")}
            )
            SELECT count(*) FILTER (WHERE {table.is_real("_p")} AND NOT _was_real),
                   count(*) FILTER (WHERE {table.is_real("_p")} AND _was_real AND _old IS DISTINCT FROM NULL),
                   count(*) FILTER (WHERE _was_real AND _old IS NOT DISTINCT FROM NULL),
                   count(*) FILTER (WHERE _was_real AND NOT ({table.is_real("_p")})),
                   count(_old)
            FROM _paired AS _p
            """
        )
        counts.add(Counts(inserted, updated, unchanged, deleted))
        if differing:
            # Any plan but a loop over the addresses would read the whole table, or probe its index again.
            with self.planning_without("hashjoin", "mergejoin", "material", "indexscan", "bitmapscan"):
                written = table.run(f"{table.updating(values, updates)} AND _t.ctid = _u._tid")
            table.check(differing - written, "updated")

    def delete(self, table: "Target", condition: str) -> int:
        return int(
            table.value(
                f"""
                WITH _gone AS (
                    DELETE FROM {table.relation} AS _t WHERE {condition} RETURNING _t.*
                ), _imaged AS (
                    INSERT INTO {table.images} ({listed(table.columns)}, _changed_on, _deleted)
                    SELECT *, :period, true FROM _gone
                )
                SELECT count(*) FROM _gone AS _t WHERE {table.is_real("_t")}
                """
            )
        )

    def restore(self, table: "Target", undone: str) -> int:
        return int(
            table.value(
                f"""
                WITH _images AS (
                    DELETE FROM {table.images} WHERE _changed_on >= :period RETURNING *
                ), _restored AS (
                    INSERT INTO {table.relation} ({listed(table.columns)})
                    SELECT {listed(table.columns)} FROM _images WHERE NOT ({undone}) RETURNING true
                )
                SELECT count(*) - (SELECT count(*) FROM _restored) FROM _images WHERE NOT ({undone})
                """
            )
        )

    def staged_at(self, positions: Sequence[int]) -> str:
        """A query finds their addresses with parallel workers, which a statement that writes cannot use."""
        # Without the cast, the planner expects a long list to match every row, and finds workers too costly.
        found = f"SELECT ctid FROM {self.names.stage} AS _s WHERE ({is_among(positions)})::int = 1"
        addresses = self.session.value(f"SELECT ARRAY({found})::text") if positions else "{}"
        return f"_s.ctid = ANY('{addresses}'::tid[])"

    def drop_staged_copies(self, ranked: str) -> int:
        copies = f"SELECT _tid FROM (SELECT _s.ctid AS _tid, {ranked}) AS copies WHERE _copy > 1"
        return self.session.run(
            f"{self.analyzing(self.names.noted_keys)}; DELETE FROM {self.names.stage} WHERE ctid = ANY(ARRAY({copies}))"
        )

    def drop_copies(self, scratch: str, columns: Columns) -> int:
        return self.session.run(
            f"""
            DELETE FROM {scratch} WHERE ctid IN (
                SELECT _tid FROM (SELECT ctid AS _tid, row_number() OVER (PARTITION BY {listed(columns)}) AS _copy
                                  FROM {scratch}) AS copies
                WHERE _copy > 1)
            """
        )
