"""All that is imported from Dagster beyond its public interface. docs/reference/dagster.md gives the reasons.

Any release may change it, so pyproject.toml allows only the minor release that is tested.
"""

from collections.abc import Container, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.instance import InstanceRef
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin
from dagster._core.storage.compute_log_manager import CapturedLogContext
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager

from kms_pipeline.defs.home import LOCATION

__all__ = ["CapturedLogContext", "LocalComputeLogManager"]


class CheckSpec(dg.AssetCheckSpec):
    """Dagster would give one name to the table `price_updates` and to the check `updates` of `price`."""

    def get_python_identifier(self) -> str:
        return f"{self.asset_key.to_python_identifier()}_CHECK_{self.name}"


class ProjectInstance(dg.DagsterInstance):
    """The runs of `kms run` name the code location, or else the UI could not re-execute them."""

    config_defaults = staticmethod(InstanceRef.config_defaults)

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}

    def create_run_for_job(self, job_def: dg.JobDefinition, *arguments: Any, **options: Any) -> dg.DagsterRun:
        repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(LOCATION), "__repository__")
        options["remote_job_origin"] = repository.get_job_origin(job_def.name)
        return super().create_run_for_job(job_def, *arguments, **options)


def target_of(materialization: dg.EventLogRecord) -> AssetCheckEvaluationTargetMaterializationData:
    """A check's result counts as outdated unless it names this."""
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=materialization.storage_id,
        run_id=materialization.run_id,
        timestamp=materialization.timestamp,
    )


def report_planned(
    instance: dg.DagsterInstance, run: dg.DagsterRun, key: dg.AssetKey, partition: str
) -> None:
    """Makes the partition red if the run fails without materializing it."""
    event = dg.DagsterEvent(
        dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED.value,
        run.job_name,
        event_specific_data=AssetMaterializationPlannedData(key, partition=partition),
        message=f"{key.to_user_string()} of {partition} is not loaded.",
    )
    instance.report_dagster_event(event, run.run_id, log_level="DEBUG")


def backfill_of(
    context: dg.AssetExecutionContext, keys: Container[dg.AssetKey]
) -> tuple[datetime, set[tuple[dg.AssetKey, str]]] | None:
    """When the run's backfill began, and its partitions of these assets. A re-execution stands alone."""
    run = context.run
    backfill = context.instance.get_backfill(name) if (name := run.tags.get("dagster/backfill")) else None
    if not backfill or run.parent_run_id:
        return None
    chosen: Mapping[dg.AssetKey, Iterable[str]]
    if backfill.is_asset_backfill:
        target = backfill.get_asset_backfill_data(context.job_def.asset_layer.asset_graph).target_subset
        subsets = target.partitions_subsets_by_asset_key
        chosen = {key: subset.get_partition_keys() for key, subset in subsets.items() if key in keys}
    else:
        chosen = {key: backfill.partition_names or () for key in context.selected_asset_keys if key in keys}
    partitions = {(key, partition) for key in chosen for partition in chosen[key]}
    return datetime.fromtimestamp(backfill.backfill_timestamp, UTC), partitions
