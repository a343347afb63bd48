"""The writes in plain SQL, joined by the key. Citus runs each of them whole on every shard.

No statement reads what it writes: Citus would collect the rows of such a WITH query on the coordinator.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kms_pipeline.spec.relations import Relation, joined, listed, quote
from kms_pipeline.spec.workflows import Workflow, digest
from kms_pipeline.sql import citus
from kms_pipeline.sql.catalog import Columns, Layout, create, stored_columns
from kms_pipeline.sql.layouts import main_table, period_column
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.form import Counts, Form, Values

if TYPE_CHECKING:
    from kms_pipeline.tables.target import Target

_SCRATCH = "$scratch_"


class PortableForm(Form):
    is_portable = True
    fence = ""

    def __init__(self, session: Session, workflow: Workflow) -> None:
        super().__init__(session, workflow)
        self.shard_column = (
            workflow.shard_column if workflow.is_distributed else next(iter(workflow.key), None)
        )

    def scratch(self, name: str, columns: Columns, *, by: str | None = None) -> Relation:
        relation, is_new = self._emptied(name, columns)
        if is_new:
            self._place(relation, by or self.shard_column)
        return relation

    def single_scratch(self, name: str, columns: Columns) -> Relation:
        return self._emptied(name, columns)[0]

    def _emptied(self, name: str, columns: Columns) -> tuple[Relation, bool]:
        """Nobody else ever sees it: `drop_scratch_tables` comes before the commit."""
        relation = self._named(name, columns)
        is_new = not stored_columns(self.session, relation)
        [statement] = create(Layout(relation, columns, unlogged=True)) if is_new else [f"TRUNCATE {relation}"]
        self.session.run(statement)
        return relation, is_new

    def _named(self, name: str, columns: Columns) -> Relation:
        """One transaction at a time runs a workflow, so its name keeps those of others apart."""
        own = digest([self.workflow.name, name, list(columns.items())])
        return Relation(f"{self.workflow.topic.name}_state", _SCRATCH + own)

    def _place(self, relation: Relation, column: str | None) -> None:
        """Puts a new scratch table beside the workflow's tables."""

    def describe(self, query: str, /, **values: object) -> Columns:
        described = self._named("described", {})
        with self.session.transaction(keep=False):
            self.session.run(
                f"CREATE UNLOGGED TABLE {described} AS SELECT * FROM ({query}) AS query WITH NO DATA",
                **values,
            )
            return stored_columns(self.session, described)

    def insert(self, table: "Target", rows: str, values: Values, joins: str) -> int:
        nothing = ", ".join(f"NULL::{type_} AS {quote(name)}" for name, type_ in table.columns.items())
        source = f"{rows} AS _s CROSS JOIN (SELECT {nothing}) AS _t {joins}"
        embryo = values.get("_embryo", "false")
        others = embryo != "false" and table.value(
            f"SELECT count(*) FROM {source} WHERE ({embryo}) IS NOT FALSE"
        )
        return table.run(table.inserting(values, source)) - int(others)

    def merge(self, table: "Target", rows: str, values: Values, joins: str, counts: Counts) -> None:
        """The rows are worked out once, before any write, since they may depend on the table itself."""
        flags = dict.fromkeys(("_is_stored", "_was_real", "_differs"), "boolean")
        paired = self.scratch("paired", {name: table.columns[name] for name in values} | flags)
        is_stored, is_real = table.is_stored("_t"), table.is_real("_p")
        if not table.run(
            f"""
            INSERT INTO {paired}
            SELECT {", ".join(values.values())},
                   {is_stored}, {is_stored} AND {table.is_real("_t")}, {is_stored} AND ({table.differs(values)})
            FROM {rows} AS _s LEFT JOIN {table.relation} AS _t ON {joined(table.key, "_t", "_s")} {joins}
            """
        ):
            return
        [(inserted, updated, unchanged, deleted, differing, new)] = table.rows(
            f"""
            SELECT count(*) FILTER (WHERE {is_real} AND NOT _was_real),
                   count(*) FILTER (WHERE {is_real} AND _was_real AND _differs),
                   count(*) FILTER (WHERE _was_real AND NOT _differs),
                   count(*) FILTER (WHERE _was_real AND NOT ({is_real})),
                   count(*) FILTER (WHERE _differs), count(*) FILTER (WHERE NOT _is_stored)
            FROM {paired} AS _p
            """
        )
        counts.add(Counts(inserted, updated, unchanged, deleted))
        if differing > 1000:
            # Or the planner takes the larger side of each join for the smaller.
            self.analyze(paired, [*table.key, "_differs"])
        if differing:
            self._keep_images(table, table.among(f"(SELECT * FROM {paired} WHERE _differs)"), deleted="false")
            table.check(differing - table.run(f"{table.updating(values, paired)} AND _u._differs"), "updated")
        if new:
            source = f"{paired} WHERE NOT _is_stored ORDER BY {listed(table.key)}"
            table.run(table.inserting({name: quote(name) for name in values}, source))

    def delete(self, table: "Target", condition: str) -> int:
        if not self._keep_images(table, condition, deleted="true"):
            return 0
        rows = f"FROM {table.relation} AS _t WHERE {condition}"
        others = table.has_embryos and table.value(f"SELECT count(*) {rows} AND NOT ({table.is_real('_t')})")
        return table.run(f"DELETE {rows}") - int(others)

    @staticmethod
    def _keep_images(table: "Target", condition: str, *, deleted: str) -> int:
        return table.run(
            f"""
            INSERT INTO {table.images} ({listed(table.columns)}, _changed_on, _deleted)
            SELECT {listed(table.columns, "_t")}, :period, {deleted} FROM {table.relation} AS _t WHERE {condition}
            """
        )

    def restore(self, table: "Target", undone: str) -> int:
        images, columns = f"FROM {table.images} WHERE _changed_on >= :period", listed(table.columns)
        wanted = int(table.value(f"SELECT count(*) {images} AND NOT ({undone})"))
        restored = table.run(
            f"INSERT INTO {table.relation} ({columns}) SELECT {columns} {images} AND NOT ({undone})"
        )
        table.run(f"DELETE {images}")
        return wanted - restored

    def drop_staged_copies(self, ranked: str) -> int:
        self.analyze(self.names.noted_keys)
        row = (*self.workflow.key, "_part", "_line")
        copies = f"(SELECT {listed(row, '_s')}, {ranked})"
        return self.session.run(
            f"DELETE FROM {self.names.stage} AS _t USING {copies} AS _c WHERE _copy > 1 AND {joined(row, '_c', '_t')}"
        )

    def drop_copies(self, scratch: str, columns: Columns) -> int:
        distinct, run = self.scratch("distinct", columns), self.session.run
        kept = run(f"INSERT INTO {distinct} SELECT DISTINCT * FROM {scratch}")
        total = run(f"DELETE FROM {scratch}")
        run(f"INSERT INTO {scratch} SELECT * FROM {distinct}")
        return total - kept


