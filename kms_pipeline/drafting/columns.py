"""Drafts a table's columns and a likely key from one file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import combinations
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays, header_names, read
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.header import loose
from kms_pipeline.parse.values.column import ColumnReader
from kms_pipeline.parse.values.convention import AmbiguityError, votes_of
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format
from kms_pipeline.spec.options import MAX_NAME_BYTES
from kms_pipeline.spec.table import MAX_COLUMNS, SYSTEM_COLUMNS, Table

SAMPLE_CELLS = 2_000_000

_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss"})
_KEY_NAME = re.compile(r"(^|_)(id|key|code|no|number|symbol|sku)$|(nr|nummer|uuid)$|^id_")
# Codes, telephone numbers and long account numbers only look like amounts.
_NO_AMOUNT = r"^(-?0\d|\+|\()|\d-$|^\d{19,}$|^\d+[eE]\d+$"


@dataclass(frozen=True)
class DraftColumn:
    name: str
    type: str
    header: str | None = None
    """The name in the file, if the column's own name would not match it."""
    required: bool = False
    remark: str = ""

    @property
    def options(self) -> dict[str, str | list[str]]:
        options: dict[str, str | list[str]] = {"type": self.type}
        if self.header:
            options["from"] = [self.header]
        return options | ({"required": "true"} if self.required else {})


def named_columns(headers: Sequence[str]) -> list[DraftColumn]:
    """Text columns with names that need no quotes in SQL."""
    columns: dict[str, DraftColumn] = {}
    spellings = Counter(map(loose, headers))
    for position, header in enumerate(headers, 1):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFC", header))
        letters = unicodedata.normalize("NFKD", words.lower().translate(_UMLAUTS))
        base = "_".join(re.findall("[a-z0-9]+", letters.encode("ascii", "ignore").decode()))
        base = base if base[:1].isalpha() else f"column_{base or position}"
        name = base = base[: MAX_NAME_BYTES - 5].rstrip("_")
        count = 1
        while name in columns or name in SYSTEM_COLUMNS:
            count += 1
            name = f"{base}_{count}"
        is_found = loose(name) == loose(header) and spellings[loose(name)] == 1
        columns[name] = DraftColumn(name, "text", None if is_found else header)
    return list(columns.values())


def draft_columns(path: Path, format_: Format) -> tuple[list[DraftColumn], list[str], list[str]]:
    """The columns, the key, and notes on what the draft leaves out."""
    names = Counter(filter(None, header_names(path, path.name, format_)))
    headers = [name for name in names if names[name] == 1][:MAX_COLUMNS]
    if not headers:
        raise DeliveryError(
            f"{path.name}: no header with names was found, so there is nothing to draft from."
        )
    notes = [f"Left out, because it names several columns: {quoted(n)}." for n in names if names[n] > 1]
    columns = named_columns(headers)
    texts = _sample(path, columns, format_)
    columns = [_typed(column, texts[column.name]) for column in columns]
    columns = _verified(path, columns, format_)
    return columns, _likely_key(columns, texts), notes


def _table(columns: Sequence[DraftColumn], format_: Format) -> Table:
    return Table.model_validate({"columns": {one.name: one.options for one in columns}, "format": format_})


def _sample(path: Path, columns: Sequence[DraftColumn], format_: Format) -> dict[str, pa.Array]:
    pieces = {column.name: [arrays.from_texts([])] for column in columns}
    cells = 0
    for batch in read(path, path.name, _table(columns, format_), day=date.today(), timezone="UTC"):
        for name, chunks in pieces.items():
            chunks += batch.rows[name].chunks
        if (cells := cells + batch.rows.num_rows * len(columns)) > SAMPLE_CELLS:
            break
    return {name: pa.concat_arrays(chunks) for name, chunks in pieces.items()}


