"""Users' own code in a child process: `python` and `command` workflows, and `on_failure`."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from kms_pipeline.runner.load import Load, Task
from kms_pipeline.runner.tether import Tethered
from kms_pipeline.spec.errors import KmsError, PassingError
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.table import DATE_FIELD
from kms_pipeline.warehouse.metrics import Metrics
from kms_pipeline.warehouse.session import Session

_KEPT_OUTPUT = 64_000  # bytes, from the end
GLANCE = 0.1  # seconds between looks at the time limit


def run_custom(load: Load, session: Session, task: Task) -> None:
    """A function runs in a child process too, so that a timeout can end it and a crash harms nothing else."""
    workflow, day = task.step
    custom = workflow.custom
    command = with_day(custom.command, day) or [
        sys.executable,
        "-m",
        "kms_pipeline.runner.functions",
        str(custom.python),
    ]

    def say(line: str) -> None:
        load.listener.say(f"{workflow.name} {day}: {line}")

    with TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics.json")
        variables = {
            "KMS_TOPIC": workflow.topic.name,
            "KMS_DAY": str(day),
            "KMS_WORKFLOW": workflow.name,
            "KMS_METRICS": str(metrics),
            "KMS_TIMEZONE": workflow.topic.timezone,
            "KMS_WAREHOUSE_URL": load.warehouse.url,
        }
        if custom.python:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        run_command(command, load.project.root, variables, say, session.check_interruption)
        task.metrics = _read_metrics(metrics)


def with_day(command: Sequence[str], day: date) -> list[str]:
    return [DATE_FIELD.sub(lambda field: day.strftime(field[1] or "%Y-%m-%d"), word) for word in command]


def run_command(
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    say: Callable[[str], None],
    check: Callable[[], None],
) -> None:
    """With no shell. When `check` raises or this process dies, the command is killed together with its children."""
    with TemporaryFile() as output:
        try:
            tethered = Tethered(command, folder, variables, output)
        except OSError as error:
            raise KmsError(
                f"cannot start {command[0]}: {error.strerror}. A command is a list: a program, then its arguments"
            ) from None
        child = tethered.process
        try:
            while child.poll() is None:
                check()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(GLANCE)
        finally:
            tethered.close()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_OUTPUT))
            lines = [
                line for line in redact(output.read().decode(errors="replace")).splitlines() if line.strip()
            ]
            for line in lines:
                say(line)
    if child.returncode:
        last = f": {lines[-1][:1000]}" if lines else ""
        raise PassingError(f"it ended with exit status {child.returncode}{last}")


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