class CitusForm(PortableForm):
    def _place(self, relation: Relation, column: str | None) -> None:
        beside = None if column == citus.OWN_SHARDS else self.names.raw
        self.session.run(citus.distributing(relation, column if self.shard_column else None, beside))

    def analyzing(self, relation: Relation | str, columns: Iterable[str] = (), *, detail: int = 5) -> str:
        """Citus cannot analyze a copied table inside a load. `analyze_copies` makes up for that."""
        return super().analyzing(relation, columns, detail=detail) if self.shard_column else ""

    @contextmanager
    def planning_without(self, *methods: str) -> Iterator[None]:
        citus.set_everywhere(self.session, {f"enable_{method}": "off" for method in methods})
        yield
        citus.set_everywhere(self.session, {f"enable_{method}": "DEFAULT" for method in methods})

    def size(self, relation: Relation) -> int | None:
        return citus.size_of(self.session, relation, is_copied=not self.shard_column)


def drop_scratch_tables(session: Session) -> None:
    """Drops those that this transaction has created. The ones of others are never committed."""
    for (name,) in session.rows(
        "SELECT oid::regclass::text FROM pg_class WHERE relname LIKE :start AND relkind = 'r'",
        start=_SCRATCH.replace("_", r"\_") + "%",
    ):
        session.run(f"DROP TABLE {name}")


def analyze_copies(session: Session, workflows: Iterable[Workflow]) -> None:
    """After the commit. A period that the planner has never seen counts as one row."""
    for workflow in workflows:
        if workflow.is_layer and workflow.is_undoable and workflow.table.is_copied:
            relation = main_table(workflow).relation
            if stored_columns(session, relation):
                session.run(f"ANALYZE (SKIP_LOCKED) {relation} ({period_column(workflow.topic)})")
