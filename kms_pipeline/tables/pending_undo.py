"""An undo that is put off, so that a correction writes only the keys that it changes.

The table keeps its later periods while the replay goes forward. Each period's rows are compared with the versions
that it wrote before. An equal version stays. Any other key is undone from that period on, and written as usual.
So nothing is taken on trust: a changed spec or a change by hand only leaves fewer versions in place.
"""

import re
from collections.abc import Callable, Container, Mapping
from datetime import date

from kms_pipeline.spec.links import DELIVERED_ON
from kms_pipeline.spec.relations import Relation, joined, listed, quote
from kms_pipeline.spec.workflows import Graph, Workflow, digest
from kms_pipeline.sql.catalog import Columns
from kms_pipeline.sql.layouts import period_column, period_type, row_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.log import Step
from kms_pipeline.tables.form import Counts, Values, is_portable
from kms_pipeline.tables.refined import derived_values
from kms_pipeline.tables.shortcuts import is_too_many, pays
from kms_pipeline.tables.target import Target, as_delivered
from kms_pipeline.tables.undo import undo
from kms_pipeline.tables.user_objects import allow_deletes, is_constrained, may_read_tables, triggers_of

_ONE_SPELLING = re.compile(r"(small|big)int|integer|numeric\(.*\)|boolean|date|timestamp.*zone|text")
"""The types whose equal values have equal bytes."""
_MOST_ADDRESSES = 20_000_000
"""Those of a period's rows go into one array on the server."""


def put_off(
    session: Session, graph: Graph, first_days: Mapping[Workflow, date], asked: Container[Step]
) -> dict[Workflow, "PendingUndo"]:
    """For those of a group's workflows whose later periods nothing would see, if they have enough rows to keep."""
    if may_read_tables(session, "\n".join(graph.sql.get(workflow.name, "") for workflow in first_days)):
        return {}
    pending: dict[Workflow, PendingUndo] = {}
    for raw in (workflow for workflow in first_days if workflow.traits.loads_delivery):
        layers = [
            workflow for workflow in first_days if workflow.is_layer and workflow.subtopic == raw.subtopic
        ]
        if not all(map(_stands_alone, layers)):
            continue
        tables = [Target(session, workflow, first_days[workflow], "") for workflow in layers]
        if all(map(_is_plain, tables)) and _has_much_to_keep(tables[0], asked):
            pending |= {table.workflow: PendingUndo(table) for table in tables}
    return pending


def _stands_alone(workflow: Workflow) -> bool:
    """Whether a key's rows follow from that key's delivered rows, and no other table looks at them."""
    table = workflow.table
    if is_portable(workflow) or workflow.is_watched or workflow.topic.is_referenced(workflow.subtopic):
        return False
    if not workflow.traits.loads_delivery:
        return bool(table.refined and table.refined.is_row_by_row)
    looks_back = table.history or table.sequence or table.repoints or DELIVERED_ON in row_columns(workflow)
    return bool(table.key) and table.delivery == "delta" and not looks_back


def _is_plain(target: Target) -> bool:
    """In a column that has left the spec, an old update may differ where a new row would be unchanged."""
    session, table = target.session, target.workflow.table
    wanted = table.raw_columns if target.workflow.traits.loads_delivery else derived_values(target.workflow)
    return {*target.columns} == {*wanted, *target.load_values} and not any(
        triggers_of(session, one) or is_constrained(session, one) for one in (target.relation, target.images)
    )


def _has_much_to_keep(raw: Target, asked: Container[Step]) -> bool:
    period, calendar = period_column(raw.workflow.topic), raw.workflow.topic.calendar
    counts = dict(
        raw.rows(f"SELECT {period}, count(*) FROM {raw.relation} WHERE {period} >= :period GROUP BY 1")
    )
    unasked = sum(rows for day, rows in counts.items() if (raw.workflow, calendar.period(day)) not in asked)
    return pays(unasked) and max(counts.values(), default=0) <= _MOST_ADDRESSES


