"""Where Dagster keeps what the sensors log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import dagster as dg

from kms_pipeline.defs.home import TICK_DAYS, served_root
from kms_pipeline.defs.internals import CapturedLogContext, LocalComputeLogManager

_PRUNE_EVERY = 3600  # seconds
_pruned_at: dict[Path, float] = {}


class TickLogs(LocalComputeLogManager):
    """Keeps the logs of ticks in the project's `.kms`, and no output of runs.

    The output of users' code reaches a run's log as events, with its secrets hidden.
    """

    @classmethod
    def config_type(cls) -> Any:
        return {"project": dg.Field(dg.StringSource, is_required=False)}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        root = Path(config_value.get("project") or served_root())
        return cls(str(root / ".kms/dagster/ticks"), inst_data=inst_data)

    @contextmanager
    def capture_logs(self, log_key: Sequence[str]) -> Iterator[CapturedLogContext]:
        yield CapturedLogContext(log_key)

    def is_capture_complete(self, log_key: Sequence[str]) -> bool:
        return True

    def open_log_stream(self, log_key: Sequence[str], io_type: Any) -> Any:
        """Dagster deletes old ticks, and would leave their files."""
        folder, now = Path(self.get_captured_local_path(log_key, "err")).parent, time.time()
        if now - _pruned_at.get(folder, 0) > _PRUNE_EVERY:
            _pruned_at[folder] = now
            for file in folder.glob("*.err"):
                if now - file.stat().st_mtime > TICK_DAYS * 86_400:
                    file.unlink()
        return super().open_log_stream(log_key, io_type)
