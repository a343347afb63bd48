"""A topic as one op that makes any selection of its assets, and the job that runs it for a day."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from kms_pipeline.defs.record import Events, Record
from kms_pipeline.defs.specs import asset_spec, check_specs, days_of, job_name, op_name
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph

Work = Callable[[Record], Events]

OPTIONS = {
    "accept": "Lift the limits and error findings for this day. It is remembered for replays.",
    "force": "Reload the day even if its delivery and the spec are unchanged.",
    "refetch": "Ask a query's database again.",
}


def topic_assets(project: Project, graph: Graph, work: Work) -> dg.AssetsDefinition:
    name, days = graph.topic.name, days_of(graph.topic)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # checks by day
        warnings.simplefilter("ignore", dg.BetaWarning)  # a topic that starts before the one that it follows

        @dg.multi_asset(
            name=op_name(name),
            specs=[asset_spec(project, workflow) for workflow in graph.values()],
            check_specs=[spec for workflow in graph.values() for spec in check_specs(workflow, days)],
            partitions_def=days,
            can_subset=True,
            pool=f"kms_{name}",
            required_resource_keys={"warehouse"},
            config_schema={
                option: dg.Field(bool, default_value=False, description=text)
                for option, text in OPTIONS.items()
            },
        )
        def load(context: dg.AssetExecutionContext) -> Iterator[Any]:
            warehouse = context.resources.warehouse
            try:
                record = Record(context, warehouse, warehouse.project.graph(name))
                yield from work(record)
            except KmsError as error:
                raise dg.Failure(str(error), allow_retries=False) from None
            record.conclude()

    return load


def topic_job(graph: Graph, assets: dg.AssetsDefinition) -> Any:
    name = graph.topic.name
    return dg.define_asset_job(
        job_name(name),
        [assets],
        description=f"Loads a day of {name}.",
        # The op runs independent workflows in threads. A process for it would only add its start-up.
        executor_def=dg.in_process_executor,
    )
