"""What a period and a table cost when they have hardly any rows."""

from benchmarks.bench import Kms, Released, day
from benchmarks.measures import ROUNDS, ratio, require_same_table, take_turns
from benchmarks.orders import write_day


def catch_up(bench, days=365):
    files = _write_tiny_days(bench, "files", ["orders"], days)
    contenders = Kms(bench, "today", files), Released(bench, "released", files)
    costs = take_turns(contenders, ROUNDS, lambda kms, _: kms.load_afresh(days - 1))
    require_same_table(*contenders)
    ours, theirs = (cost.seconds for cost in costs)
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
