"""Shows how a file would be read, with each value in one spelling however the file has it."""

import csv
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from types import SimpleNamespace
from typing import IO

from kms_pipeline.parse import Batch, Reject, read
from kms_pipeline.parse.batch import printable
from kms_pipeline.parse.sidecars import Sidecars
from kms_pipeline.parse.values.canonical import canonical
from kms_pipeline.spec.workflows import Workflow

Row = tuple[str | None, ...]

_FIRST_ROWS = 5
_REJECT_KEYS = ("line", "column", "reason", "record", "key")


class Preview:
    def __init__(self, path: Path, stage: Workflow, day: date) -> None:
        self._path, self._table, self._day, self._topic = path, stage.table, day, stage.topic
        self._zone = stage.topic.zone
        self._notes: list[str] = []
        self.good = self.rejected = 0
        self.possible_deletions = 0
        """The rejected rows that load after all if they meet `delete_when`, which takes a database to tell."""

    def _batches(self) -> Iterator[Batch]:
        """Sidecars are sought beside the file."""
        path, table = self._path, self._table
        beside = [one.name for one in path.parent.iterdir()] if table.sidecars(path.name) else []
        sidecars = Sidecars(table, self._day, beside, lambda name: nullcontext(path.parent / name))
        lacking = sidecars.before(path.name, path)
        reading = read(path, path.name, table, day=self._day, timezone=self._topic.timezone)
        yield from reading
        sidecars.after(path.name, reading.totals)
        if "*" not in (table.file or ""):  # Otherwise a sidecar's totals may be those of several files.
            sidecars.finish()
        self._notes = [*reading.notes, *lacking, *filter(None, [reading.assumption])]
        if self.possible_deletions:
            self._notes.append(
                f"{self.possible_deletions:,} of the rejected rows load if they meet 'delete_when'."
            )

    @property
    def _counts(self) -> str:
        return f"{self.good + self.rejected:,} rows read: {self.good:,} good, {self.rejected:,} rejected."

    def write_csv(self, out: IO[str], messages: IO[str], *, for_spreadsheet: bool = False) -> None:
        texts = [
            column.type.is_text or column.type.kind == "jsonb" for column in self._table.columns.values()
        ]
        with _when_whole(out) as held:
            # A writer quotes a value with a lone CR only if its own lines end with CRLF.
            writer = csv.writer(SimpleNamespace(write=lambda line: held.write(line[:-2] + "\n")))
            writer.writerow(
                map(_as_no_formula, self._table.columns) if for_spreadsheet else self._table.columns
            )
            for batch in self._batches():
                rows: Iterable[Row] = self._rows(batch)
                if for_spreadsheet:
                    rows = (
                        tuple(
                            v and _as_no_formula(v) if is_text else v
                            for v, is_text in zip(row, texts, strict=True)
                        )
                        for row in rows
                    )
                if out.isatty():
                    rows = (tuple(value and printable(value) for value in row) for row in rows)
                writer.writerows(rows)
                for reject in batch.rejects:
                    print(self._described(reject), file=messages)
        print(*map(printable, self._notes), self._counts, sep="\n", file=messages)

    def write_json(self, out: IO[str]) -> None:
        rejects = []
        dump = partial(_json, for_terminal=out.isatty())
        with _when_whole(out) as held:
            held.write('{"rows": [')
            comma = ""
            for batch in self._batches():
                rejects += [
                    {name: getattr(reject, name) for name in _REJECT_KEYS} for reject in batch.rejects
                ]
                for row in self._rows(batch):
                    held.write(f"{comma}\n{dump(dict(zip(self._table.columns, row, strict=True)))}")
                    comma = ","
            held.write(f'],\n"rejects": {dump(rejects)},\n"notes": {dump(self._notes)}}}\n')

    def first_rows(self) -> str:
        """A short table for a person to look over, with the first rejects and the counts of the whole file."""
        rows: list[Row] = []
        rejects: list[Reject] = []
        for batch in self._batches():
            shown = batch.rows.slice(0, max(0, _FIRST_ROWS - len(rows)))
            rows += self._rows(replace(batch, rows=shown))
            self.good += batch.rows.num_rows - shown.num_rows
            rejects += batch.rejects[: max(0, 3 - len(rejects))]
        cells = [
            [_shortened(printable(value or "")) for value in row]
            for row in (tuple(self._table.columns), *rows)
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([*lines, "", *map(self._described, rejects), self._counts])

    def _described(self, reject: Reject) -> str:
        column = f"{reject.column}: " if reject.column else ""
        return printable(f"{self._path.name}:{reject.line}: {column}{reject.reason}")

    def _rows(self, batch: Batch) -> Iterator[Row]:
        self.good += batch.rows.num_rows
        self.rejected += len(batch.rejects)
        self.possible_deletions += sum(bool(reject.values) for reject in batch.rejects)
        columns = (
            [value and canonical(value, column.type, self._zone) for value in batch.rows[name].to_pylist()]
            for name, column in self._table.columns.items()
        )
        return zip(*columns, strict=True)


def _json(value: object, *, for_terminal: bool) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return json.dumps(value) if for_terminal and not text.isprintable() else text


def _as_no_formula(text: str) -> str:
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _shortened(text: str) -> str:
    return text if len(text) <= 32 else text[:29] + "..."


@contextmanager
def _when_whole(out: IO[str]) -> Iterator[IO[str]]:
    """A file can be refused after its last row, and then none of its rows should have been shown."""
    with SpooledTemporaryFile(10_000_000, "w+", encoding="utf-8", newline="") as held:
        yield held
        held.seek(0)
        shutil.copyfileobj(held, out)
