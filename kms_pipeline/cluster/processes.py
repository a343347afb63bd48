"""Finds and ends the private cluster's processes.

They are recognised by their command lines, because the number in a pid file may have been reused.
"""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from kms_pipeline.spec.errors import TransientError

CLEAN_STOP_SECONDS = 120
FORCED_STOP_SECONDS = 10


def end_servers(*settings: str) -> bool:
    """Shuts down the servers that were started with one of these settings. False if there was none."""
    servers = [process for process, words in _postgres_processes() if set(settings) & set(words)]
    if not _end(servers, signal.SIGINT, CLEAN_STOP_SECONDS):
        _force(servers, signal.SIGQUIT, signal.SIGKILL)
    return bool(servers)


def end_backends(cluster_name: str) -> bool:
    """Ends what a killed server left behind: a backend lives on until its statement is done."""
    title = f"postgres: {cluster_name}: "
    backends = [process for process, words in _postgres_processes() if " ".join(words).startswith(title)]
    _force(backends, signal.SIGKILL)
    return bool(backends)


def is_started_by_hand(pid_file: Path) -> bool:
    """Whether the file names a live server that kms did not start, such as one from pg_ctl."""
    return any(
        str(process.pid) == pid_file.read_text().partition("\n")[0]
        and not words[0].startswith("postgres:")
        and not any(word.startswith("cluster_name=kms-") for word in words)
        for process, words in _postgres_processes()
    )


def _postgres_processes() -> list[tuple[psutil.Process, list[str]]]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.name().startswith("postgres") and (words := process.cmdline()):
                found.append((process, words))
    return found


def _force(processes: list[psutil.Process], *signals: signal.Signals) -> None:
    """Committed work is safe: the next start recovers it from the write-ahead log."""
    if not any(_end(processes, number, FORCED_STOP_SECONDS) for number in signals):
        pids = ", ".join(str(process.pid) for process in processes if _is_alive(process))
        raise TransientError(
            f"The private cluster's processes {pids} do not end. Check the disk, and try again."
        )


def _end(processes: list[psutil.Process], number: signal.Signals, seconds: float) -> bool:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            try:
                process.send_signal(number)
            except psutil.AccessDenied:
                raise PermissionError(1, f"process {process.pid} is another user's") from None
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _is_alive(process: psutil.Process) -> bool:
    try:
        # In a container with no init, nobody reaps a process that has ended.
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
