"""Records the periods of the command line as Dagster runs, with no daemon and no code server."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Self

import dagster as dg
import psycopg2
from dagster_postgres.utils import DagsterPostgresException
from sqlalchemy.exc import DBAPIError

from kms_pipeline.defs.assets import topic_assets, topic_job
from kms_pipeline.defs.home import write_home
from kms_pipeline.defs.partitions import partition_key
from kms_pipeline.defs.record import Events, LoadOptions, Record
from kms_pipeline.defs.runs import PARTITION, TRIGGER, alive, runs_in_flight
from kms_pipeline.defs.specs import asset_key, job_name, op_name
from kms_pipeline.defs.sync import Sync
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse, reason_of
from kms_pipeline.state.migrations import migrate

Loading = tuple[Request, Callable[[], Report | KmsError]]
"""With a function that waits for its end."""

_SILENT = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except (DBAPIError, psycopg2.Error, DagsterPostgresException) as error:
        reason = reason_of(error).rstrip(".")
        raise TransientError(
            f"Cannot record the run in Dagster's tables: {reason}. What has loaded stays. Run the command again."
        ) from None


class Launcher:
    """The load is under way in another process already, so that it need not wait for Dagster to start."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        with _storing():
            self.instance = dg.DagsterInstance.from_config(str(write_home(warehouse.project)))
        self._jobs: dict[str, dg.JobDefinition] = {}
        self._periods: Iterable[Loading] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.instance.dispose()

    def execute(self, run_id: str, periods: Iterator[Loading]) -> None:
        """Records these periods, which ask for the same workflows, as one run. The first is its partition.

        A step that has not loaded fails the run, and raises nothing.
        """
        request, _ = first = next(periods)
        graph, workflows = request.graph, request.workflows
        options = {name: True for name in LoadOptions.model_fields if getattr(request, name)}
        config = {"ops": {op_name(graph.topic.name): {"config": options}}} if options else {}
        self._periods = chain([first], periods)
        with _storing(), alive(self._warehouse, run_id):
            try:
                self._job(graph).execute_in_process(
                    {**_SILENT, **config},
                    self.instance,
                    run_id=run_id,
                    # Dagster builds a job anew for a selection, even for one of all its assets.
                    asset_selection=list(map(asset_key, workflows)) if len(workflows) < len(graph) else None,
                    # As a tag it may name a period that is not due yet, which `partition_key` would refuse.
                    tags={PARTITION: partition_key(request.day), TRIGGER: "cli"},
                )
            except dg.Failure:
                return  # The caller has the reason from the report.

    def show_missed(self, graphs: Sequence[Graph]) -> None:
        """Brings Dagster in line with the log. It also fails killed runs, which no sensor may be there to do."""
        with _storing(), self._warehouse.session() as session:
            migrate(session)
            for graph in graphs:
                runs_in_flight(self.instance, session, self._warehouse.project, graph.topic.name)
                sync = Sync(self.instance, session, self._warehouse.project, graph)
                sync.apply(sync.differing_periods())

    def _await_reports(self, record: Record) -> Events:
        for request, wait in self._periods:
            if isinstance(result := wait(), KmsError):
                raise result
            yield from record.period(request.day, result)

    def _job(self, graph: Graph) -> dg.JobDefinition:
        name = job_name(graph.topic.name)
        if name not in self._jobs:
            assets = topic_assets(self._warehouse.project, graph, self._await_reports, plan_checks=False)
            resources = {"warehouse": dg.ResourceDefinition.hardcoded_resource(self._warehouse)}
            definitions = dg.Definitions([assets], jobs=[topic_job(graph, assets)], resources=resources)
            self._jobs[name] = definitions.resolve_job_def(name)
        return self._jobs[name]
