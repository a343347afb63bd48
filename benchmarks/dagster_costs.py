"""What Dagster adds to a small day of `kms run`: `python -m benchmarks.dagster_costs`.

It counts the client's CPU time, and the transactions and connections that the server has seen. A busy machine
disturbs these less than it does the clock. A further day is the difference between a command that loads 21 days
and one that loads a single day, divided by 20.
"""

import resource

from benchmarks.bench import Bench, Kms, day, query
from benchmarks.orders import write_day

DAYS = 20


def cost(kms, last):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        counted = "SELECT xact_commit, sessions FROM pg_stat_database WHERE datname = current_database()"
        return usage.ru_utime + usage.ru_stime, *query(kms.url, counted)[0]

    before = used()
    kms.load(last)
    return [now - then for now, then in zip(used(), before, strict=True)]


if __name__ == "__main__":
    with Bench() as bench:
        files = bench.folder("files")
        for number in range(DAYS + 3):
            write_day(files / f"orders_{day(number)}.csv", day(number), rows=10, stored=8 * number)
        kms = Kms(bench, "small", files)
        _, one, many = (cost(kms, last) for last in (0, 1, DAYS + 2))
    further = [(more - less) / DAYS for more, less in zip(many, one, strict=True)]
    for name, (seconds, transactions, connections) in [
        ("A command of one day", one),
        ("Each further day", further),
    ]:
        print(
            f"{name}: {seconds:.2f} s of CPU, {transactions:.0f} transactions, {connections:.0f} connections"
        )
