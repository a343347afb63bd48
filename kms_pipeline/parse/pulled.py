"""Reads a file that was pulled from a hub. A row's line is its `_hub_id`.

Its values are spelled by PostgreSQL, so the options that describe a sender's file do not apply to it.
The checks do, since a row may have come by INSERT, and an instance may be stricter than its hub.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa

from kms_pipeline.parse import Batch, Reject, read
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.format import Format
from kms_pipeline.spec.table import Table

FACTS = "kms_hub"


@dataclass(frozen=True)
class Facts:
    """The metadata of a pulled file."""

    rejects: list[dict[str, Any]]
    """Records that the push rejected."""
    notes: list[str]


class PulledReading:
    """Has the interface of `parse.Reading`."""

    def __init__(
        self,
        path: Path,
        name: str,
        table: Table,
        *,
        day: date,
        timezone: str,
        optional: frozenset[str],
        check: Callable[[], None] = lambda: None,
    ) -> None:
        # It is slow to import, and most loads have no hub.
        from kms_pipeline.parse.formats.parquet import open_parquet

        self._file, self._key = open_parquet(path), table.key
        metadata = self._file.metadata
        self._facts = Facts(**json.loads(metadata.metadata[FACTS.encode()]))
        present = metadata.schema.names
        columns = {
            key: _as_pulled(column) if key in present else column.model_copy(update={"position": None})
            for key, column in table.columns.items()
        }
        columns["_hub_id"] = Column.model_validate({"type": "text"})
        format_ = Format(decimal=".", date_order="dmy")
        pulled = table.model_copy(
            update={"columns": columns, "format": format_, "records": None, "control": (), "convert": ()}
        )
        self._reading = read(path, name, pulled, day=day, timezone=timezone, optional=optional, check=check)
        self._columns = list(table.columns)

    @property
    def absent(self) -> frozenset[str]:
        return self._reading.absent

    @property
    def notes(self) -> list[str]:
        return self._facts.notes + self._reading.notes

    def __iter__(self) -> Iterator[Batch]:
        ids = None
        for batch in self._reading:
            rejects = []
            if batch.rejects:
                ids = ids or self._file.read(columns=["_hub_id"])["_hub_id"]
                rejects = [replace(one, line=int(ids[one.line - 1].as_py())) for one in batch.rejects]
            lines = batch.rows["_hub_id"].cast(pa.int64())
            yield Batch(
                batch.rows.select(self._columns).append_column("_line", lines), rejects, batch.defaults
            )
        if self._facts.rejects:
            yield Batch(pa.table({}), [self._reject(one) for one in self._facts.rejects], 0)

    def _reject(self, stored: dict[str, Any]) -> Reject:
        values = stored["values"]
        key = tuple(values[name] for name in self._key) if set(self._key) <= values.keys() else None
        return Reject(
            int(values["_hub_id"]), stored["column"], stored["reason"], stored["record"], key or None
        )


def _as_pulled(column: Column) -> Column:
    changes: dict[str, Any] = {"from_": (), "formats": (), "value": None, "strip": "", "map": {}}
    changes |= {"position": None, "scale": 0, "overpunch": False}
    if column.values and column.fallback:
        changes["values"] = (*column.values, column.fallback)  # A default need not be among them.
    return column.model_copy(update=changes)
