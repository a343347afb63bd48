"""Runs the measures that are named, or all, and prints them as a table."""

import os
import sys

from benchmarks import (
    citus,
    erasure,
    fixed_costs,
    formats,
    idle_hours,
    idleness,
    measures,
    profiling,
    snapshots,
    star,
)
from benchmarks.bench import Bench, query

MEASURES = {
    measure.__name__: measure
    for measure in (
        measures.large_day,
        measures.small_day,
        snapshots.snapshot,
        snapshots.huge_snapshot,
        measures.growth,
        measures.bad_rows,
        measures.correction,
        fixed_costs.catch_up,
        fixed_costs.many_tables,
        idleness.idleness,
        idleness.imports,
        idle_hours.idle_hours,
        formats.fixed_width,
        formats.documents,
        star.back_dated,
        profiling.profiling,
        erasure.erased_keys,
        citus.portable_form,
        citus.citus,
    )
}

names = sys.argv[1:] or list(MEASURES)
if not set(names) <= MEASURES.keys():
    sys.exit(f"Choose from: {', '.join(MEASURES)}")
rows = []
for name in names:
    print(f"Measuring {name} ...", flush=True)
    with Bench() as bench:
        [(version,)] = query(bench.url, "SHOW server_version")
        for row in MEASURES[name](bench):
            print(f"{row[0]}: {row[2]}", flush=True)
            rows.append(row)
print(
    f"\nPostgreSQL {version}, {os.cpu_count()} cores\n\n| Measure | Target | Measured | |\n| --- | --- | --- | --- |"
)
for measure, target, figures, met in rows:
    print(f"| {measure} | {target} | {figures} | {'met' if met else 'MISSED'} |")
