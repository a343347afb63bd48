"""What the check for erased keys adds to a large day."""

from benchmarks.bench import KMS, Kms
from benchmarks.measures import MILLION, race, ratio, write_days


def erased_keys(bench):
    files = write_days(bench, "erased_files", MILLION, MILLION)
    checked, plain = (Kms(bench, name, files) for name in ("erased", "not_erased"))
    keys = [str(2_000_000_000 + number) for number in range(1000)]  # No delivery has them.
    checked.timed(KMS, "erase", "shop/orders", "--yes", "--key", *keys)
    with_keys, without = (cost.seconds for cost in race(checked, plain))
    yield ratio("A day of 1,000,000 rows with 1,000 erased keys, against none", with_keys, without, 1.1)
