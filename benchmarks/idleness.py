"""What it costs to look at a warehouse in which nothing is due."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks.bench import KMS, Kms, query
from benchmarks.measures import VERSIONS, ratio
from benchmarks.orders import write_day
from benchmarks.sensors import median_ticks

PASTS = {"years": 3 * 365, "week": 7}


def idleness(bench):
    """All take turns, because the machine's speed drifts by more than they differ."""
    contenders = [
        _with_past(bench, kind, f"{kind.__name__.lower()}_{name}", days)
        for kind in VERSIONS
        for name, days in PASTS.items()
    ]
    statuses = [[kms.timed(KMS, "status").seconds for kms in contenders] for _ in range(31)]
    measures = {
        "An idle sensor tick": median_ticks(contenders),
        "kms status": map(median, zip(*statuses, strict=True)),
    }
    for measure, (years, week, *released) in measures.items():
        yield ratio(f"{measure}, three years against a week", years, week, 2, released=released)


def _with_past(bench, kind, name, days):
    """Two tables up to yesterday. Days that are older than `undo_days` are copies in the log, not real loads."""
    start = datetime.now(UTC).date() - timedelta(days=days)
    files, tables, copies = bench.folder(f"{name}_files"), ("orders", "returns"), days - 65
    for number in range(days):
        # A copy has the first day's bytes too, or it would count as a delivery that was sent again.
        like = number if number > copies else 0
        for table in tables:
            path = files / f"{table}_{start + timedelta(days=number)}.csv"
            write_day(path, start + timedelta(days=like), rows=10, stored=8 * like)
    kms = kind(bench, name, files, start=start, tables=tables)
    kms.timed(KMS, "run", "--until", start)
    for log in ("etl_log", "monitoring_log"):
        query(
            kms.url,
            f"""
            INSERT INTO etl.{log}
            SELECT copy.* FROM etl.{log} AS log, generate_series(1, {copies}) AS n,
                 jsonb_populate_record(log, jsonb_build_object('data_date', data_date + n)) AS copy
            """,
        )
    kms.timed(KMS, "run")
    kms.settle()
    return kms


def imports(bench):
    kms = Kms(bench, "imports", bench.folder("imports_files"))
    commands = ("--help", "validate", "status")
    heavy = [command for command in commands if " dagster\n" in _import_log(kms.folder, command)]
    yield (
        "kms --help, validate and status",
        "no Dagster",
        f"imported by: {', '.join(heavy) or 'none'}",
        not heavy,
    )


def _import_log(folder, command):
    return subprocess.run(
        [sys.executable, "-X", "importtime", KMS, command], cwd=folder, capture_output=True, text=True
    ).stderr