def _typed(column: DraftColumn, texts: pa.Array) -> DraftColumn:
    """The first type that takes every value. Sizes are left open, since tomorrow's values may be larger."""
    values = texts.drop_null()
    if not len(values):
        return replace(column, remark="empty in this file")
    kinds = ["date", "timestamp", "timestamptz", "time", "uuid"]
    if not arrays.matching(values, _NO_AMOUNT).any():
        has_marks = arrays.matching(values, r"^[^.,]*[.,][^.,]*$|\.\d+,|,\d+\.").any()
        has_exponents = arrays.matching(values, r"\d[eE][-+]\d").any()
        kinds.insert(0, "double" if has_exponents else "numeric" if has_marks else "bigint")
    elif arrays.matching(values, r"^\d+$").all():
        return column
    if arrays.matching(values, r"^[a-zA-Z]{2,}$").any():
        kinds.append("boolean")
    if arrays.matching(values, r"^[\[{]").all():
        kinds.append("jsonb")
    remark = ""
    for kind in kinds:
        # The first values rule out most types at little cost.
        if len(_bad_values(values[:200], kind)) > 20:
            continue
        if not (errors := _bad_values(values, kind)):
            return replace(column, type=kind)
        if len(errors) <= len(values) / 10 and not remark:
            remark = f"{kind}, but for {len(errors)} of {len(values)} values, such as {quoted(errors[0])}"
    return replace(column, remark=remark)


def _bad_values(values: pa.Array, kind: str) -> list[str]:
    column = Column.model_validate(kind)
    reader = ColumnReader("", column, Format(), is_key=False, zone=ZoneInfo("UTC"), delimiter="")
    cleaned = reader.clean(values, None)
    votes = votes_of(cleaned.groups)
    answer = max(reader.spelled.question.answers, key=votes.__getitem__) if reader.spelled else ""
    rows = np.array(sorted(reader.finish(cleaned, answer).reasons), np.int64)
    errors: list[str] = arrays.take(values, rows).to_pylist()
    return errors


def _verified(path: Path, columns: list[DraftColumn], format_: Format) -> list[DraftColumn]:
    """Reads the whole file as a load would. A column that would lose a value, or is ambiguous, stays text."""
    while True:
        remarks: dict[str | None, str] = {}
        try:
            for batch in read(path, path.name, _table(columns, format_), day=date.today(), timezone="UTC"):
                for reject in batch.rejects:
                    remarks.setdefault(reject.column, f"but on line {reject.line}, {reject.reason}")
        except AmbiguityError as error:
            remarks[error.column] = f"if the table gets the format option '{error.option}'"
        if not any(column.name in remarks and column.type != "text" for column in columns):
            return columns
        columns = [
            replace(one, type="text", remark=f"{one.type}, {remarks[one.name]}")
            if one.name in remarks and one.type != "text"
            else one
            for one in columns
        ]


def _likely_key(columns: Sequence[DraftColumn], texts: dict[str, pa.Array]) -> list[str]:
    """A wrong key would drop rows as duplicates, so only the first columns and those named like one count."""
    rows = pa.table(texts)
    usable = [
        column.name
        for column in columns
        if column.type in ("text", "bigint", "uuid", "date")
        and texts[column.name].null_count <= len(rows) // 100
    ]
    named = [name for name in usable if _KEY_NAME.search(name)]
    leading = [column.name for column in columns[:3] if column.name in usable]
    # Deliveries repeat a few rows, which says nothing against a column that is first and named like a key.
    candidates = [([name], 0.95) for name in named[:1] if name in leading]
    candidates += [([name], 1) for name in (*named, columns[0].name) if name in usable]
    labels = [
        one.name for one in columns[:3] if one.name in named or (one.name in leading and one.type != "bigint")
    ]
    candidates += [(list(names), 1) for size in (2, 3) for names in combinations(labels, size)]
    for key, share in candidates:
        if rows.select(key).drop_null().group_by(key).aggregate([]).num_rows >= share * len(rows):
            return key
    return []
