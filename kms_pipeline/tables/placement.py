"""Moves a table's relations to where `distribute` wants them, with their rows."""

from kms_pipeline.spec.relations import Relation, Relations, internal_name, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql import citus
from kms_pipeline.sql.catalog import Layout, primary_key, stored_columns
from kms_pipeline.sql.citus import Placement
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal


def wanted_placement(workflow: Workflow) -> Placement | None:
    if not workflow.is_distributed:
        return None
    column = workflow.shard_column
    return Placement(column, workflow.table.columns[column].type.sql if column else None)


def placed(
    session: Session, workflow: Workflow, layouts: list[Layout], changes: list[str], *, anew: bool = False
) -> list[str]:
    """The statements that give these tables their layouts, with those around them that move the tables.

    Citus alters no shard column and no key. So a table comes back to the coordinator first if its shard column
    changes, or if it is to be placed `anew`.
    """
    wanted, relations = wanted_placement(workflow), [layout.relation for layout in layouts]
    stored = citus.placements(session, relations)
    leaving = [relation for relation, found in stored.items() if found and (anew or found != wanted)]
    statements = [sql for relation in leaving for sql in _collecting(workflow, relation)] + changes
    for layout in layouts:
        # A refined table whose column has yet to follow raw's is placed when its own step is prepared.
        fits = wanted and (not wanted.column or layout.columns.get(wanted.column) == wanted.type)
        if fits and (layout.relation in leaving or not stored.get(layout.relation)):
            statements += distributing(workflow, layout.relation)
    return statements


def distributing(workflow: Workflow, relation: Relation) -> list[str]:
    """The statements that place a table that is on the coordinator. Raw has to be the first."""
    wanted, raw = wanted_placement(workflow), Relations.of(workflow).raw
    if not wanted:
        return []
    first = (
        citus.distributing_raw(raw, wanted)
        if relation == raw
        else citus.distributing(relation, wanted.column, raw)
    )
    return [first, citus.clearing_coordinator(relation)]


def is_misplaced(session: Session, raw: Workflow) -> bool:
    names = Relations.of(raw)
    return any(
        found != wanted_placement(raw)
        for found in citus.placements(session, [names.raw, names.stage]).values()
    )


def has_other_key(session: Session, layout: Layout) -> bool:
    """Whether the stored table's key has other columns or types."""
    stored = stored_columns(session, layout.relation)
    key = [(name, stored[name]) for name in primary_key(session, layout.relation)[1]]
    return bool(stored) and key != [(name, layout.columns[name]) for name in layout.key]


def stored_refined(session: Session, raw: Workflow) -> list[Layout]:
    """The refined table and its before-images as they are, for a move together with raw."""
    names = Relations.of(raw)
    layouts = (Layout(one, stored_columns(session, one)) for one in (names.refined, names.images("refined")))
    return [layout for layout in layouts if "_run_id" in layout.columns]


def _collecting(workflow: Workflow, relation: Relation) -> list[str]:
    names = Relations.of(workflow)
    if relation not in (names.surrogates, names.version_keys):
        return [f"SELECT undistribute_table({literal(str(relation))})"]
    # Citus does not do that for a table with an identity column.
    local = Relation(relation.schema, internal_name(names.name, "moving"))
    old, new = (f"pg_get_serial_sequence({literal(str(one))}, '_sk')" for one in (relation, local))
    return [
        f"CREATE TABLE {local} (LIKE {relation} INCLUDING ALL)",
        f"INSERT INTO {local} SELECT * FROM {relation}",
        f"SELECT setval({new}, nextval({old}))",
        f"DROP TABLE {relation}",
        f"ALTER TABLE {local} RENAME TO {quote(relation.name)}",
    ]
