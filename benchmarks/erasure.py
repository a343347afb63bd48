"""What the check for erased keys adds to a large day."""

from benchmarks.bench import KMS, Kms, query
from benchmarks.measures import MILLION, ratio, repeat_day, write_days


class WithErasedKeys(Kms):
    def prepare(self):
        super().prepare()
        keys = [str(2_000_000_000 + number) for number in range(1000)]  # No delivery has them.
        self.timed(KMS, "erase", "shop/orders", "--yes", "--key", *keys)


def erased_keys(bench):
    files = write_days(bench, "erased_files", MILLION, MILLION, days=[1])
    checked, plain = WithErasedKeys(bench, "erased", files), Kms(bench, "not_erased", files)
    with_keys, without = (cost.seconds for cost in repeat_day(checked, plain))
    assert query(checked.url, "SELECT count(*) FROM etl.erasures") == [(1000,)]
    yield ratio("A day of 1,000,000 rows with 1,000 erased keys, against none", with_keys, without, 1.1)
