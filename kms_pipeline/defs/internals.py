"""All that is needed of Dagster beyond its public interface. A new release of it can break only this file."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.events import AssetMaterializationPlannedData
from dagster._serdes import ConfigurableClassData
from dagster_postgres import DagsterPostgresStorage
from sqlalchemy import Engine

__all__ = ["ConfigurableClassData"]


def use_engine(storage: DagsterPostgresStorage, engine: Engine) -> None:
    """Left to itself, Dagster opens a connection for every call."""
    for part in _parts(storage):
        part._engine = engine


def create_tables(storage: DagsterPostgresStorage) -> None:
    """What dagster-postgres does when it finds an empty database."""
    runs, events, schedules = _parts(storage)
    for part in (runs, events, schedules):
        part._init_db()
    runs.migrate()
    runs.optimize()
    events.reindex_events()
    events.reindex_assets()


def _parts(storage: DagsterPostgresStorage) -> tuple[Any, Any, Any]:
    return storage.run_storage, storage.event_log_storage, storage.schedule_storage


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


class PreparedJob:
    """A job with a selection of assets, to be run in this process for many days."""

    def __init__(self, job: dg.JobDefinition, keys: Iterable[dg.AssetKey]) -> None:
        self._job, self._keys = job, list(keys)

    def execute(
        self, instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str], config: Mapping[str, Any]
    ) -> None:
        self._job.execute_in_process(
            config, instance, tags=tags, run_id=run_id, asset_selection=self._keys, raise_on_error=False
        )
