"""All that is imported from Dagster beyond its public interface.

Any release may change it, so pyproject.toml allows only the minor release that is tested.
"""

from collections.abc import Container, Iterable, Mapping
from datetime import UTC, date, datetime
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.execution.api import (
    ExecuteRunWithPlanIterable,
    create_execution_plan,
    job_execution_iterator,
)
from dagster._core.execution.context_creation_job import (
    PlanOrchestrationContextManager,
    orchestration_context_event_generator,
)
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin
from dagster._core.snap import snapshot_from_execution_plan


class CheckSpec(dg.AssetCheckSpec):
    """Dagster would give one name to the table `price_updates` and to the check `updates` of `price`."""

    def get_python_identifier(self) -> str:
        return f"{self.asset_key.to_python_identifier()}_CHECK_{self.name}"


def latest_materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey, day: date
) -> AssetCheckEvaluationTargetMaterializationData | None:
    """A check's result counts as outdated unless it names this."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[str(day)])
    for record in instance.fetch_materializations(wanted, limit=1).records:
        return AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    return None


def report_planned(context: dg.AssetExecutionContext, key: dg.AssetKey, day: date) -> None:
    """A day other than the run's own turns red only if the run had planned it."""
    event = dg.DagsterEvent.build_asset_materialization_planned_event(
        context.job_name,
        context.get_step_execution_context().step.key,
        AssetMaterializationPlannedData(key, partition=str(day)),
    )
    context.instance.report_dagster_event(event, context.run.run_id)


def backfill_of(
    context: dg.AssetExecutionContext, keys: Container[dg.AssetKey]
) -> tuple[datetime, set[tuple[dg.AssetKey, date]]] | None:
    """When the run's backfill began, and its partitions of these assets. A re-execution stands alone."""
    run = context.run
    backfill = context.instance.get_backfill(name) if (name := run.tags.get("dagster/backfill")) else None
    if not backfill or run.parent_run_id:
        return None
    days: Mapping[dg.AssetKey, Iterable[str]]
    if backfill.is_asset_backfill:
        target = backfill.get_asset_backfill_data(context.job_def.asset_layer.asset_graph).target_subset
        subsets = target.partitions_subsets_by_asset_key
        days = {key: subset.get_partition_keys() for key, subset in subsets.items() if key in keys}
    else:
        days = {key: backfill.partition_names or () for key in context.selected_asset_keys if key in keys}
    partitions = {(key, date.fromisoformat(day)) for key in days for day in days[key]}
    return datetime.fromtimestamp(backfill.backfill_timestamp, UTC), partitions


class PreparedJob:
    """`execute_in_process`, with the job's subset and snapshots made once for all days.

    The run names the code location too, or else the UI would neither list it with its job nor re-execute it.
    """

    def __init__(self, job: dg.JobDefinition, keys: Iterable[dg.AssetKey], location: str) -> None:
        self._keys = frozenset(keys)
        self._job = job.get_subset(asset_selection=self._keys)
        repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
        self._origin = repository.get_job_origin(job.name)

    def execute(
        self, instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str], config: Mapping[str, Any]
    ) -> None:
        """A failed op only fails the run. Ctrl-C, which Dagster takes for itself, is raised as it came."""
        job = self._job
        plan = create_execution_plan(job, config)
        run = instance.create_run(
            job_name=job.name,
            run_id=run_id,
            run_config=config,
            tags=tags,
            status=None,
            root_run_id=None,
            parent_run_id=None,
            op_selection=None,
            resolved_op_selection=None,
            asset_selection=self._keys,
            asset_check_selection=None,
            step_keys_to_execute=plan.step_keys_to_execute,
            job_snapshot=job.get_job_snapshot(),
            parent_job_snapshot=job.get_parent_job_snapshot(),
            execution_plan_snapshot=snapshot_from_execution_plan(plan, job.get_job_snapshot_id()),
            remote_job_origin=self._origin,
            job_code_origin=None,
            asset_graph=job.asset_layer.asset_graph,
        )
        manager = PlanOrchestrationContextManager(
            orchestration_context_event_generator,
            InMemoryJob(job),
            plan,
            config,
            run,
            instance,
            raise_on_error=True,
        )
        failed = False
        try:
            for event in ExecuteRunWithPlanIterable(plan, job_execution_iterator, manager):
                failed |= event.is_run_failure
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except Exception:
            if not failed:
                raise
