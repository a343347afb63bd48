"""Dagster's UI, daemon and code server, as child processes of `kms up`."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from typing import Any

import psutil

from kms_pipeline.defs.home import LOCATION, write_home
from kms_pipeline.spec.project import Project

_RELOAD = f'mutation {{ reloadRepositoryLocation(repositoryLocationName: "{LOCATION}") {{ __typename }} }}'
_GRACE = 15  # seconds


def environment(project: Project) -> dict[str, str]:
    """For any process of Dagster's that serves this project."""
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
        self._process = subprocess.Popen(
            [sys.executable, "-W", "ignore", "-m", "dagster", "dev", *options],
            cwd=variables["DAGSTER_HOME"],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C reaches only `kms up`, which stops these in order.
        )

    @property
    def have_ended(self) -> bool:
        return self._process.poll() is not None

    def answer(self) -> bool:
        return self._ask("{ version }", seconds=5)

    def reload(self) -> bool:
        """The daemon shares the UI's code server, and follows."""
        return self._ask(_RELOAD, seconds=180)

    def stop(self) -> None:
        """Runs are interrupted, which rolls their loads back. What has not gone in time is killed."""
        members = self._members()
        for send in (lambda member: member.send_signal(signal.SIGINT), psutil.Process.kill):
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    send(member)
            psutil.wait_procs(members, timeout=_GRACE)
            members = self._members()
        self._process.wait()

    def _members(self) -> list[psutil.Process]:
        """By session, since a code server outlives its parent."""
        members = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self._process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    members.append(process)
        return members

    def _ask(self, query: str, seconds: float) -> bool:
        body: Any = json.dumps({"query": query}).encode()
        request = urllib.request.Request(f"{self._url}/graphql", body, {"Content-Type": "application/json"})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=seconds):
                return True
        except OSError:
            return False