def _is_identical(columns: Columns) -> str:
    """The condition that `_o` and `_n` have the same bytes, where 1.0 differs from 1.00. Plain equality is quicker."""
    return " AND ".join(
        f"_o.{quote(name)} IS NOT DISTINCT FROM _n.{quote(name)}"
        if _ONE_SPELLING.fullmatch(type_)
        else f"ROW(_o.{quote(name)})::record *= ROW(_n.{quote(name)})::record"
        for name, type_ in columns.items()
    )


class PendingUndo:
    """One table's. Its scratch tables hold addresses, since no index finds a period's or a key's before-images."""

    def __init__(self, table: Target) -> None:
        self._table = table
        """Its period is the first that the replay has not dealt with."""
        self._period = period = period_column(table.workflow.topic)
        self._key = {name: table.columns[name] for name in table.key}
        self._type = period_type(table.workflow.topic)
        self.is_pending, self._rewritten = True, 0
        self.noting: Callable[[Target, Relation | str, Relation | str], str] = lambda *_: "SELECT"
        """Gives a statement that takes note of the rows and the before-images that are being undone."""
        images, later = (
            f"{table.images} WHERE _changed_on >= :period",
            f"{table.relation} WHERE {period} >= :period",
        )
        self._images_by_key, self._images = self._by_key(images), self._by_period("images", images)
        # Only raw is sure to have an index on its period.
        self._rows = None if table.workflow.traits.loads_delivery else self._by_period("rows", later)
        size = f"sum(cardinality(_tids)) FROM {self._rows}" if self._rows else f"count(*) FROM {later}"
        self._size = table.value(f"SELECT {size}") or 0
        allow_deletes(table.session, table.images)

    def _scratch(self, name: str, columns: Columns) -> Relation:
        return self._table.form.scratch(f"undo_{name}_{digest(self._table.workflow.name)}", columns)

    def _by_key(self, images: str) -> Relation:
        columns = {"_changed_on": self._type} | self._key
        scratch = self._scratch("keys", {"_tid": "tid"} | columns)
        self._table.run(
            f"""
            INSERT INTO {scratch} SELECT ctid, {listed(columns)} FROM {images};
            CREATE INDEX ON {scratch} ({listed(self._key)}); {self._table.form.analyzing(scratch)}
            """
        )
        return scratch

    def _by_period(self, name: str, rows: str) -> Relation:
        scratch, period = self._scratch(name, {self._period: self._type, "_tids": "tid[]"}), self._period
        # Hashing would hold the arrays of all periods in memory at once.
        with self._table.form.planning_without("hashagg"):
            self._table.run(
                f"""
                ALTER TABLE {scratch} ALTER _tids SET STORAGE EXTERNAL;
                INSERT INTO {scratch} SELECT {period}, array_agg(ctid) FROM {rows} GROUP BY {period}
                """
            )
        return scratch

    def written(self, condition: str | None = None) -> str:
        """The versions of `:period`, or those that meet the condition, even if later ones have replaced them."""
        table, is_meant = self._table, condition or self._table.is_written
        parts = (
            f"SELECT {listed(table.columns)} FROM {relation} WHERE {is_meant}"
            + (f" AND ctid = ANY(ARRAY(SELECT unnest(_tids) FROM {noted} WHERE {is_meant}))" if noted else "")
            for relation, noted in ((table.relation, self._rows), (table.images, self._images))
        )
        return f"({' UNION ALL '.join(parts)})"

    def keep(self, target: Target, rows: str, values: Values, joins: str) -> tuple[str, Values, str]:
        """Takes the arguments of an upsert. It counts the rows whose versions stay, and returns the others."""
        if self._table.day < target.day:
            # The replay has passed over periods, so none of their changes stays.
            key, period = listed(target.key), literal(target.parameters["period"])
            versions = self.written(f"{self._period} >= :period AND {self._period} < {period}")
            images = f"{target.images} WHERE _changed_on >= :period AND _changed_on < {period}"
            self.undo_keys(f"(SELECT {key} FROM {versions} AS _t UNION ALL SELECT {key} FROM {images})")
        others = self._compare(target, rows, values, joins)
        self.undo_keys(str(others))
        following = target.workflow.topic.calendar.next(target.day)
        self._table = Target(target.session, target.workflow, following, "")
        if is_too_many(self._rewritten, self._size):
            self.finish()
        return f"(SELECT * FROM {others} WHERE _is_sent)", as_delivered(values), ""

    def _compare(self, target: Target, rows: str, values: Values, joins: str) -> Relation:
        """Counts the rows that equal their versions. Gathers the other rows, and the period's other old keys."""
        columns, key = {name: target.columns[name] for name in values}, listed(target.key)
        others = target.form.scratch("rewritten", columns | {"_is_sent": "boolean"})
        typed = (f"({values[name]})::{type_} AS {quote(name)}" for name, type_ in columns.items())
        chosen = (quote(name) if name in self._key else f"_n.{quote(name)}" for name in values)
        is_sent = target.is_stored("_n")
        [(inserted, updated, rewritten)] = target.rows(
            f"""
            WITH _paired AS MATERIALIZED (
                SELECT _replaces, CASE WHEN NOT ({is_sent} AND {_is_identical(columns)})
                                       THEN ROW({", ".join(chosen)}, {is_sent})::{others} END AS _other
                FROM (SELECT {", ".join(typed)} FROM {rows} AS _s {joins} OFFSET 0) AS _n
                FULL JOIN {self.written()} AS _o USING ({key})
                FULL JOIN (SELECT {key}, true AS _replaces FROM {target.images} WHERE _changed_on = :period) AS _i
                    USING ({key})
            ), _noted AS (
                INSERT INTO {others} SELECT (_other).* FROM _paired WHERE _other IS DISTINCT FROM NULL
            )
            SELECT count(*) FILTER (WHERE _other IS NOT DISTINCT FROM NULL AND _replaces IS NULL),
                   count(*) FILTER (WHERE _other IS NOT DISTINCT FROM NULL AND _replaces), count(_other)
            FROM _paired
            """
        )
        target.counts.add(Counts(inserted, updated))
        self._rewritten += rewritten
        target.form.analyze(others, target.key)
        return others

    def undo_keys(self, keys: str) -> None:
        """Undoes these keys from the first period on that the replay has not dealt with."""
        table, columns = self._table, listed(self._table.columns)
        keys = table.gather("undone", self._key, f"SELECT DISTINCT {listed(table.key)} FROM {keys} AS _k")
        images = f"""{table.images} WHERE ctid = ANY(ARRAY(
            SELECT _tid FROM {keys} AS _k, LATERAL (
                SELECT _tid FROM {self._images_by_key} AS _t
                WHERE {joined(table.key, "_t", "_k")} AND _changed_on >= :period {table.form.fence}
            ) AS _t
        ))"""
        table.run(
            f"""
            WITH _rows AS (
                DELETE FROM {table.relation} AS _t USING {keys} AS _k
                WHERE {joined(table.key, "_t", "_k")} AND (_t.{self._period} >= :period) IS TRUE RETURNING _t.*
            ) {self.noting(table, "_rows", f"(SELECT * FROM {images})")};
            WITH _images AS (DELETE FROM {images} RETURNING *)
            INSERT INTO {table.relation} ({columns}) SELECT {columns} FROM _images WHERE {self._period} < :period
            """
        )

    def count(self, target: Target) -> int:
        """The number of rows that the table has at the end of the target's period."""
        earlier = f"({self._period} > :period) IS NOT TRUE"
        return int(
            target.value(
                f"""
                SELECT (SELECT count(*) FROM {target.relation} WHERE {earlier})
                     + (SELECT count(*) FROM {target.images} WHERE {earlier} AND _changed_on > :period)
                """
            )
        )

    def finish(self) -> None:
        """Undoes all that is left in one pass. The replay then goes on the usual way."""
        table, was_pending, self.is_pending = self._table, self.is_pending, False
        left = f"""
            SELECT FROM {self._rows or table.relation} WHERE {self._period} >= :period
            UNION ALL SELECT FROM {table.images} WHERE _changed_on >= :period LIMIT 1
        """
        if was_pending and table.rows(left):
            table.run(self.noting(table, table.relation, table.images))
            undo(table.session, {table.workflow: table.day})
