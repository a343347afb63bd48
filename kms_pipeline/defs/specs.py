"""What a topic looks like in Dagster: its assets and their checks."""

import dagster as dg

from kms_pipeline.defs.internals import CheckSpec
from kms_pipeline.defs.partitions import mapping_to
from kms_pipeline.quality.checks import check_names
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import relation_of
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.catalog import Columns

_CHECKS = {
    "inserts": "The rows read and inserted are within their bounds and their forecast.",
    "updates": "The rows updated and deleted are within their bounds and their forecast.",
    "duplicates": "No key came with different values, and repeated rows are as many as usual.",
    "row_balance": "Every row is accounted for, and the table holds as many as the log says.",
    "rejects": "No row was rejected.",
    "rules": "No rule has findings.",
    "runtime": "It took about as long as forecast.",
    "contents": "The delivery's columns hold what they usually hold.",
    "metrics": "The workflow's own metrics are within their forecast.",
    "expect": "The other metrics are within their bounds.",
}


def asset_key(workflow: Workflow) -> dg.AssetKey:
    return dg.AssetKey([workflow.topic.name, *workflow.name.split("/")])


def job_name(topic: str) -> str:
    return f"{topic}_load"


def op_name(topic: str) -> str:
    return f"{topic}_day"


def inputs_of(project: Project, workflow: Workflow) -> list[Workflow]:
    """The first workflows of this topic and the last of an earlier one stand for all: the rest follows."""
    own = [project.graphs[workflow.topic.name][name] for name in workflow.depends_on]
    return own or [last for name in workflow.topic.after for last in _last_of(project.graphs[name])]


def asset_spec(project: Project, workflow: Workflow) -> dg.AssetSpec:
    topic = workflow.topic
    deps = [
        dg.AssetDep(
            asset_key(other),
            partition_mapping=None if workflow.depends_on else mapping_to(other.topic, topic),
        )
        for other in inputs_of(project, workflow)
    ]
    metadata: dict[str, object] = {}
    if relation := relation_of(workflow):
        metadata["dagster/table_name"] = relation.label
    if columns := _declared_columns(workflow):
        metadata["dagster/column_schema"] = column_schema(workflow, columns)
    return dg.AssetSpec(
        asset_key(workflow),
        deps=deps,
        description=workflow.traits.description + " It is disabled." * (not workflow.enabled),
        group_name=topic.name,
        metadata=metadata,
        # The lineage shows only the last part of a key, which a table's three layers share.
        kinds={workflow.kind, "postgres"} if relation else {workflow.kind},
        tags={"layer": workflow.kind, "subtopic": workflow.subtopic},
        code_version=workflow.fingerprint,
        skippable=True,
    )


def check_specs(workflow: Workflow, partitions: dg.TimeWindowPartitionsDefinition) -> list[dg.AssetCheckSpec]:
    return [
        CheckSpec(name, asset=asset_key(workflow), description=_CHECKS[name], partitions_def=partitions)
        for name in check_names(workflow)
    ]


def column_schema(workflow: Workflow, columns: Columns) -> dg.TableSchema:
    key = workflow.table.key if workflow.is_layer else ()
    return dg.TableSchema(
        [dg.TableColumn(name, type_, "key" if name in key else None) for name, type_ in columns.items()]
    )


def _declared_columns(workflow: Workflow) -> Columns:
    """The columns of a query are known only once it has run, and come with its materializations."""
    if workflow.traits.reads_source:
        return {name: column.type.sql for name, column in workflow.table.columns.items()}
    return workflow.table.raw_columns if workflow.traits.loads_delivery else {}


def _last_of(graph: Graph) -> list[Workflow]:
    needed = {name for workflow in graph.values() for name in workflow.depends_on}
    return [workflow for workflow in graph.values() if workflow.name not in needed]
