"""The tables that a spec asks for."""

from dataclasses import dataclass

from kms_pipeline.spec.links import DELIVERED_ON
from kms_pipeline.spec.relations import Relation, Relations, relation_of
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import Columns, Layout

_MOMENT = "timestamp with time zone"
# False for a delivered row, true for an embryo and null for the singleton.
_EMBRYO: Columns = {"_embryo": "boolean"}
IS_REAL = "_embryo IS FALSE"
BOOKKEEPING = ("_data_date", "_period_start", "_run_id", "_loaded_at", "_embryo", "_added_on", DELIVERED_ON)


@dataclass(frozen=True)
class Tracked:
    """A table whose rows say which period wrote them. If it has a key, its changes leave before-images."""

    relation: Relation
    images: Relation
    key: tuple[str, ...]


def period_column(topic: Topic) -> str:
    """The column that says which period last wrote a row. Statements compare it with `:period`."""
    return "_period_start" if topic.every == "hour" else "_data_date"


def period_type(topic: Topic) -> str:
    return _MOMENT if topic.every == "hour" else "date"


def load_columns(topic: Topic) -> Columns:
    """The columns that describe a row's last change."""
    return {
        "_data_date": "date",
        period_column(topic): period_type(topic),
        "_run_id": "text",
        "_loaded_at": _MOMENT,
    }


def main_table(workflow: Workflow) -> Tracked:
    relation = relation_of(workflow)
    assert relation
    return Tracked(relation, Relations.of(workflow).images(workflow.kind), workflow.key)


def versions_table(raw: Workflow) -> Tracked:
    """A history that a column dates."""
    names = Relations.of(raw)
    return Tracked(names.history, names.images("hist"), (*raw.key, "valid_from"))


def deletions_table(raw: Workflow) -> Tracked:
    names = Relations.of(raw)
    return Tracked(names.deletions, names.images("deletions"), (*raw.key, "valid_from"))


def sequence_table(raw: Workflow) -> Tracked:
    names = Relations.of(raw)
    return Tracked(names.sequence, names.images("sequence"), raw.table.identity)


def tracked_tables(workflow: Workflow) -> list[Tracked]:
    """All that a raw, refined or `sql` workflow writes and that before-images can undo."""
    tables = [main_table(workflow)]
    if workflow.traits.loads_delivery and workflow.table.dated_by:
        tables += [versions_table(workflow), deletions_table(workflow)]
    if workflow.traits.loads_delivery and workflow.table.sequence:
        tables.append(sequence_table(workflow))
    return tables


def stage_layouts(workflow: Workflow) -> list[Layout]:
    """Both tables are a cache of the archive.

    A crash empties unlogged tables on its own node. Only a count of the sharded stage would show that.
    """
    names, table = Relations.of(workflow), workflow.table
    columns = _declared(workflow, *table.columns)
    layouts = [
        Layout(names.stage, columns | {"_line": "bigint", "_part": "integer"}, unlogged=not table.is_copied)
    ]
    if table.key:
        noted = _declared(workflow, *table.key) | {"_repeated": "boolean"}
        layouts.append(Layout(names.noted_keys, noted, unlogged=not table.distribute))
    return layouts


def row_columns(raw: Workflow) -> Columns:
    """The columns of raw that a delivery decides."""
    is_needed = any(link.time_column == DELIVERED_ON for link in raw.links)
    return raw.table.raw_columns | ({DELIVERED_ON: period_type(raw.topic)} if is_needed else {})


def raw_layouts(raw: Workflow) -> list[Layout]:
    table = raw.table
    pointers = tuple(
        (*link.pairs.values(), *filter(None, [link.time_column]))
        for link in raw.links
        if link.options.repoints
    )
    own = () if table.dated_by else pointers
    # An index for re-pointing also serves those who look up its leading columns.
    others = [one for one in (*raw.lookups, table.within) if all(one != p[: len(one)] for p in own)]
    layouts = _tracked(raw, main_table(raw), row_columns(raw), (*own, *others), is_main=True)
    numbered = {table.version_key: "bigint"} if table.version_key else {}
    dating = {"valid_from": _dating_type(raw), "valid_to": _dating_type(raw)}
    if table.dated_by:
        columns = row_columns(raw) | dating | numbered | {"_added_on": period_type(raw.topic)}
        lookups = (*pointers, *([tuple(numbered), ("_added_on",)] if numbered else []))
        layouts += _tracked(raw, versions_table(raw), columns, lookups)
        layouts += _tracked(raw, deletions_table(raw), _version_columns(raw) | {"_is_dated": "boolean"})
    elif table.history:
        columns, key = table.raw_columns | dating | numbered, (*table.key, "valid_from")
        lookups = (tuple(numbered), ("valid_from",)) if numbered else ()
        layouts.append(Layout(Relations.of(raw).history, columns, key, updated=True, lookups=lookups))
    if table.sequence:
        columns = _declared(raw, *table.identity) | {"_sequence": table.columns[table.sequence].type.sql}
        layouts += _tracked(raw, sequence_table(raw), columns)
    return layouts


def number_layouts(raw: Workflow) -> list[Layout]:
    """The maps from keys to surrogate keys, and from versions to version keys. No undo touches them."""
    names, table, number = Relations.of(raw), raw.table, {"_sk": "bigint"}
    layouts = []
    if table.surrogate_key:
        layouts.append(Layout(names.surrogates, _declared(raw, *table.key) | number, table.key))
    if table.version_key:
        layouts.append(Layout(names.version_keys, _version_columns(raw) | number, (*table.key, "valid_from")))
    return layouts


def derived_layouts(workflow: Workflow, columns: Columns) -> list[Layout]:
    """For a refined or `sql` workflow whose query returns these columns."""
    return _tracked(workflow, main_table(workflow), columns, workflow.lookups, is_main=True)


def _tracked(
    workflow: Workflow,
    table: Tracked,
    columns: Columns,
    lookups: tuple[tuple[str, ...], ...] = (),
    *,
    is_main: bool = False,
) -> list[Layout]:
    topic, period = workflow.topic, period_column(workflow.topic)
    has_embryos = is_main and workflow.is_layer and topic.is_referenced(workflow.subtopic)
    columns = columns | load_columns(topic) | (_EMBRYO if has_embryos else {})
    # Only an undo reads a derived table with a key by its period, unless another workflow watches it.
    always = is_main and (not workflow.traits.is_derived or not table.key)
    lookups = (*lookups, (period,)) if not always and (not is_main or workflow.is_watched) else lookups
    indexes = (f"({period})",) * always
    layouts = [Layout(table.relation, columns, table.key, indexes, updated=bool(table.key), lookups=lookups)]
    if table.key:
        change = {"_changed_on": period_type(topic), "_deleted": "boolean"}
        layouts.append(Layout(table.images, columns | change, indexes=("(_changed_on, _deleted)",)))
    return layouts


def _declared(workflow: Workflow, *names: str) -> Columns:
    return {name: workflow.table.columns[name].type.sql for name in names}


def _dating_type(raw: Workflow) -> str:
    table = raw.table
    return table.columns[table.dated_by].type.sql if table.dated_by else period_type(raw.topic)


def _version_columns(raw: Workflow) -> Columns:
    return _declared(raw, *raw.key) | {"valid_from": _dating_type(raw)}
