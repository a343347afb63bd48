"""Reads a file's content as a table, for the tests of this folder."""

import tempfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from kms_pipeline.parse import Batch, Reject, read
from kms_pipeline.parse.values.canonical import canonical
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.table import Table

DAY = date(2022, 4, 1)
ZONE = "Europe/Berlin"


@dataclass
class Result:
    rows: list[tuple]
    lines: list[int]
    rejects: list[Reject]
    defaults: int
    absent: frozenset[str]
    notes: list[str]
    batches: list[Batch]

    @property
    def rejected(self):
        return [(reject.line, reject.column) for reject in self.rejects]


def parse(content, columns, *, name="f.csv", optional=(), **options) -> Result:
    if "key" in options:
        options["delivery"] = "delta"
    table = Table.model_validate({"columns": columns, **options})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "archived")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        reading = read(path, name, table, day=DAY, timezone=ZONE, optional=frozenset(optional))
        batches = list(reading)
    records = [record for batch in batches for record in batch.rows.to_pylist()]
    return Result(
        [
            tuple(
                record[n] and canonical(record[n], c.type, ZoneInfo(ZONE)) for n, c in table.columns.items()
            )
            for record in records
        ],
        [record["_line"] for record in records],
        [reject for batch in batches for reject in batch.rejects],
        sum(batch.defaults for batch in batches),
        reading.absent,
        reading.notes,
        batches,
    )


def refusal(content, columns, **options) -> str:
    with pytest.raises(DeliveryError) as refused:
        parse(content, columns, **options)
    return str(refused.value)


def column_file(values, delimiter=",") -> str:
    """A column `v` with these values, beside a column `n` that keeps empty ones from being blank rows."""
    quoted = (value.replace('"', '""') for value in values)
    return f"n{delimiter}v\n" + "".join(f'{n}{delimiter}"{value}"\n' for n, value in enumerate(quoted))
