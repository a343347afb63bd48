"""A query's rows as a file for the archive."""

import json
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

ENDING = ".parquet"


def write_rows(file: Path, names: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]]) -> None:
    """Each value is kept as its exact text: a driver tells neither a column's type nor a number's scale."""
    schema = pa.schema([(name, pa.string()) for name in names])
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for rows in batches:
            columns = [[_text(value) for value in column] for column in zip(*rows, strict=True)]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    match value:
        case bool():
            return "true" if value else "false"
        case int():
            return str(value)
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return value.isoformat()
        case bytes() | bytearray() | memoryview():
            return "\\x" + value.hex()
        case dict() | list():
            return json.dumps(value, default=_text, ensure_ascii=False)
    return str(value)
