"""What a period and a table cost when they have hardly any rows."""

import compileall
import subprocess
import sys

from benchmarks.bench import HERE, Kms, day
from benchmarks.measures import ratio
from benchmarks.orders import write_day

RELEASE = "b381e41"


class Released(Kms):
    """The release, taken from the repository's history and run on this environment's dependencies."""

    def __init__(self, bench, name, files):
        self.code = bench.folder(f"{name}_code")
        archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, capture_output=True)
        if archive.returncode:
            sys.exit(f"The released commit {RELEASE} is not here. It takes a clone with the whole history.")
        subprocess.run(["tar", "-x", "-C", self.code], input=archive.stdout, check=True)
        compileall.compile_dir(self.code / "kms_pipeline", quiet=1)
        super().__init__(bench, name, files)

    def timed(self, *command):
        return super().timed(*command, PYTHONPATH=str(self.code))


def catch_up(bench, days=365):
    files = _write_tiny_days(bench, "files", ["orders"], days)
    contenders = Kms(bench, "today", files), Released(bench, "released", files)
    ours, theirs = (contender.load(days - 1).seconds for contender in contenders)
    if len({contender.checksum() for contender in contenders}) != 1:
        sys.exit("The two loads gave different tables.")
    yield ratio(f"A catch-up of {days} days of 10 rows, against the release", ours, theirs, 0.5)


def many_tables(bench, few=30):
    """The first day creates the tables, and the second is timed."""
    seconds = []
    for count in (10 * few, few):
        tables = [f"orders{number}" for number in range(count)]
        kms = Kms(bench, f"tables{count}", _write_tiny_days(bench, f"files{count}", tables, 2), tables=tables)
        kms.load(0)
        kms.settle()
        seconds.append(kms.load(1).seconds)
    yield ratio(f"A day of {10 * few} tables of 10 rows, against {few}", *seconds, 11)


def _write_tiny_days(bench, name, tables, days):
    files = bench.folder(name)
    for table in tables:
        for number in range(days):
            write_day(files / f"{table}_{day(number)}.csv", day(number), rows=10, stored=8 * number)
    return files
