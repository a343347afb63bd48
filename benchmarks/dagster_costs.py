"""What Dagster adds to a small period of `kms run`: `python -m benchmarks.dagster_costs`.

It counts the client's CPU time and the connections that the server accepts. A busy machine disturbs these less
than it does the clock. Each figure is the difference between a command that loads 41 days and one that loads one.
"""

import resource

from benchmarks.bench import KMS, Bench, Kms, day, query
from benchmarks.orders import write_day

DAYS = 40


def cost(kms, last):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        [(sessions,)] = query(
            kms.url, "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
        )
        return usage.ru_utime + usage.ru_stime, sessions

    before = used()
    kms.timed(KMS, "run", "--until", day(last))
    return [now - then for now, then in zip(used(), before, strict=True)]


if __name__ == "__main__":
    with Bench() as bench:
        files = bench.folder("files")
        for number in range(DAYS + 3):
            write_day(files / f"orders_{day(number)}.csv", day(number), rows=10, stored=8 * number)
        kms = Kms(bench, "small", files)
        _, one, many = (cost(kms, last) for last in (0, 1, DAYS + 2))
    seconds, connections = ((more - less) / DAYS for more, less in zip(many, one, strict=True))
    print(f"A command of one day: {one[0]:.2f} s of CPU.")
    print(f"Each further day: {seconds * 1000:.0f} ms of CPU and {connections:.1f} connections.")
