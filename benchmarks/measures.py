"""The measures. Each yields rows of the result: what was measured, its target, the figures, and whether it is met."""

import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks.bench import KMS, ByHand, Dlt, Kms, day, query
from benchmarks.orders import write_day

MILLION = 1_000_000
DAYS = (1, 2, 3)


def write_days(bench, name, first, rows, *, days=DAYS, bad=0.0):
    """A first load, and days on top of it."""
    files = bench.folder(name)
    stored = write_day(files / f"orders_{day(0)}.csv", day(0), rows=first, stored=0)
    for number in days:
        stored = write_day(
            files / f"orders_{day(number)}.csv", day(number), rows=rows, stored=stored, bad=bad
        )
    return files


def race(*contenders):
    """They take turns. Returns each one's first load, and its median seconds and peak memory over the days."""
    costs = {contender: [] for contender in contenders}
    for number in (0, *DAYS):
        for contender in contenders:
            costs[contender].append(contender.load(number))
            contender.settle()
    return [
        (first, median(c.seconds for c in rest), max(c.megabytes for c in rest))
        for first, *rest in costs.values()
    ]


def ratio(measure, ours, theirs, most):
    return (
        measure,
        f"at most {most}",
        f"{ours / theirs:.2f} ({ours:.3g} s against {theirs:.3g} s)",
        ours <= most * theirs,
    )


def same_table(work, *contenders):
    """Races kms, the hand-written load and dlt, and returns each one's seconds."""
    results = race(*contenders)
    if len({contender.checksum() for contender in contenders}) != 1:
        sys.exit("The three loads gave different tables.")
    figures = ", ".join(
        f"{who} {s:.1f} s, {mb:.0f} MB"
        for who, (_, s, mb) in zip(("kms", "by hand", "dlt"), results, strict=True)
    )
    print(f"{work}, the same table from all three: {figures}", flush=True)
    return [seconds for _, seconds, _ in results]


def _three_ways(bench, name, rows):
    files = write_days(bench, f"{name}_files", MILLION, rows)
    contenders = [kind(bench, f"{name}_{kind.__name__.lower()}", files) for kind in (Kms, ByHand, Dlt)]
    return same_table(f"{rows:,} rows a day", *contenders)


def large_day(bench):
    kms, by_hand, _ = _three_ways(bench, "large", MILLION)
    yield ratio("A day of 1,000,000 rows, against hand-written", kms, by_hand, 1)


def small_day(bench):
    kms, _, dlt = _three_ways(bench, "small", 200_000)
    yield ratio("A day of 200,000 rows, against dlt", kms, dlt, 0.6)


def growth(bench):
    sizes = {"one": MILLION, "ten": 10 * MILLION}
    contenders = [
        Kms(bench, name, write_days(bench, f"{name}_files", rows, 200_000)) for name, rows in sizes.items()
    ]
    (first, seconds, _), (first_ten, seconds_ten, _) = race(*contenders)
    yield ratio("200,000 rows into a table ten times as large", seconds_ten, seconds, 1.5)
    yield ratio("A file of 10,000,000 rows, against 1,000,000", first_ten.seconds, first.seconds, 12)
    yield (
        "Peak memory for that file",
        "under 600 MB",
        f"{first_ten.megabytes:.0f} MB",
        first_ten.megabytes < 600,
    )


def bad_rows(bench):
    shares = {"clean": 0, "dirty": 0.01}
    contenders = [
        Kms(bench, name, write_days(bench, f"{name}_files", 200_000, MILLION, bad=bad))
        for name, bad in shares.items()
    ]
    (_, clean, _), (_, dirty, _) = race(*contenders)
    yield ratio("1,000,000 rows with 1% bad ones, against clean", dirty, clean, 1.5)


def correction(bench):
    files = write_days(bench, "days_files", 50_000, 50_000, days=range(1, 45))
    kms = Kms(bench, "days", files)
    loading = kms.load(44).seconds
    kms.settle()
    write_day(kms.file(0), day(0), rows=50_001, stored=0)
    correcting = kms.timed(KMS, "run", "shop", "--day", day(0)).seconds
    yield ratio("Correcting the first of 45 days, against loading them", correcting, loading, 1)


def idleness(bench):
    from dagster import DagsterInstance, build_sensor_context

    from kms_pipeline import build_definitions
    from kms_pipeline.defs.home import write_home
    from kms_pipeline.spec.project import load_project

    ticks, statuses = [], []
    for name, days in (("week", 7), ("years", 3 * 365)):
        kms = _with_past(bench, name, days)
        statuses.append(median(kms.timed(KMS, "status").seconds for _ in range(9)))
        definitions = build_definitions(kms.folder)
        sensor, seconds, cursor = definitions.resolve_sensor_def("shop_due"), [], None
        with DagsterInstance.from_config(str(write_home(load_project(kms.folder)))) as instance:
            for _ in range(21):
                with build_sensor_context(
                    instance=instance, definitions=definitions, cursor=cursor
                ) as context:
                    started = time.perf_counter()
                    tick = sensor.evaluate_tick(context)
                    seconds.append(time.perf_counter() - started)
                    cursor = tick.cursor
                if tick.run_requests:
                    sys.exit("The sensor was not idle.")
        ticks.append(median(seconds))
    yield ratio("An idle sensor tick, three years against a week", ticks[1], ticks[0], 2)
    yield ratio("kms status, three years against a week", statuses[1], statuses[0], 2)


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
