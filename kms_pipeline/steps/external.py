"""The steps that run users' own code in a child process: `python` and `command` workflows."""

import json
import math
import os
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.secrets import redact
from kms_pipeline.state.metrics import Metrics
from kms_pipeline.steps.base import Runnable
from kms_pipeline.usercode.commands import run_command, with_day
from kms_pipeline.usercode.functions import variables_of


class CommandStep(Runnable):
    def run(self) -> None:
        self._run(with_day(self.workflow.custom.command, self.day), {})

    def _run(self, command: list[str], variables: dict[str, str]) -> None:
        workflow, output = self.workflow, []

        def say(line: str) -> None:
            output.append(line)
            self.work.listener.say(f"{workflow.name} {self.day}: {line}")

        with TemporaryDirectory() as folder:
            metrics = Path(folder, "metrics.json")
            variables |= variables_of(workflow, self.day, self.work.warehouse.url) | {
                "KMS_METRICS": str(metrics)
            }
            try:
                run_command(command, self.work.project.root, variables, say, self.session.check_interruption)
            except KmsError as error:
                error.details = error.details or "\n".join(output)
                raise
            self.task.metrics = _read_metrics(metrics)


class FunctionStep(CommandStep):
    """A function runs in a child process too, so that a timeout can end it and a crash harms nothing else."""

    def run(self) -> None:
        with NamedTemporaryFile("r", errors="replace") as traceback:
            module, function = "kms_pipeline.usercode.functions", str(self.workflow.custom.python)
            try:
                self._run(
                    [sys.executable, "-m", module, function, traceback.name],
                    {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                )
            except KmsError as error:
                error.details = redact(traceback.read()) or error.details
                raise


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
