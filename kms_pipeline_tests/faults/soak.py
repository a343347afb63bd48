"""Kills and crashes at random moments of real commands, then compares the warehouse with a clean load.

`make soak` runs this as a program; its arguments are the number of faults and a seed.
"""

import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from kms_pipeline import cli, cluster
from kms_pipeline.spec.errors import TransientError
from kms_pipeline_tests.erasure.people import erase
from kms_pipeline_tests.faults.retailer import CUSTOMERS, PERIODS, Retailer
from kms_pipeline_tests.feed import Feed, with_database

ROUND = 25
"""After this many faults the warehouse is compared with a clean load, and a new one is begun."""
WORKS = ["load", "load", "correction", "correction", "rebuild", "erasure", "erasure"]

# Each command is a process of its own. It is forked from one that has done the imports, which cost the most.
_PROCESSES = multiprocessing.get_context("forkserver")
_IMPORTS = [
    "kms_pipeline.defs.launch",
    "kms_pipeline.cli.runs",
    "kms_pipeline.runner.erase",
    "kms_pipeline.parse.formats.json_document",
    "kms_pipeline.parse.formats.fixed_width",
    "kms_pipeline.quality.profile",
    "sqlglot.dialects.postgres",
    "kms_pipeline_tests.faults.retailer",
]


def _command(root, arguments):
    os.chdir(root)
    os.environ["KMS_TEST_SHORTCUTS"] = "always"  # The clean load is too small to take them.
    with (root / "output.txt").open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    sys.argv = ["kms", *map(str, arguments)]
    cli.main()


class Soak:
    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.struck, self.comparisons = Counter(), 0
        self.seconds = dict.fromkeys(WORKS, 1.0)
        """The processor time that each kind of command is expected to take."""
        self.commands = []
        _PROCESSES.set_forkserver_preload(_IMPORTS)

    def run(self, faults):
        self.server = Feed(self.folder / "server", self.start_server())
        try:
            while self.struck.total() < faults:
                self.round(min(faults, self.struck.total() + ROUND))
        except Exception as error:
            error.add_note("\n".join(["The round's commands:", *self.commands]))
            raise
        finally:
            self.server.close()
            cluster.stop(self.folder / ".kms")

    def start_server(self):
        """A killed process loses nothing that it has handed to the system, so the disk need not be waited for."""
        return cluster.start(self.folder / ".kms", {"fsync": "off"})

    def round(self, until):
        self.feed = Feed(self.folder / f"round_{self.comparisons}", self.new_database("soaked"))
        self.retailer, self.unfinished, self.commands = Retailer(self.feed, self.random), [], []
        try:
            self.catch_up()
            while self.struck.total() < until:
                self.strike()
            if self.unfinished:
                erase(self.feed, *self.unfinished, table="t/customers")
            self.catch_up()
            assert self.feed.rows("SELECT * FROM etl.run_log WHERE status = 'running'") == []
            self.retailer.compare(self.new_database("clean"))
            self.comparisons += 1
        finally:
            self.feed.close()

    def new_database(self, name):
        self.server.close()
        self.server.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        self.server.execute(f"CREATE DATABASE {name}")
        return with_database(self.server.url, name)

    def start(self, *arguments):
        self.commands.append(" ".join(map(str, ["kms", *arguments])))
        process = _PROCESSES.Process(target=_command, args=(self.feed.root, arguments))
        process.start()
        return process

    def await_end(self, process):
        process.join()
        output = (self.feed.root / "output.txt").read_text()
        assert "Traceback" not in output, output

    def catch_up(self):
        """Loads all that is due in this process, which spares Dagster's runs."""
        self.commands.append("kms run")
        failures = [(one.step, one.message) for one in self.feed.run().problems if one.result == "failed"]
        assert not failures, failures

    def strike(self):
        """One command, and one fault while it works, unless the command is over first."""
        work = self.random.choice(WORKS)
        fault = self.random.choice(
            [self.kill, self.kill, self.crash_server, self.crash_backend, self.drop_connections]
        )
        process = self.start(*self.prepare(work))
        if self.await_moment(process, work):
            fault(process)
            self.struck[work, fault.__name__] += 1
            self.commands[-1] += f"  # {fault.__name__}"
        self.await_end(process)
        if work == "erasure" and process.exitcode == 0:
            self.unfinished.pop()
        self.await_server()
        self.retailer.check_whole()

    def prepare(self, work):
        """Leaves something to do, so that the fault meets a load. Most commands also meet what earlier faults left."""
        retailer, topic = self.retailer, self.random.choice(["t", "t", *PERIODS])
        if work == "rebuild":
            return ["rebuild", topic, "--yes"]
        if work == "correction":
            period = retailer.send_again(topic)
            return self.random.choice([["run"], ["run", topic, "--day", period]])
        if work == "erasure":
            if not self.unfinished or self.random.random() < 0.3:
                retailer.erased.append(self.random.randrange(1, CUSTOMERS))
                self.unfinished.append(retailer.erased[-1])
            return ["erase", "t/customers", "--key", self.unfinished[-1], "--yes"]
        self.catch_up()  # A correction that is left over has to be made while undo_days reaches it.
        if retailer.sent["t"] == len(PERIODS["t"]):
            period = retailer.spelled(topic, retailer.recent_period(topic))
            self.await_end(process := self.start("rewind", topic, "--to", period, "--yes"))
            assert process.exitcode == 0
        for topic in PERIODS:
            retailer.send_next(topic)
        return ["run"]

    def await_moment(self, process, work):
        """Processor time measures a command's progress, so a busy machine does not move the moment."""
        moment, used = self.random.uniform(0, self.seconds[work]), 0
        with suppress(psutil.NoSuchProcess):
            watched = psutil.Process(process.pid)
            while process.is_alive() and (used := sum(watched.cpu_times()[:2])) < moment:
                time.sleep(0.01)
        self.seconds[work] = self.seconds[work] * 1.1 if process.is_alive() else max(used, 0.2)
        return process.is_alive()

    def await_server(self):
        for feed in (self.feed, self.server):
            feed.close()
        for _ in range(600):
            with suppress(TransientError):
                self.start_server()
                return self.feed.rows("SELECT")
            time.sleep(0.1)
        return self.feed.rows("SELECT")

    def kill(self, process):
        process.kill()

    def crash_server(self, _):
        pid = self.feed.value("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)::int")
        server = psutil.Process(pid)
        for process in [server, *server.children()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def crash_backend(self, _):
        """The server then ends all connections and recovers."""
        backend = psutil.Process(self.feed.value("SELECT pg_backend_pid()"))
        backend.kill()
        backend.wait()

    def drop_connections(self, _):
        self.feed.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )


def main(faults=500, seed=1):
    with tempfile.TemporaryDirectory() as folder:
        soak, started = Soak(Path(folder), int(seed)), time.monotonic()
        soak.run(int(faults))
    for (work, fault), number in sorted(soak.struck.items()):
        print(f"{number:4}  {fault} during {'an' if work[0] == 'e' else 'a'} {work}")
    print(
        f"{faults} faults, {soak.comparisons} comparisons with a clean load, no difference, "
        f"{time.monotonic() - started:.0f} s"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
