import resource
from datetime import date

from pyarrow import parquet

from kms_pipeline.hub.batch_files import split
from kms_pipeline.hub.batches import Opened

DAY = date(2022, 4, 1)


def test_a_day_may_have_more_pushes_than_the_process_may_have_open_files(tmp_path):
    numbers = range(300)
    copied = tmp_path / "copied.csv"
    copied.write_text("".join(f"{n},,{n},{DAY},row {n}\n" for n in numbers))
    pushes = [{"push": n, "day": str(DAY), "columns": ["name"], "is_start": False} for n in numbers]
    opened = Opened(batch=1, rows=len(numbers), missed=0, on_demand=False, pushes=pushes)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        files = split(copied, ["_push", "_reject", "_hub_id", "_data_date", "name"], opened, DAY, [])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    rows = [row for file in files for row in parquet.ParquetFile(file).read().to_pylist()]
    assert rows == [{"_hub_id": str(n), "name": f"row {n}"} for n in numbers]
