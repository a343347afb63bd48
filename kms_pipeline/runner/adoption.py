"""`kms adopt`: takes a user's table, and its history, as the baseline before a table's `start`."""

import uuid
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import date

from kms_pipeline.runner.baselines import derive, log_baselines
from kms_pipeline.runner.prepare import holding_topic
from kms_pipeline.runner.transactions import load_transaction
from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.spec.relations import Relation, Relations, quote
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql import citus
from kms_pipeline.sql.catalog import find_relation
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.baselines import read_baselines, set_baselines
from kms_pipeline.state.log import newest_loaded
from kms_pipeline.steps.base import Listener, Work
from kms_pipeline.tables import shapes
from kms_pipeline.tables.taking_over import Existing, TakeOver
from kms_pipeline.tables.target import Target


@dataclass
class Adopted:
    rows: int = 0
    versions: int = 0
    moved: dict[Relation, Relation] = field(default_factory=dict)
    """The user's tables that had one of our names, with the names that they have now."""


def adopt(warehouse: Warehouse, raw: Workflow, rows: str, history: str | None, listener: Listener) -> Adopted:
    """It is one transaction, and the user's tables keep their rows."""
    graph, names = warehouse.project.graph(raw.topic.name), Relations.of(raw)
    if history and not raw.table.history:
        raise UsageError(f"--history needs 'history' in the spec of {raw.topic.name}/{raw.subtopic}.")
    group, adopted = graph.group(raw), Adopted()
    with (
        holding_topic(warehouse, graph, listener) as session,
        load_transaction(session, graph, group, correcting=True),
    ):
        if graph.spans_nodes:
            citus.use_one_connection_per_worker(session)  # It creates tables, and writes to them.
        loaded = newest_loaded(session, group)
        if raw in loaded:
            raise KmsError(
                f"{raw.topic.name}/{raw.subtopic} has loaded up to {loaded[raw]}. Adopt before its first load."
            )
        sources = [find_relation(session, name) for name in (rows, history) if name]
        if not shapes.stored_shape(session, raw):
            adopted.moved = _move_aside(
                session, [one for one in sources if one in (names.raw, names.history, names.refined)]
            )
        _make_tables(session, warehouse, [w for w in group if w.traits.loads_delivery])
        _clear(session, raw)
        work = Work(session, warehouse, graph, str(uuid.uuid4()), listener)
        current, *past = (adopted.moved.get(one, one) for one in sources)
        existing = Existing(current, past[0] if past else None)
        embryos = TakeOver(session, raw, raw.start, work.run_id, existing).write()
        firsts = {raw: raw.start} | (_embryo_tables(graph, raw, loaded) if embryos else {})
        firsts = {**read_baselines(session, (w for w in group if w not in loaded)), **firsts}
        # Every refined table of an adopted one is derived again, since it may join the rows that have come now.
        layers = {
            w: firsts[graph.layer("raw", w)] for w in group if w.is_layer and graph.layer("raw", w) in firsts
        }
        for refined in (workflow for workflow in layers if workflow.traits.is_derived):
            shapes.empty(session, refined)
        set_baselines(session, layers)
        derive(work, layers)
        log_baselines(work, layers)
        adopted.rows = Target(session, raw, raw.start, "").real_count()
        adopted.versions = session.value(f"SELECT count(*) FROM {names.history}") if raw.table.history else 0
    return adopted


def _move_aside(session: Session, taken: list[Relation]) -> dict[Relation, Relation]:
    moved = {old: Relation(old.schema, f"{old.name[:55]}_adopted") for old in taken}
    shapes.apply(session, [f"ALTER TABLE {old} RENAME TO {quote(new.name)}" for old, new in moved.items()])
    return moved


def _make_tables(session: Session, warehouse: Warehouse, raws: list[Workflow]) -> None:
    """A table whose name is still taken is left for its own adoption, unless a statement then misses it."""
    for raw in raws:
        changes = shapes.pending_changes(session, raw, warehouse.project.settings.undo_days)
        if not changes.problems:
            shapes.apply(session, changes.statements)


def _clear(session: Session, raw: Workflow) -> None:
    """A second adoption takes the place of the first."""
    if not shapes.stored_shape(session, raw):
        raise shapes.ShapeError(raw, shapes.pending_changes(session, raw, 0).problems)
    table = Target(session, raw, raw.start, "")
    if not table.real_count():
        return
    if table.has_embryos and session.rows(f"SELECT FROM {table.relation} WHERE _embryo LIMIT 1"):
        raise KmsError(f"{raw.subtopic} was adopted already, and the rows of another table depend on it.")
    shapes.empty(session, raw)


def _embryo_tables(graph: Graph, raw: Workflow, loaded: Container[Workflow]) -> dict[Workflow, date]:
    """The tables that have got embryos need a baseline too, or a rebuild would lose those."""
    targets = [
        graph[f"raw/{name}"] for name in graph.topic.tables if raw.subtopic in graph.topic.embryo_makers(name)
    ]
    for target in targets:
        if target in loaded or target.start != raw.start:
            raise KmsError(
                f"the rows reference keys that {target.subtopic} lacks, and it has loaded already or starts on "
                "another day. Deliver those keys first, or give the reference 'unknown: keep'."
            )
    return {target: target.start for target in targets}
