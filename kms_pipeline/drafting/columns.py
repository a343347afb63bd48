"""Drafts the names and types of a table's columns, and a likely key."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.header import loose
from kms_pipeline.parse.values.column import ColumnReader
from kms_pipeline.parse.values.convention import votes_of
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.format import Format
from kms_pipeline.spec.options import MAX_NAME_BYTES
from kms_pipeline.spec.table import SYSTEM_COLUMNS

KEY_NAME = re.compile(r"(^|_)(id|key|code|no|number|symbol|sku)$|(nr|nummer|uuid)$|^id_")

# German spellings, and the letters that Unicode does not split into a base and an accent.
_LETTERS = str.maketrans(
    dict(
        zip(
            "äöüßæœþøłđðħı",
            ["ae", "oe", "ue", "ss", "ae", "oe", "th", "o", "l", "d", "d", "h", "i"],
            strict=True,
        )
    )
)
# Codes, telephone numbers and long account numbers only look like amounts.
_NO_AMOUNT = r"^-?0\d|^\d{19,}$|^\d+[eE]\d+$"
_SIGNED = r"^[+(]|\d-$"
_ENOUGH_ROWS = 20  # In fewer, any column may be unique by chance.


@dataclass(frozen=True)
class DraftColumn:
    name: str
    type: str
    header: str | None = None
    """The name in the file, if the column's own name would not match it."""
    required: bool = False
    remark: str = ""
    position: int | None = None
    is_unnamed: bool = False

    @property
    def options(self) -> dict[str, str | list[str]]:
        options: dict[str, str | list[str]] = {"type": self.type}
        if self.header:
            options["from"] = [self.header]
        if self.position:
            options["position"] = str(self.position)
        return options | ({"required": "true"} if self.required else {})


def named_columns(headers: Sequence[str]) -> list[DraftColumn]:
    """Text columns with names that need no quotes in SQL."""
    columns: dict[str, DraftColumn] = {}
    spellings = Counter(map(loose, headers))
    for position, header in enumerate(headers, 1):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFC", header))
        letters = unicodedata.normalize("NFKD", words.lower().translate(_LETTERS))
        base = "_".join(re.findall("[a-z0-9]+", letters.encode("ascii", "ignore").decode()))
        base = base if base[:1].isalpha() else f"column_{base or position}"
        name = base = base[: MAX_NAME_BYTES - 5].rstrip("_")
        count = 1
        while name in columns or name in SYSTEM_COLUMNS:
            count += 1
            name = f"{base}_{count}"
        is_found = loose(name) == loose(header) and spellings[loose(name)] == 1
        columns[name] = DraftColumn(name, "text", None if is_found else header or None)
    return list(columns.values())


def typed(column: DraftColumn, texts: pa.Array, format_: Format) -> DraftColumn:
    """The first type that takes every value. Sizes are left open, since tomorrow's values may be larger."""
    values = texts.drop_null()
    if not len(values):
        return replace(column, remark="empty in this file")
    kinds = ["date", "timestamp", "timestamptz", "time", "uuid"]
    # A plus or brackets are a sign, and no part of a telephone number, if there are decimals or negative values.
    is_signed = (
        arrays.matching(values, r"[.,]\d{1,4}[-)]?$|^-\d").any() or not arrays.matching(values, _SIGNED).any()
    )
    if is_signed and not arrays.matching(values, _NO_AMOUNT).any():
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
    if not is_signed and not _bad_values(values, "bigint", format_):
        remark = f"bigint, unless values such as {quoted(values[0].as_py())} are telephone numbers or codes"
    for kind in kinds:
        # The first values rule out most types at little cost.
        if len(_bad_values(values[:200], kind, format_)) > 20:
            continue
        if not (errors := _bad_values(values, kind, format_)):
            return replace(column, type=kind)
        if len(errors) <= len(values) / 10 and not remark:
            remark = f"{kind}, but for {len(errors)} of {len(values)} values, such as {quoted(errors[0])}"
    return replace(column, remark=remark or column.remark)


def _bad_values(values: pa.Array, kind: str, format_: Format) -> list[str]:
    column = Column.model_validate(kind)
    reader = ColumnReader("", column, format_, is_key=False, zone=ZoneInfo("UTC"), delimiter="")
    cleaned = reader.clean(values, None)
    votes = votes_of(cleaned.groups)
    answer = max(reader.spelled.question.answers, key=votes.__getitem__) if reader.spelled else ""
    answer = (getattr(format_, reader.spelled.question.option) if reader.spelled else "") or answer
    rows = np.array(sorted(reader.finish(cleaned, answer).reasons), np.int64)
    errors: list[str] = arrays.take(values, rows).to_pylist()
    return errors


def likely_key(columns: Sequence[DraftColumn], texts: dict[str, pa.Array]) -> tuple[list[str], str]:
    """A wrong key would drop rows as duplicates, so only the first columns and those named like one count.

    Returns the key, or else a note on what might be one.
    """
    rows = pa.table(texts)
    usable = [
        column.name
        for column in columns
        if column.type in ("text", "bigint", "uuid", "date")
        and texts[column.name].null_count <= len(rows) // 100
    ]
    named = [name for name in usable if KEY_NAME.search(name)]
    leading = [column.name for column in columns[:3] if column.name in usable]
    # Deliveries repeat a few rows, which says nothing against a column that is first and named like a key.
    candidates = [([name], 0.95) for name in named[:1] if name in leading]
    candidates += [([name], 1) for name in (*named, columns[0].name) if name in usable]
    labels = [
        one.name for one in columns[:3] if one.name in named or (one.name in leading and one.type != "bigint")
    ]
    candidates += [(list(names), 1) for size in (2, 3) for names in combinations(labels, size)]
    for key, share in candidates if len(rows) else ():
        if rows.select(key).drop_null().group_by(key).aggregate([]).num_rows >= share * len(rows):
            if len(rows) >= _ENOUGH_ROWS or _is_evident(key, texts):
                return key, ""
            return [], (
                f"No key was drafted, since {len(rows)} row(s) are too few to show one. "
                f"If no two rows may ever share {' and '.join(key)}, "
                f"give the table key: [{', '.join(key)}] and a 'delivery'."
            )
    return [], ""


def _is_evident(key: list[str], texts: dict[str, pa.Array]) -> bool:
    """Whether few rows suffice: the key is named like one, or each of its columns both varies and repeats."""
    counts = [(len(texts[name].unique()), len(texts[name])) for name in key]
    if all(KEY_NAME.search(name) for name in key):
        return counts[0][1] > 1
    return all(1 < distinct < rows for distinct, rows in counts)
