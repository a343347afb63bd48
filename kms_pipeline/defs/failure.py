"""The sensor `<topic>_failure`: it runs `on_failure` for the workflows that a failed run has failed in."""

from contextlib import closing
from pathlib import Path

import dagster as dg

from kms_pipeline.defs.due import tick_seconds
from kms_pipeline.runner.hooks import failures_of, on_failure
from kms_pipeline.spec.project import load_project
from kms_pipeline.warehouse.connection import Warehouse
from kms_pipeline.warehouse.migrations import migrate


def failure_sensor(root: Path, name: str) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        name=f"{name}_failure",
        description=f"Runs on_failure for each workflow of {name} that fails.",
        monitor_all_code_locations=True,  # The command line's runs come from none.
        minimum_interval_seconds=tick_seconds(),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def failure(context: dg.RunFailureSensorContext) -> None:
        project = load_project(root)
        topic = project.graph(name).topic
        if not topic.on_failure:
            return
        with closing(Warehouse(project)) as warehouse, warehouse.session() as session:
            migrate(session)
            failures = failures_of(session, name, context.dagster_run.run_id)
        told = context.instance.daemon_cursor_storage
        for failed in failures:
            key = f"kms/on_failure/{name}/{failed.workflow}/{failed.day}"
            if told.get_cursor_values({key}).get(key) != failed.identity:
                on_failure(project, topic, failed, context.log.info, context.log.error)
                told.set_cursor_values({key: failed.identity})

    return failure
