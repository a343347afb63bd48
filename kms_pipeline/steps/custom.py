"""Users' own code in a child process: `python` and `command` workflows, and `on_failure`."""

import json
import math
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.state.metrics import Metrics
from kms_pipeline.steps.base import Task, Work
from kms_pipeline.usercode.commands import run_command, with_day


def run_custom(work: Work, task: Task) -> None:
    """A function runs in a child process too, so that a timeout can end it and a crash harms nothing else."""
    session = work.session
    workflow, day = task.step
    custom = workflow.custom
    command = with_day(custom.command, day) or [
        sys.executable,
        "-m",
        "kms_pipeline.usercode.functions",
        str(custom.python),
    ]

    def say(line: str) -> None:
        work.listener.say(f"{workflow.name} {day}: {line}")

    with TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics.json")
        variables = {
            "KMS_TOPIC": workflow.topic.name,
            "KMS_DAY": str(day),
            "KMS_WORKFLOW": workflow.name,
            "KMS_METRICS": str(metrics),
            "KMS_TIMEZONE": workflow.topic.timezone,
            "KMS_WAREHOUSE_URL": work.warehouse.url,
        }
        if custom.python:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        run_command(command, work.project.root, variables, say, session.check_interruption)
        task.metrics = _read_metrics(metrics)


def _read_metrics(path: Path) -> Metrics:
    try:
        metrics = json.loads(path.read_bytes().strip() or b"{}") if path.exists() else {}
    except ValueError as error:
        raise KmsError(f"$KMS_METRICS holds no JSON: {error}") from None
    if not isinstance(metrics, dict) or not all(
        type(value) in (int, float) and math.isfinite(value) for value in metrics.values()
    ):
        raise KmsError(
            f'its metrics should look like {{"rows": 12}}, with finite numbers, not {str(metrics)[:200]}'
        )
    return metrics
