"""`kms dbt sources`: the project's tables as dbt's `sources.yml`."""

from collections.abc import Iterable, Iterator
from typing import Any

import typer
import yaml

from kms_pipeline.cli.arguments import ProjectOption, TopicsArgument
from kms_pipeline.spec.project import load_project
from kms_pipeline.spec.relations import Relation, Relations, relation_of
from kms_pipeline.spec.workflows import Graph, Workflow

_HEADER = """\
# Written by 'kms dbt sources', for dbt 1.10 or later. Write it again when a table or a calendar changes.
# Each loaded_at_query selects the deadline of the table's next period, so its age is how late the table is.
"""
_HISTORY = "Every version of each row, from valid_from to valid_to."

app = typer.Typer()
_commands = typer.Typer(help="Hand the loaded tables to dbt.", no_args_is_help=True)
app.add_typer(_commands, name="dbt")


class _Dumper(yaml.SafeDumper):
    """Writes a query as a block of lines."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


@_commands.command()
def sources(topics: TopicsArgument = None, project: ProjectOption = None) -> None:
    """Print dbt's sources.yml, with freshness and Dagster's asset keys. It needs no database."""
    from kms_pipeline.hub.own_topics import without_hub_topics

    loaded = load_project(project)
    document = describe_sources((loaded if topics else without_hub_topics(loaded)).select(topics))
    print(_HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120), end="")


def describe_sources(graphs: Iterable[Graph]) -> dict[str, Any]:
    """Each schema is one source. Stage is left out, because it is only a cache."""
    schemas: dict[str, list[dict[str, Any]]] = {}
    for workflow in (workflow for graph in graphs for workflow in graph.values()):
        for relation, description in _tables_of(workflow):
            table = {"name": relation.name, "description": description, "config": _config(workflow)}
            schemas.setdefault(relation.schema, []).append(table)
    return {
        "version": 2,
        "sources": [
            {"name": schema, "schema": schema, "loader": "kms-pipeline", "tables": tables}
            for schema, tables in schemas.items()
        ],
    }


def _tables_of(workflow: Workflow) -> Iterator[tuple[Relation, str]]:
    if (relation := relation_of(workflow)) and not workflow.traits.reads_source:
        yield relation, workflow.traits.description
    if workflow.traits.loads_delivery and workflow.table.history:
        yield Relations.of(workflow).history, _HISTORY


def _config(workflow: Workflow) -> dict[str, Any]:
    from kms_pipeline.state.freshness import next_deadline_query

    meta = {"dagster": {"asset_key": [workflow.topic.name, *workflow.name.split("/")]}}
    if not workflow.enabled:
        return {"meta": meta, "freshness": None}
    freshness = {"warn_after": {"count": 0, "period": "minute"}}
    if not (workflow.is_layer and workflow.table.missing == "skip"):
        # A delivery that comes just before its deadline still has to load.
        freshness["error_after"] = {"count": 1, "period": "hour"}
    return {"meta": meta, "freshness": freshness, "loaded_at_query": next_deadline_query(workflow)}
