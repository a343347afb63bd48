"""Dagster's real UI, daemon and workers, as processes."""

import json
import os
import signal
import socket
import subprocess
import urllib.request
from contextlib import closing, contextmanager, suppress

import psutil
import psycopg2

from kms_pipeline_tests.defs.site import eventually
from kms_pipeline_tests.feed import KMS


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [opened.getsockname()[1] for opened in sockets]
    for opened in sockets:
        opened.close()
    return ports


def fetch(url, body=None):
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as answer:
        return answer.read().decode()


def graphql(url, query):
    answer = json.loads(fetch(f"{url}/graphql", json.dumps({"query": query}).encode()))
    assert "errors" not in answer, answer
    [data] = answer["data"].values()
    return data


def living(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
    return alive


class Service:
    def __init__(self, command, folder, log, env):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env={**os.environ, "KMS_SENSOR_SECONDS": "2", **env},
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition):
        """Waits, but not for a process that has died."""

        def met():
            assert self.process.poll() is None, self.output
            with suppress(OSError):
                return condition()

        return eventually(met)

    def family(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self):
        """As a power cut would. All are halted first, so that none sees another die."""
        if self.process.poll() is None:
            family = self.family()
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.send_signal(number)
            self.process.wait()


@contextmanager
def service(command, folder, log, **env):
    running = Service(command, folder, log, env)
    try:
        yield running
    finally:
        running.kill()
        print(running.output)


@contextmanager
def kms_up(feed, **env):
    """It has `url` and `dashboard`."""
    port, dashboard = free_ports(2)
    command = [KMS, "up", "--port", port, "--dashboard-port", dashboard]
    with service(command, feed.root, feed.root.parent / "up.log", **env) as up:
        up.url, up.dashboard = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        up.until(lambda: f"Dagster:   {up.url}" in up.output)
        yield up


def terminate(url, run):
    answer = graphql(url, f'mutation {{ terminateRun(runId: "{run.run_id}") {{ __typename }} }}')
    assert answer == {"__typename": "TerminateRunSuccess"}


def holding_up(table):
    """Refined waits in the middle of its transaction, for as long as a test holds the lock."""
    return table.replace("100 / price", "(SELECT 100 / price FROM pg_advisory_xact_lock_shared(price))")


@contextmanager
def held_at(feed, price):
    """Gives a function that tells whether a load is waiting at a row with this price."""
    waiting = f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = {price} AND NOT granted"
    with closing(psycopg2.connect(feed.url)) as connection:
        connection.cursor().execute(f"SELECT pg_advisory_lock({price})")
        yield lambda: feed.value(waiting)
