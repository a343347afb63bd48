"""Kills and crashes at random moments of real commands, then compares the warehouse with a clean load.

`make soak` runs this as a program; its arguments are the number of faults and a seed.
"""

import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from kms_pipeline import cluster
from kms_pipeline.spec.errors import TransientError
from kms_pipeline_tests.feed import Feed, day
from kms_pipeline_tests.runner.model import HEADERS

SPEC = """
tables:
  shops:
    file: "shops_{date}.csv"
    key: [shop]
    delivery: full
    history: true
    surrogate_key: shop_sk
    max_deletes: 100%
    max_rejects: 100%
    columns: {shop: integer, size: integer}
    refined: {sql: "SELECT shop, size / 2 AS half FROM changed WHERE size IS DISTINCT FROM 3"}
  sales:
    file: "sales_{date}.csv"
    key: [sale]
    delivery: delta
    history: true
    max_rejects: 100%
    filter: sale > 0
    delete_when: size = 0
    columns:
      sale: integer
      size: integer
      shop: {type: integer, references: {table: shops, as: shop_sk}}
    refined: {columns: {half: size / 2}, drop: [size, shop, shop_sk]}
"""
DAYS = 6
COMPARE_EVERY = 20


class Soak:
    def __init__(self, root, seed):
        self.random, self.state_dir = random.Random(seed), root / ".kms"
        self.feed = Feed(root, cluster.start(self.state_dir))
        # With no URL, each command starts the private cluster again by itself.
        self.feed.write("kms.yaml", "")
        self.feed.topic(f"redelivery: apply\n{SPEC}", days=DAYS)
        self.struck = Counter()
        self.comparisons = 0
        for number in range(1, DAYS + 1):
            for table in HEADERS:
                self.send(table, number)

    def send(self, table, number):
        pick = self.random.randrange
        size = lambda: "x" if not pick(200) else pick(6)  # noqa: E731
        if table == "shops":
            rows = [f"{pick(1, 600)},{size()}" for _ in range(500)]
        else:
            rows = [f"{pick(8000)},{size()},{pick(1, 700)}" for _ in range(4000)]
        self.feed.deliver(table, number, HEADERS[table], *rows)

    def run(self, faults):
        try:
            self.feed.plan()
            while self.struck.total() < faults:
                if self.strike() and self.struck.total() % COMPARE_EVERY == 0:
                    self.compare()
            if faults % COMPARE_EVERY:
                self.compare()
        finally:
            self.feed.close()
            cluster.stop(self.state_dir)

    def strike(self):
        """One command, and one fault while it works. False if the command was over first."""
        work, arguments = self.choose_work()
        fault = self.random.choice(
            [self.kill, self.kill, self.crash_server, self.crash_backend, self.drop_connections]
        )
        process = self.feed.start(*arguments)
        while process.poll() is None and not self.backends(working=True):
            time.sleep(0.01)
        time.sleep(self.random.uniform(0, 1.2))
        struck = process.poll() is None
        if struck:
            fault(process)
            self.struck[work, fault.__name__] += 1
        _, errors = process.communicate()
        assert "Traceback" not in errors, errors
        self.check_whole()
        return struck

    def choose_work(self):
        """Each choice leaves something to do, so that the fault meets a load."""
        loaded = self.ask("SELECT count(*) FROM etl.process_log WHERE success")[0][0]
        work = self.random.choice(["load", "correction", "correction", "rebuild"]) if loaded > 2 else "load"
        if work == "rebuild":
            return work, ["rebuild", "t", "--yes"]
        if work == "load":
            if loaded == DAYS:
                self.feed.rewind(self.random.randrange(DAYS - 1))
            return work, ["run"]
        number = self.random.randint(1, loaded)
        self.send(self.random.choice(list(HEADERS)), number)
        return work, self.random.choice([["run"], ["run", "t", "--day", day(number)]])

    def backends(self, *, working=False):
        state = "AND backend_xid IS NOT NULL AND query ~ 't_(stage|raw|refined)'" if working else ""
        return self.ask(
            "SELECT pid FROM pg_stat_activity "
            f"WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() {state}"
        )

    def ask(self, sql):
        for _ in range(600):
            with suppress(TransientError):
                return self.feed.rows(sql)
            time.sleep(0.1)
        return self.feed.rows(sql)

    def kill(self, process):
        process.send_signal(signal.SIGKILL)

    def crash_server(self, _):
        server = psutil.Process(
            self.ask("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)::int")[0][0]
        )
        for process in [server, *server.children()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def crash_backend(self, _):
        """The server then ends all connections and recovers."""
        psutil.Process(self.ask("SELECT pg_backend_pid()")[0][0]).kill()

    def drop_connections(self, _):
        for (pid,) in self.backends():
            self.ask(f"SELECT pg_terminate_backend({pid})")

    def check_whole(self):
        """Straight after a fault, the tables are what the log says."""
        for table, real in (("shops", "WHERE NOT _embryo"), ("sales", "")):
            [(rows, versions, logged)] = self.ask(
                f"""
                SELECT (SELECT count(*) FROM t_raw.{table} {real}),
                       (SELECT count(*) FROM t_raw.{table}_hist WHERE valid_to IS NULL),
                       (SELECT value FROM etl.monitoring_log WHERE (subtopic, key) = ('{table}', 'raw_after_count')
                        ORDER BY data_date DESC LIMIT 1)
                """
            )
            assert rows == versions == (logged or 0)

    def compare(self):
        self.feed.kms("run")
        assert self.feed.state() == self.feed.clean_load()
        assert self.feed.rows("SELECT * FROM etl.run_log WHERE status = 'running'") == []
        self.comparisons += 1


def main(faults=200, seed=1):
    with tempfile.TemporaryDirectory() as folder:
        soak, started = Soak(Path(folder, "project"), int(seed)), time.monotonic()
        soak.run(int(faults))
    for (work, fault), number in sorted(soak.struck.items()):
        print(f"{number:4}  {fault} during a {work}")
    print(
        f"{faults} faults, {soak.comparisons} comparisons with a clean load, no difference, "
        f"{time.monotonic() - started:.0f} s"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
