"""Turns one local file into typed rows and rejects."""

import csv
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import pyarrow as pa

from kms_pipeline.deliveries.parse.batch import Batch, Reject
from kms_pipeline.spec.column import _is_literal
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.table import Table

__all__ = ["Batch", "Reading", "Reject", "read"]


class Reading:
    def __init__(self, batch: Batch, absent: frozenset[str]) -> None:
        self._batch, self.absent = batch, absent
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Batch]:
        yield self._batch


def read(
    path: Path, name: str, table: Table, *, day: date, timezone: str, optional: frozenset[str] = frozenset()
) -> Reading:
    records = csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True))
    absent = frozenset(n for n, c in table.columns.items() if not c.value) - set(records.fieldnames or ())
    for lacking in absent - optional:
        if not table.columns[lacking].optional:
            raise DeliveryError(f"{name}:1: the column '{lacking}' is missing.")
    rows, rejects, defaults = [], [], 0
    for record in records:
        row, used = {}, 0
        for key, column in table.columns.items():
            value = str(day) if column.value else (record.get(key) or "").strip() or None
            used += value is None and column.fallback is not None and key not in absent
            row[key] = value = value or column.fallback
            if (column.required or key in table.key) if value is None else not _is_literal(value, column.type):
                rejects.append(Reject(records.line_num, key, f"is no {column.type}", str(record), None))
                break
        else:
            rows.append({**row, "_line": records.line_num})
            defaults += used
    schema = pa.schema([*((key, pa.string()) for key in table.columns), ("_line", pa.int64())])
    return Reading(Batch(pa.Table.from_pylist(rows, schema), rejects, defaults), absent)
