"""The tables that a spec asks for."""

from kms_pipeline.spec.relations import Relation, Relations, relation_of
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import Columns, Layout

STAMPS: Columns = {"_data_date": "date", "_run_id": "text", "_loaded_at": "timestamp with time zone"}
# False for a delivered row, true for an embryo and null for the singleton.
EMBRYO: Columns = {"_embryo": "boolean"}
IS_REAL = "_embryo IS FALSE"
BOOKKEEPING = (*STAMPS, *EMBRYO)


def stage_layouts(workflow: Workflow) -> list[Layout]:
    """Both tables are a cache of the archive."""
    names, table = Relations.of(workflow), workflow.table
    columns = {name: column.type.sql for name, column in table.columns.items()}
    layouts = [Layout(names.stage, columns | {"_line": "bigint", "_part": "integer"}, unlogged=True)]
    if table.key:
        layouts.append(
            Layout(names.noted_keys, _key_columns(workflow) | {"_repeated": "boolean"}, unlogged=True)
        )
    return layouts


def raw_layouts(workflow: Workflow) -> list[Layout]:
    names, table = Relations.of(workflow), workflow.table
    layouts = _with_images(workflow, names.raw, table.raw_columns, indexes=("(_data_date)",))
    if table.history:
        columns = table.raw_columns | {"valid_from": "date", "valid_to": "date"}
        layouts.append(Layout(names.history, columns, (*table.key, "valid_from"), updated=True))
    return layouts


def surrogate_layout(workflow: Workflow) -> Layout:
    return Layout(
        Relations.of(workflow).surrogates, _key_columns(workflow) | {"_sk": "bigint"}, workflow.table.key
    )


def derived_layouts(workflow: Workflow, columns: Columns) -> list[Layout]:
    """For a refined or `sql` workflow whose query returns these columns."""
    relation = relation_of(workflow)
    assert relation
    if workflow.is_layer and workflow.table.key:
        return _with_images(workflow, relation, columns, indexes=())
    return [Layout(relation, columns | STAMPS, indexes=("(_data_date)",))]


def _with_images(
    workflow: Workflow, relation: Relation, columns: Columns, indexes: tuple[str, ...]
) -> list[Layout]:
    key = workflow.table.key
    columns = columns | STAMPS | (EMBRYO if workflow.topic.is_referenced(workflow.subtopic) else {})
    layouts = [Layout(relation, columns, key, indexes, updated=bool(key))]
    if key:
        images = Relations.of(workflow).images(workflow.kind)
        change = {"_changed_on": "date", "_deleted": "boolean"}
        layouts.append(Layout(images, columns | change, indexes=("(_changed_on, _deleted)",)))
    return layouts


def _key_columns(workflow: Workflow) -> Columns:
    return {name: workflow.table.columns[name].type.sql for name in workflow.table.key}
