"""The sensor `<topic>_failure`: it runs `on_failure` for the workflows that a failed run has failed in."""

from contextlib import closing
from pathlib import Path
from typing import Final

import dagster as dg

from kms_pipeline.alerts.hooks import failures_of, on_failure
from kms_pipeline.defs.home import tick_seconds
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.migrations import migrate

_FAILED: Final = dg.DagsterEventType.RUN_FAILURE
_RUNS_A_TICK = 5  # Their commands must end before the tick's time is up.


def failure_sensor(root: Path, name: str) -> dg.SensorDefinition:
    """No `run_failure_sensor`, since that moves on from a run even if an outage has kept it from being told."""

    @dg.sensor(
        name=f"{name}_failure",
        description=f"Runs on_failure for each workflow of {name} that fails.",
        minimum_interval_seconds=tick_seconds(),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def failure(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """The cursor is the event of the last failed run that is dealt with."""
        fetch, cursor = context.instance.fetch_run_status_changes, context.cursor or ""
        if not cursor.isdecimal():
            newest = fetch(_FAILED, limit=1).records
            context.update_cursor(str(newest[0].storage_id if newest else 0))
            return dg.SkipReason("Failures are told from now on.")
        since = dg.RunStatusChangeRecordsFilter(_FAILED, after_storage_id=int(cursor))
        events = fetch(since, limit=_RUNS_A_TICK, ascending=True).records
        try:
            for event in events:
                _tell(context, root, name, event.run_id)
                context.update_cursor(str(event.storage_id))
        except KmsError as error:
            return dg.SkipReason(str(error))
        return dg.SkipReason(f"Failed runs looked at: {len(events)}.")

    return failure


def _tell(context: dg.SensorEvaluationContext, root: Path, name: str, run_id: str) -> None:
    project = load_project(root)
    topic = project.graph(name).topic
    if not topic.on_failure:
        return
    with closing(Warehouse(project)) as warehouse, warehouse.session() as session:
        migrate(session)
        failures = failures_of(session, name, run_id)
    told = context.instance.daemon_cursor_storage
    for failed in failures:
        key = f"kms/on_failure/{name}/{failed.workflow}/{failed.day}"
        if told.get_cursor_values({key}).get(key) != failed.identity:
            on_failure(project, topic, failed, context.log.info, context.log.error)
            told.set_cursor_values({key: failed.identity})
