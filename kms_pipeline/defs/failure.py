"""The sensor `<topic>_failure`: it runs `on_failure` for the workflows that have failed."""

from pathlib import Path

import dagster as dg

from kms_pipeline.alerts.hooks import run_on_failure
from kms_pipeline.defs.home import tick_seconds
from kms_pipeline.defs.tick_warehouse import tick_warehouse
from kms_pipeline.spec.errors import KmsError


def failure_sensor(root: Path, name: str) -> dg.SensorDefinition:
    """It is no `run_failure_sensor`, since the warehouse remembers the failures, also those of `kms run`."""

    @dg.sensor(
        name=f"{name}_failure",
        description=f"Runs on_failure for each workflow of {name} that fails.",
        minimum_interval_seconds=tick_seconds(),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def failure(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        try:
            with tick_warehouse(root) as warehouse:
                graph = warehouse.project.graph(name)
                count = run_on_failure(warehouse, graph, context.log.info, context.log.error)
        except KmsError as error:
            return dg.SkipReason(str(error))
        return dg.SkipReason(f"New failures for which on_failure ran: {count}.")

    return failure
