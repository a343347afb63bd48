"""The measures. Each yields rows of the result: what was measured, its target, the figures, and whether it is met."""

import sys
from statistics import median

from benchmarks.bench import KMS, ByHand, Cost, Dlt, Kms, Released, day
from benchmarks.orders import write_day

MILLION = 1_000_000
DAYS = (1, 2, 3)
MORE_DAYS = (1, 2, 3, 4, 5)
"""For the measures that are compared with the release's."""
ROUNDS = range(3)
"""Of a load that needs a fresh warehouse each time."""
MANY_ROUNDS = range(1, 10)
"""For measures that three loads leave too uncertain."""
VERSIONS = (Kms, Released)


def write_days(bench, name, first, rows, *, days=DAYS, bad=0.0):
    """A first load, and days on top of it."""
    files = bench.folder(name)
    stored = write_day(files / f"orders_{day(0)}.csv", day(0), rows=first, stored=0)
    for number in days:
        stored = write_day(
            files / f"orders_{day(number)}.csv", day(number), rows=rows, stored=stored, bad=bad
        )
    return files


def race(*contenders, days=DAYS):
    """Times the days after a first load."""
    take_turns(contenders, [0])
    return take_turns(contenders, days)


def take_turns(contenders, rounds, work=lambda contender, number: contender.load(number)):
    """Returns each one's median seconds and peak memory. Their order is reversed from round to round."""
    costs = {contender: [] for contender in contenders}
    for number in rounds:
        for contender in contenders[:: -1 if number % 2 else 1]:
            costs[contender].append(work(contender, number))
            contender.settle()
    return [
        Cost(median(cost.seconds for cost in own), max(cost.megabytes for cost in own))
        for own in costs.values()
    ]


def repeat_day(*contenders):
    """Times one day many times. Later days cost more, so the median of several would compare only two loads."""

    def second_day(kms, _):
        kms.load_afresh(0)
        kms.settle()
        return kms.load(1)

    return take_turns(contenders, MANY_ROUNDS, second_day)


def ratio(measure, ours, theirs, most, *, released=None):
    """`released` are the same two times with the release in the place of today's code."""
    figures = _quotient(ours, theirs) + (f"; the release {_quotient(*released)}" if released else "")
    return measure, f"at most {most}", figures, ours <= most * theirs


def _quotient(ours, theirs):
    return f"{ours / theirs:.2f} ({ours:.3g} s against {theirs:.3g} s)"


def require_same_table(*contenders):
    if len({contender.checksum() for contender in contenders}) != 1:
        sys.exit("The loads gave different tables.")


def same_table(work, *contenders, days=DAYS):
    """Races them, and returns each one's seconds."""
    costs = race(*contenders, days=days)
    require_same_table(*contenders)
    figures = ", ".join(
        f"{type(who).__name__} {cost.seconds:.1f} s, {cost.megabytes:.0f} MB"
        for who, cost in zip(contenders, costs, strict=True)
    )
    print(f"{work}, the same table from all: {figures}", flush=True)
    return [cost.seconds for cost in costs]


def _four_ways(bench, rows):
    files = write_days(bench, "files", MILLION, rows, days=MORE_DAYS)
    contenders = [kind(bench, f"day_{kind.__name__.lower()}", files) for kind in (Kms, ByHand, Dlt, Released)]
    return same_table(f"{rows:,} rows a day", *contenders, days=MORE_DAYS)


def large_day(bench):
    kms, by_hand, _, released = _four_ways(bench, MILLION)
    yield ratio(
        "A day of 1,000,000 rows, against hand-written", kms, by_hand, 1, released=(released, by_hand)
    )


def small_day(bench):
    kms, _, dlt, released = _four_ways(bench, 200_000)
    yield ratio("A day of 200,000 rows, against dlt", kms, dlt, 0.6, released=(released, dlt))


def _in_both_versions(bench, files):
    """Today's code for each folder of files, and then the release."""
    return [kind(bench, f"{kind.__name__.lower()}_{one.name}", one) for kind in VERSIONS for one in files]


def _paired(measure, costs, most):
    ours, theirs, *released = (cost.seconds for cost in costs)
    return ratio(measure, ours, theirs, most, released=released)


def growth(bench):
    sizes = {"ten": 10 * MILLION, "one": MILLION}
    files = [write_days(bench, name, rows, 200_000, days=MORE_DAYS) for name, rows in sizes.items()]
    contenders = _in_both_versions(bench, files)
    first = take_turns(contenders, ROUNDS, lambda kms, _: kms.load_afresh(0))
    yield _paired("200,000 rows into a table ten times as large", take_turns(contenders, MORE_DAYS), 1.5)
    yield _paired("A file of 10,000,000 rows, against 1,000,000", first, 12)
    peak, released = (cost.megabytes for cost in first[:: len(files)])
    yield (
        "Peak memory for that file",
        "under 600 MB",
        f"{peak:.0f} MB; the release {released:.0f} MB",
        peak < 600,
    )


def bad_rows(bench):
    shares = {"dirty": 0.01, "clean": 0}
    files = [write_days(bench, name, 200_000, MILLION, days=[1], bad=bad) for name, bad in shares.items()]
    costs = repeat_day(*_in_both_versions(bench, files))
    yield _paired("1,000,000 rows with 1% bad ones, against clean", costs, 1.5)


def correction(bench):
    files = write_days(bench, "days", 50_000, 50_000, days=range(1, 45))
    contenders = _in_both_versions(bench, [files])
    loads = {kms: [] for kms in contenders}

    def correct(kms, _):
        write_day(kms.file(0), day(0), rows=50_000, stored=0)
        loads[kms].append(kms.load_afresh(44).seconds)
        kms.settle()
        write_day(kms.file(0), day(0), rows=50_001, stored=0)
        return kms.timed(KMS, "run", "shop", "--day", day(0))

    corrections = (cost.seconds for cost in take_turns(contenders, ROUNDS, correct))
    ours, released = zip(corrections, map(median, loads.values()), strict=True)
    yield ratio("Correcting the first of 45 days, against loading them", *ours, 1, released=released)
