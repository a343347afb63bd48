"""What the profile of a delivery's contents adds to a large day."""

from benchmarks.bench import Kms
from benchmarks.measures import MILLION, ratio, repeat_day, write_days


def profiling(bench):
    files = write_days(bench, "profiling_files", MILLION, MILLION, days=[1])
    profiled, plain = (Kms(bench, name, files) for name in ("profiled", "plain"))
    with (plain.folder / "topics/shop.yaml").open("a") as spec:
        spec.write("anomalies: {columns: false}\n")
    with_profile, without = (cost.seconds for cost in repeat_day(profiled, plain))
    yield ratio("A day of 1,000,000 rows with its profile, against none", with_profile, without, 1.05)
