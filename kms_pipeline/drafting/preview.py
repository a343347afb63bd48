"""Shows how a file would be read, with each value in one spelling however the file has it."""

import csv
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from pathlib import Path
from tempfile import SpooledTemporaryFile
from types import SimpleNamespace
from typing import IO

from kms_pipeline.parse import Batch, read
from kms_pipeline.parse.values.canonical import canonical
from kms_pipeline.spec.workflows import Workflow

Row = tuple[str | None, ...]


class Preview:
    def __init__(self, path: Path, stage: Workflow, day: date) -> None:
        self._name, self._table, self._zone = path.name, stage.table, stage.topic.zone
        self._reading = read(path, path.name, stage.table, day=day, timezone=stage.topic.timezone)
        self.good = self.rejected = 0

    def write_csv(self, out: IO[str], messages: IO[str]) -> None:
        with _when_whole(out) as held:
            # A writer quotes a value with a lone CR only if its own lines end with CRLF.
            writer = csv.writer(SimpleNamespace(write=lambda line: held.write(line[:-2] + "\n")))
            writer.writerow(self._table.columns)
            for batch in self._reading:
                writer.writerows(self._rows(batch))
                for reject in batch.rejects:
                    column = f"{reject.column}: " if reject.column else ""
                    print(f"{self._name}:{reject.line}: {column}{reject.reason}", file=messages)
        counts = f"{self.good + self.rejected:,} rows read: {self.good:,} good, {self.rejected:,} rejected."
        print(*self._reading.notes, counts, sep="\n", file=messages)

    def write_json(self, out: IO[str]) -> None:
        rejects = []
        with _when_whole(out) as held:
            held.write('{"rows": [')
            comma = ""
            for batch in self._reading:
                rejects += [asdict(reject) for reject in batch.rejects]
                for row in self._rows(batch):
                    held.write(f"{comma}\n{_json(dict(zip(self._table.columns, row, strict=True)))}")
                    comma = ","
            held.write(f'],\n"rejects": {_json(rejects)},\n"notes": {_json(self._reading.notes)}}}\n')

    def _rows(self, batch: Batch) -> Iterator[Row]:
        self.good += batch.rows.num_rows
        self.rejected += len(batch.rejects)
        columns = (
            [value and canonical(value, column.type, self._zone) for value in batch.rows[name].to_pylist()]
            for name, column in self._table.columns.items()
        )
        return zip(*columns, strict=True)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


@contextmanager
def _when_whole(out: IO[str]) -> Iterator[IO[str]]:
    """A file can be refused after its last row, and then none of its rows should have been shown."""
    with SpooledTemporaryFile(10_000_000, "w+", encoding="utf-8", newline="") as held:
        yield held
        held.seek(0)
        shutil.copyfileobj(held, out)
