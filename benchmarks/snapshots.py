"""A sender that exports its whole table each night, of which 1% has changed."""

import sys

from benchmarks.bench import ByHand, Dlt, Kms, day
from benchmarks.measures import DAYS, MILLION, ratio, same_table
from benchmarks.orders import write_snapshot


def _write(bench, rows, days):
    files = bench.folder("files")
    for number in (0, *days):
        write_snapshot(files / f"orders_{day(number)}.csv", number, rows=rows)
    return files


def snapshot(bench, rows=3 * MILLION):
    files = _write(bench, rows, DAYS)
    contenders = [kind(bench, f"full_{kind.__name__.lower()}", files, "full") for kind in (Kms, ByHand, Dlt)]
    kms, by_hand, _ = same_table(f"A snapshot of {rows:,} rows", *contenders)
    yield ratio(f"A snapshot of {rows:,} rows, against hand-written", kms, by_hand, 0.8)


def huge_snapshot(bench, rows=30 * MILLION):
    """Without refined, which costs the client no memory."""
    kms = Kms(bench, "huge", _write(bench, rows, [1]), delivery="full")
    kms.edit(lambda spec: spec.partition("    refined:")[0])
    first, second = kms.load(0), kms.load(1)
    if kms.count("raw_after_count") != rows:
        sys.exit("The table does not have the snapshot's rows.")
    peak = max(first.megabytes, second.megabytes)
    figures = f"{peak:.0f} MB; the first took {first.seconds:.0f} s and the second {second.seconds:.0f} s"
    yield f"Peak memory for two snapshots of {rows:,} rows", "under 1,000 MB", figures, peak < 1000
