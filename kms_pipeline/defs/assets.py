"""A topic as one op that loads any selection of its assets, and the job that runs it for a period."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from kms_pipeline.defs.partitions import partitions_of
from kms_pipeline.defs.record import Events, LoadOptions, Record
from kms_pipeline.defs.specs import asset_spec, check_specs, job_name, op_name
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph

Work = Callable[[Record], Events]


def topic_assets(
    project: Project, graph: Graph, work: Work, *, plan_checks: bool = True
) -> dg.AssetsDefinition:
    """Without `plan_checks` a run has the results of its checks, but not the events that announce them."""
    name, partitions = graph.topic.name, partitions_of(graph.topic)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # for checks that have partitions
        warnings.simplefilter("ignore", dg.BetaWarning)  # for a topic that starts before its `after`

        @dg.multi_asset(
            name=op_name(name),
            specs=[asset_spec(project, workflow) for workflow in graph.values()],
            check_specs=[spec for w in graph.values() if plan_checks for spec in check_specs(w, partitions)],
            partitions_def=partitions,
            can_subset=True,
            pool=f"kms_{name}",
            required_resource_keys={"warehouse"},
        )
        def load(context: dg.AssetExecutionContext, config: LoadOptions) -> Iterator[Any]:
            warehouse = context.resources.warehouse
            try:
                record = Record(context, warehouse, warehouse.project.graph(name), config)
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
        description=f"Loads one {graph.topic.every} of {name}.",
        # The op runs independent workflows in threads. A process for it would only add its start-up.
        executor_def=dg.in_process_executor,
    )
