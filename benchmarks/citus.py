"""A large day on one server in both forms of the writes, and on a coordinator with two workers beside it."""

import os
from statistics import median
from unittest.mock import patch

from benchmarks.bench import KMS, Bench, Kms, day, query
from benchmarks.measures import MILLION, ratio, same_table, write_days
from kms_pipeline import cluster
from kms_pipeline.cluster.data_directory import tuning
from kms_pipeline_tests.citus import nodes

ROWS = int(os.environ.get("KMS_BENCH_ROWS") or MILLION)


class Portable(Kms):
    def load(self, number):
        return self.timed(KMS, "run", "--until", day(number), KMS_TEST_FORM="portable")


class OneServer(Bench):
    """The same PostgreSQL as the cluster's, without Citus."""

    def __init__(self, bench):
        self.work = bench.work

    def __enter__(self):
        with patch.dict(os.environ, KMS_POSTGRES_BIN=nodes.PROGRAMS):
            self.url = cluster.start(self.work / "one_server")
        return self

    def __exit__(self, *_):
        cluster.stop(self.work / "one_server")


class Coordinator(Bench):
    def __init__(self, bench, running):
        self.work, self.url = bench.work, running.url

    def database(self, name):
        return self.url


class Sharded(Kms):
    def __init__(self, bench, files, running):
        super().__init__(Coordinator(bench, running), "sharded", files)
        self.edit(lambda topic: topic.replace("    key:", "    distribute: key\n    key:"))
        self._nodes, self._used = running.all, []

    def load(self, number):
        before = self._cpu_seconds()
        cost = super().load(number)
        self._used.append([now - then for now, then in zip(self._cpu_seconds(), before, strict=True)])
        return cost

    def _cpu_seconds(self):
        coordinator, *workers = (node.cpu_seconds() for node in self._nodes)
        return sum(os.times()[2:4]), coordinator, sum(workers)

    def shares(self):
        """What the manual's estimate starts from."""
        client, coordinator, workers = map(median, zip(*self._used[1:], strict=True))
        stored = self.count("raw_size_bytes") + self.count("refined_size_bytes")
        return (
            f"CPU seconds of a day: kms {client:.1f}, coordinator {coordinator:.1f}, workers {workers:.1f}. "
            f"Bytes of a row: {self.file(1).stat().st_size / ROWS:.0f} in the file, "
            f"{stored / self.count('raw_after_count'):.0f} in raw and refined."
        )

    def settle(self):
        for node in self._nodes:
            node.query("VACUUM ANALYZE")
            node.query("CHECKPOINT")


def portable_form(bench):
    files = write_days(bench, "form_files", ROWS, ROWS)
    usual, portable = same_table("Both forms", Kms(bench, "usual", files), Portable(bench, "portable", files))
    yield ratio(f"A day of {ROWS:,} rows, against the portable form on the same server", usual, portable, 1)


def citus(bench):
    if not nodes.PROGRAMS:
        print(f"Skipped, {nodes.WITHOUT_PROGRAMS}.", flush=True)
        return
    files = write_days(bench, "citus_files", ROWS, ROWS)
    # One shard for each worker, since all share the machine's cores.
    with OneServer(bench) as server, nodes.citus(tuning() | {"citus.shard_count": "2"}) as running:
        [(version,)] = query(running.url, "SELECT version() || ', ' || citus_version()")
        print(version, flush=True)
        shards = Sharded(bench, files, running)
        sharded, single = same_table("Citus and one server", shards, Kms(server, "single", files))
        print(shards.shares(), flush=True)
    yield ratio(f"A day of {ROWS:,} rows on Citus with two workers, against one server", sharded, single, 1)
