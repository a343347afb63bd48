"""Runs on several machines: the daemon hands each run to a Celery worker, through KMS_BROKER_URL."""

import os
import warnings
from typing import Any, Self

from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tasks import create_execute_job_task

from kms_pipeline.defs.runs import WORKER_TASK
from kms_pipeline.spec.secrets import conceal_passwords

_QUEUE = "dagster"
_NO_RESULTS = "cache+memory://"  # Nothing reads results, but Celery warns if it has no backend for them.
_SETTINGS = {
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "task_ignore_result": True,
    "worker_disable_prefetch": True,  # A busy worker would reserve the next run, while another is idle.
    "worker_max_tasks_per_child": 1,  # Each run reads the spec anew.
}


class WorkerLauncher(CeleryRunLauncher):
    """It has no configuration, because Dagster shows that and the broker's URL may hold a password."""

    def __init__(self, inst_data: Any = None) -> None:
        broker = os.environ["KMS_BROKER_URL"]
        conceal_passwords(broker)
        if broker.startswith("rediss:") and "ssl_cert_reqs=" not in broker:
            # Left to itself, Celery accepts any certificate.
            broker += ("&" if "?" in broker else "?") + "ssl_cert_reqs=required&ssl_check_hostname=true"
        # dagster-celery defines the same task anew for each run that it launches.
        warnings.filterwarnings("ignore", "Task name 'execute_job' is already registered")
        super().__init__(_QUEUE, broker, _NO_RESULTS, config_source=_SETTINGS, inst_data=inst_data)

    @classmethod
    def config_type(cls) -> Any:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data)

    @property
    def supports_check_run_worker_health(self) -> bool:
        """Celery reports a killed worker's task as running, so the sensor tests the run's lock instead."""
        return False

    def terminate(self, run_id: str) -> bool:
        """Sends SIGINT, which Dagster handles, so that the load rolls back and the run is canceled."""
        run = self._instance.get_run_by_id(run_id)
        task = run and run.tags.get(WORKER_TASK)
        if not run or not task or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        self.celery.control.revoke(task, terminate=True, signal="SIGINT")
        return True


def serve_runs(at_once: int) -> None:
    """Executes runs from the broker until the process gets a signal to stop."""
    app = WorkerLauncher().celery
    create_execute_job_task(app)
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    name = f"--hostname=kms-{os.getpid()}@%h"
    app.worker_main(["--quiet", "worker", f"--concurrency={at_once}", "--loglevel=WARNING", name, *alone])
