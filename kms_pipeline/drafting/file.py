"""Drafts how a table reads its files, from one of them: options, columns and a likely key."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa

from kms_pipeline.drafting.columns import KEY_NAME, DraftColumn, likely_key, named_columns, typed
from kms_pipeline.drafting.fields import fields_of
from kms_pipeline.drafting.frame import footer_rows, frame_of
from kms_pipeline.parse import Batch, Reading, arrays, read
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.header import TitlesError
from kms_pipeline.parse.outline import Outline, outline
from kms_pipeline.parse.values.convention import AmbiguityError
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.file_options import FileOptions
from kms_pipeline.spec.table import MAX_COLUMNS, Table

SAMPLE_CELLS = 2_000_000
_LAST_ROWS = 50
_FLAGS = {"decimal": "--decimal . or --decimal ,", "date_order": "--date-order dmy or --date-order mdy"}


@dataclass
class FileDraft:
    path: Path
    root: Path
    options: dict[str, Any]
    """`format`, `records` and `convert`, as a spec has them. It starts with those that the user gave."""
    columns: list[DraftColumn] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the draft has guessed or is unsure of."""

    def complete(self) -> None:
        given = FileOptions.model_validate(self.options, context={"root": self.root})
        found = outline(self.path, given)
        self.columns = (self._from_rows(found, given) if found.top else self._from_names(found))[:MAX_COLUMNS]
        if not self.columns:
            raise DeliveryError(
                f"{self.path.name}: no header with names was found, so there is nothing to draft from."
            )
        try:
            texts, last = self._sample()
        except TitlesError as error:
            self.options["format"]["skip_rows"] = error.line - 1
            texts, last = self._sample()
        may_have_footer = found.top and len(self.columns) > 1 and "skip_footer" not in self.options["format"]
        if may_have_footer and not given.records and (footer := footer_rows(last)):
            self.options["format"]["skip_footer"] = footer
            self.notes.append(
                f"The last {f'{footer} rows were' if footer > 1 else 'row was'} taken for a footer, from "
                f"{quoted(last[-footer][0])} on. If that is data, give --skip-footer 0."
            )
            texts, _ = self._sample()
        # Separators at the end of each line make a field that has neither a name nor values.
        self.columns = [
            one
            for one in self.columns
            if not (one.is_unnamed and texts[one.name].null_count == len(texts[one.name]))
        ]
        self.columns = [
            typed(one, texts[one.name], given.format) if one.type == "text" else one for one in self.columns
        ]
        self._verify()
        self.key, note = likely_key(self.columns, texts)
        self.notes += filter(None, [note])

    def _from_rows(self, found: Outline, given: FileOptions) -> list[DraftColumn]:
        frame, format_ = frame_of(found.top, given.format), self.options["format"]
        if not frame.header_rows:
            if "header" not in format_:
                self.notes.append(
                    f"Line {frame.line} looks like a row, so the file was taken to have no header. "
                    "Give the columns their names in the spec. If it is the header, give --header."
                )
            format_ |= {"header": False} | ({"skip_rows": frame.line - 1} if frame.has_titles else {})
            return named_columns([""] * len(frame.names))
        if frame.has_titles:
            self.notes.append(
                f"The header is on line {frame.line}, and the lines above it are skipped. "
                "If it is elsewhere, give --skip-rows with the number of lines above it."
            )
        if frame.header_rows > 1 and "header_rows" not in format_:
            format_["header_rows"] = frame.header_rows
            self.notes.append(
                f"Lines {frame.line} and {frame.line + 1} were taken for one header. "
                "If they are not, give --header-rows 1."
            )
        if len(frame.names) > frame.named and any(
            "".join(cells[frame.named :]).strip() for line, cells in found.top if line > frame.line
        ):
            self.notes.append(
                f"The rows are wider than the header: {len(frame.names)} fields under {frame.named} names. The names "
                "were given to the first fields. If they belong to others, give each column its 'position'."
            )
        if len(frame.names) == 1 and _looks_fixed([cells[0] for _, cells in found.top]):
            self.notes.append(
                "This may be a fixed-width file. Then declare its columns by hand, as in 'position: 19-78', "
                "and choose its lines with 'records'."
            )
        counts, columns = Counter(frame.names), named_columns(frame.names)
        for at, name in enumerate(frame.names):
            if not name or counts[name] > 1:
                remark = (
                    f"{quoted(name)} stands {counts[name]} times" if name else "it has no name in the header"
                )
                columns[at] = replace(
                    columns[at], header=None, position=at + 1, remark=remark, is_unnamed=not name
                )
        if frame.has_titles and all(one.position for one in columns):
            format_["skip_rows"] = frame.line - 1
        return columns

    def _from_names(self, found: Outline) -> list[DraftColumn]:
        if found.names:
            columns = named_columns(found.names)
            return [
                replace(one, header=None, position=at + 1) if not name or found.names.count(name) > 1 else one
                for at, (name, one) in enumerate(zip(found.names, columns, strict=True))
            ]
        if found.records:
            self.options["records"] = found.records
            others = ", ".join(f"--records {one.spelled}" for one in found.other_paths[:5])
            self.notes.append(
                f"The rows were taken from {quoted(found.records)}. "
                + (
                    f"For a table of other rows, give {others}."
                    if others
                    else "If that is wrong, give --records."
                )
            )
        above = [
            path
            for path, one in zip(found.above, named_columns(found.above), strict=True)
            if KEY_NAME.search(one.name) or "/@" in path
        ]
        fields = dict.fromkeys(above, False) | fields_of(found.objects, is_xml=found.is_xml)
        names = [f"parent {path}" if path in above and _is_plain_id(path) else path for path in fields]
        columns = named_columns(["value" if name == "." else name for name in names])
        return [
            replace(
                one,
                type="jsonb" if is_nested else "text",
                header=path if set(path) & set("./") else one.header,
            )
            for one, (path, is_nested) in zip(columns, fields.items(), strict=True)
        ]

    def _read(self) -> Reading:
        spec = self.options | {"columns": {one.name: one.options for one in self.columns}}
        table = Table.model_validate(spec, context={"root": self.root})
        return read(self.path, self.path.name, table, day=date.today(), timezone="UTC")

    def _sample(self) -> tuple[dict[str, pa.Array], list[list[str]]]:
        """The first values of each column, and the file's last rows."""
        pieces = {column.name: [arrays.from_texts([])] for column in self.columns}
        cells, last = 0, list[list[str]]()
        for batch in (reading := self._read()):
            last = [*last, *_last_rows(batch, list(pieces))][-_LAST_ROWS:]
            if cells <= SAMPLE_CELLS:
                cells += batch.rows.num_rows * len(pieces)
                for name, chunks in pieces.items():
                    chunks += batch.rows[name].chunks
        if reading.assumption and reading.assumption not in self.notes:
            self.notes.append(reading.assumption)
        return {name: pa.concat_arrays(chunks) for name, chunks in pieces.items()}, last

    def _verify(self) -> None:
        """Reads the whole file as a load would. A column that would lose a value, or is ambiguous, stays text."""
        while True:
            remarks: dict[str | None, str] = {}
            try:
                for batch in self._read():
                    for reject in batch.rejects:
                        remarks.setdefault(reject.column, f"but on line {reject.line}, {reject.reason}")
            except AmbiguityError as error:
                remarks[error.column] = (
                    f"if the table gets the format option '{error.option}' ({_FLAGS[error.option]})"
                )
            wrong = [one for one in self.columns if one.name in remarks and one.type != "text"]
            if not wrong:
                return
            self.columns = [
                replace(one, type="text", remark=f"{one.type}, {remarks[one.name]}") if one in wrong else one
                for one in self.columns
            ]


def _looks_fixed(lines: Sequence[str]) -> bool:
    """Lines are padded, or are long and alike in length. A header or trailer line may be neither."""
    lengths = Counter(len(line) for line in lines if len(line) > 24)
    return any("  " in line for line in lines) or max(lengths.values(), default=0) >= max(2, len(lines) / 2)


def _is_plain_id(path: str) -> bool:
    return path.lstrip("./@").lower() in ("id", "key", "code", "no", "nr", "number")


def _last_rows(batch: Batch, names: Sequence[str]) -> list[list[str]]:
    rows = batch.rows.slice(max(0, batch.rows.num_rows - _LAST_ROWS)).to_pylist()
    found = {row["_line"]: [row[name] or "" for name in names] for row in rows}
    found |= {reject.line: [reject.record] for reject in batch.rejects[-_LAST_ROWS:]}
    return [found[line] for line in sorted(found)]
