"""Which project Dagster serves, and the settings of its instance."""

import os
import uuid
from pathlib import Path
from typing import Any

import yaml

from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import Project, project_root

LOCATION = "kms"
TICK_DAYS = 2  # for which ticks that requested nothing are kept, and the logs of all ticks


def served_root() -> Path:
    """The project in KMS_PROJECT, else the current folder if it is a project, else the example in that folder."""
    root = project_root()
    named = os.environ.get("KMS_PROJECT") or (root / "topics").is_dir() or (root / "kms.yaml").exists()
    if not named and not (root / "kms-demo").is_dir():
        raise UsageError(f"{root} is not a project. Name one in KMS_PROJECT, or create the example: kms demo")
    return root if named else root / "kms-demo"


def tick_seconds() -> int:
    text = os.environ.get("KMS_SENSOR_SECONDS") or "30"
    if not text.isdecimal() or not int(text):
        raise UsageError(f"KMS_SENSOR_SECONDS is '{text}'. It takes a whole number of seconds, such as 30.")
    return int(text)


def instance_settings() -> dict[str, Any]:
    """The file `dagster.yaml` in the checkout holds the same settings, with their reasons."""
    return {
        "storage": {"custom": {"module": "kms_pipeline.defs.storage", "class": "ProjectStorage"}},
        "compute_logs": {"module": "kms_pipeline.defs.tick_logs", "class": "TickLogs"},
        "sensors": {"use_threads": True, "num_workers": 16},
        "concurrency": {"pools": {"default_limit": 1, "granularity": "run"}},
        "run_coordinator": {
            "module": "dagster",
            "class": "QueuedRunCoordinator",
            "config": {"dequeue_interval_seconds": 1},
        },
        "python_logs": {"python_log_level": "INFO"},
        "retention": {"sensor": {"purge_after_days": {"skipped": TICK_DAYS}}},
        "run_monitoring": {"enabled": False},
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
    }


def write_home(project: Project) -> Path:
    """The project's DAGSTER_HOME. Its files hold no secret: those are read when they are needed."""
    settings = instance_settings()
    for part in (settings["storage"]["custom"], settings["compute_logs"]):
        part["config"] = {"project": str(project.root)}
    settings["instance_class"] = {"module": "kms_pipeline.defs.internals", "class": "ProjectInstance"}
    if os.environ.get("KMS_BROKER_URL"):
        settings["run_launcher"] = {"module": "kms_pipeline.defs.workers", "class": "WorkerLauncher"}
        settings["concurrency"]["runs"] = {"max_concurrent_runs": -1}  # The workers are the limit.
    location = {
        "module_name": "kms_pipeline.definitions",
        "location_name": LOCATION,
        "working_directory": str(project.root),
    }
    home = project.state_dir / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    _write(home / "dagster.yaml", settings)
    _write(home / "workspace.yaml", {"load_from": [{"python_module": location}]})
    return home


def _write(path: Path, content: dict[str, Any]) -> None:
    """Replaces the file atomically, since another command may be reading it."""
    text = "# Written by kms, which overwrites any change.\n" + yaml.safe_dump(content)
    if not path.exists() or path.read_text() != text:
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_text(text)
        draft.replace(path)
