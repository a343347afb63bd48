"""What it costs to look at a warehouse in which nothing is due."""

import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks.bench import KMS, Kms, query
from benchmarks.measures import ratio
from benchmarks.orders import write_day


def idleness(bench):
    """The two take turns, because the machine's speed drifts by more than they differ."""
    both = _with_past(bench, "years", 3 * 365), _with_past(bench, "week", 7)
    statuses = [[kms.timed(KMS, "status").seconds for kms in both] for _ in range(15)]
    with closing(_ticks(both[0])) as years, closing(_ticks(both[1])) as week:
        ticks = [(next(years), next(week)) for _ in range(41)]
    for measure, pairs in {"An idle sensor tick": ticks, "kms status": statuses}.items():
        yield ratio(f"{measure}, three years against a week", *map(median, zip(*pairs, strict=True)), 2)


def _ticks(kms):
    """Yields the seconds of one tick after the other."""
    from dagster import DagsterInstance, build_sensor_context

    from kms_pipeline import build_definitions
    from kms_pipeline.defs.home import write_home
    from kms_pipeline.spec.project import load_project

    definitions = build_definitions(kms.folder)
    sensor, cursor = definitions.resolve_sensor_def("shop_due"), None
    with DagsterInstance.from_config(str(write_home(load_project(kms.folder)))) as instance:
        while True:
            with build_sensor_context(instance=instance, definitions=definitions, cursor=cursor) as context:
                started = time.perf_counter()
                tick = sensor.evaluate_tick(context)
                seconds, cursor = time.perf_counter() - started, tick.cursor
            if tick.run_requests:
                sys.exit("The sensor was not idle.")
            yield seconds


def _with_past(bench, name, days):
    """Two tables up to yesterday. Days that are older than `undo_days` are copies in the log, not real loads."""
    start = datetime.now(UTC).date() - timedelta(days=days)
    files, tables, copies = bench.folder(f"{name}_files"), ("orders", "returns"), days - 65
    for number in range(days):
        # A copy has the first day's bytes too, or it would count as a delivery that was sent again.
        like = number if number > copies else 0
        for table in tables:
            path = files / f"{table}_{start + timedelta(days=number)}.csv"
            write_day(path, start + timedelta(days=like), rows=10, stored=8 * like)
    kms = Kms(bench, name, files, start=start, tables=tables)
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
