"""Runs the measures that are named, or all, and prints them as a table."""

import os
import sys

from benchmarks.bench import Bench, query
from benchmarks.measures import MEASURES
from benchmarks.profiling import profiling

MEASURES["profiling"] = profiling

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
