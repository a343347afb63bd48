"""Dagster's UI, daemon and code server, as child processes of `kms up`."""

import json
import os
import signal
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psutil

from kms_pipeline.defs.home import LOCATION, write_home
from kms_pipeline.spec.project import Project
from kms_pipeline.usercode.supervisor import SupervisedProcess

_RELOAD = f'mutation {{ reloadRepositoryLocation(repositoryLocationName: "{LOCATION}") {{ __typename }} }}'
_GRACE = 15  # seconds for each step of stopping


def environment(project: Project) -> dict[str, str]:
    """The variables for any process of Dagster's that serves this project."""
    return {
        "KMS_PROJECT": str(project.root),
        "DAGSTER_HOME": str(write_home(project)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        # A tick may archive a large file that was sent again, or wait for several `on_failure` commands.
        "DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS": "600",
    }


class Services:
    def __init__(self, project: Project, host: str, port: int, url: str) -> None:
        self._url = url
        variables = environment(project)
        options = ["--host", host, "--port", str(port), "--log-level", "warning"]
        command = [sys.executable, "-W", "ignore", "-m", "dagster", "dev", *options]
        reading, writing = os.pipe()
        with os.fdopen(writing, "wb") as output:
            self._supervised = SupervisedProcess(command, Path(variables["DAGSTER_HOME"]), variables, output)
        self._process, self._is_muted = self._supervised.process, False
        self._relay = threading.Thread(target=self._relay_output, args=[reading], daemon=True)
        self._relay.start()

    @property
    def have_ended(self) -> bool:
        return self._process.poll() is not None

    def answer(self) -> bool:
        return self._ask("{ version }", seconds=5)

    def reload(self) -> bool:
        """Reloads the definitions. The daemon gets them too, since it shares the UI's code server."""
        return self._ask(_RELOAD, seconds=180)

    def stop(self) -> None:
        """Stops the daemon first, so that it starts no run and no tick loses its code server.

        Then the runs are interrupted, which rolls their loads back. What has not ended in time is killed.
        """
        # Each interrupted run would print a traceback. If Dagster has ended by itself, its output says why.
        self._is_muted = not self.have_ended
        with closing(self._supervised):
            self._process.send_signal(signal.SIGINT)
            _await(lambda: self.have_ended)
            for number in (signal.SIGINT, signal.SIGKILL):
                self._supervised.signal_group(number)
                _await(self._all_are_gone)
        self._relay.join(_GRACE)

    def _relay_output(self, reading: int) -> None:
        with os.fdopen(reading, errors="replace") as output:
            for line in output:
                # The pipe is drained even if the terminal is gone, or else Dagster would hang.
                with suppress(OSError):
                    print(line * (not self._is_muted), end="", file=sys.stderr, flush=True)

    def _all_are_gone(self) -> bool:
        """Searches the process group, since a code server and its runs outlive their parent."""
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) == self._process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    return False
        return True

    def _ask(self, query: str, seconds: float) -> bool:
        body = json.dumps({"query": query}).encode()
        request = urllib.request.Request(f"{self._url}/graphql", body, {"Content-Type": "application/json"})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=seconds):
                return True
        except OSError:
            return False


def _await(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _GRACE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
