"""A batch as files for the archive: one for each push, and one for each period's inserted rows."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from kms_pipeline.hub.batches import Opened, period_name
from kms_pipeline.parse.limits import MAX_RECORD_BYTES
from kms_pipeline.parse.pulled import FACTS, Facts
from kms_pipeline.spec.calendar import Hour

_ROUTING = ("_push", "_data_date", "_hour", "_reject")


class _Appender(io.RawIOBase):
    """Opens the file for each write, since a day may have more pushes than a process may have open files."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._path.open("ab") as file:
            return file.write(data)


@dataclass
class _File:
    """One Parquet file while it is written."""

    path: Path
    day: str
    columns: list[str]
    push: dict[str, Any] | None
    first_id: int = 2**63
    rejects: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        schema = pa.schema([(name, pa.string()) for name in self.columns])
        self._writer = parquet.ParquetWriter(
            _Appender(self.path), schema, compression="zstd", use_dictionary=False
        )

    def add(self, rows: pa.RecordBatch) -> None:
        self.first_id = min(self.first_id, pc.min(rows["_hub_id"].cast(pa.int64())).as_py())
        if rows["_reject"].null_count < rows.num_rows:
            for row in rows.filter(pc.is_valid(rows["_reject"])).to_pylist():
                values = {name: row[name] for name in self.columns if row[name] is not None}
                self.rejects.append({**json.loads(row["_reject"]), "values": values})
            rows = rows.filter(pc.is_null(rows["_reject"]))
        self._writer.write_batch(rows.select(self.columns))

    def close(self, notes: list[str]) -> None:
        facts = Facts(self.rejects, notes)
        self._writer.add_key_value_metadata({FACTS: json.dumps(vars(facts))})
        self._writer.close()

    @property
    def rank(self) -> tuple[str, bool, int]:
        """The order of loading. Later rows win, so earlier periods and a starting state come first."""
        return self.day, not (self.push and self.push["is_start"]), self.first_id


def split(copied: Path, columns: list[str], opened: Opened, day: date, notes: list[str]) -> list[Path]:
    """Writes the files beside the copied CSV, and returns them in the order in which they load."""
    pushes = {str(push["push"]): push for push in opened.pushes}
    values = [name for name in columns if name not in _ROUTING]
    files: dict[str, _File] = {}

    def file_of(name: str) -> _File:
        if name not in files:
            push = pushes.get(name)
            present = [one for one in values if not push or one == "_hub_id" or one in push["columns"]]
            files[name] = _File(copied.with_name(name), push["day"] if push else name, present, push)
        return files[name]

    for rows in _blocks(copied, columns):
        hours = pc.utf8_lpad(rows["_hour"], 2, "0") if isinstance(day, Hour) else "00"
        origins = pc.coalesce(rows["_push"], pc.binary_join_element_wise(rows["_data_date"], hours, "_"))
        names = pc.unique(origins).to_pylist()
        for name in names:
            file_of(name).add(rows if len(names) == 1 else rows.filter(pc.equal(origins, name)))
    if not files:
        file_of(period_name(day))
    ordered = sorted(files.values(), key=lambda one: one.rank)
    for one in ordered:
        one.close(notes)
    return [one.path for one in ordered]


def _blocks(copied: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    if copied.stat().st_size:
        with csv.open_csv(
            copied,
            csv.ReadOptions(column_names=columns, block_size=2 * MAX_RECORD_BYTES),
            csv.ParseOptions(newlines_in_values=True),
            csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        ) as reader:
            yield from reader
