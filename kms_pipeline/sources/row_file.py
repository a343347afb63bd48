"""Writes the rows of a `query` or a `fetch` as a Parquet file for the archive."""

import json
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kms_pipeline.spec.errors import KmsError, TransientError, no_room

BATCH_ROWS = 20_000
MAX_COLUMNS = 2_000

_ARROW_TYPES: dict[type, pa.DataType] = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
_MOST_DIGITS = 76
_READS_AS_THOUSANDS = r"^-?[0-9]{1,3}\.[0-9]{3}$"


class JsonText(str):
    """JSON that is written already, and goes into a list as it is."""


@contextmanager
def temporary_row_file(table: str, period: date, place: str) -> Iterator[Path]:
    """Yields the path of a file in a temporary folder. `place` starts the message if that folder is full."""
    try:
        with tempfile.TemporaryDirectory(prefix="kms-") as folder:
            yield Path(folder, f"{table}_{period}.parquet")
    except OSError as error:
        raise TransientError(f"{place}: cannot keep its rows {no_room(error)}") from None


def write_rows(file: Path, names: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]]) -> None:
    """Values are kept as their exact text: a driver reports neither a column's type nor a number's scale.

    As text, though, the number 1.234 would be read as 1234 next to a text column with decimal commas.
    A column that holds such a number gets a number's type, in a second pass, when its scale is known.
    """
    texts = pa.schema([(name, pa.string()) for name in names])
    profiles = [_ColumnProfile() for _ in names]
    with pq.ParquetWriter(file, texts, compression="zstd") as writer:
        for rows in batches:
            columns = zip(profiles, zip(*rows, strict=True), strict=True)
            writer.write_table(
                pa.table([profile.to_text(values) for profile, values in columns], schema=texts)
            )
    typed = pa.schema([(name, profile.column_type) for name, profile in zip(names, profiles, strict=True)])
    if typed != texts:
        with (
            pq.ParquetFile(file.rename(file.with_suffix(".texts"))) as first,
            pq.ParquetWriter(file, typed, compression="zstd") as writer,
        ):
            for group in range(first.num_row_groups):
                writer.write_table(first.read_row_group(group).cast(typed))


def write_columns(
    file: Path, batches: Iterable[Mapping[str, Sequence[Any]]], if_empty: Sequence[str]
) -> None:
    """Like `write_rows`, for batches that name their own columns. A column is empty where a batch lacks it.

    With no batch at all, the file gets the columns `if_empty`.
    """
    profiles: defaultdict[str, _ColumnProfile] = defaultdict(_ColumnProfile)
    with tempfile.TemporaryFile(dir=file.parent) as spool:
        count = 0
        for batch in batches:
            if len(profiles.keys() | batch.keys()) > MAX_COLUMNS:
                raise KmsError(
                    f"the rows have more than {MAX_COLUMNS:,} different keys. Yield only those you need."
                )
            pickle.dump(
                pa.table({name: profiles[name].to_text(values) for name, values in batch.items()}), spool
            )
            count += 1
        spool.seek(0)
        schema = pa.schema(
            [(name, profiles[name].column_type) for name in list(profiles) or dict.fromkeys(if_empty)]
        )
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for texts in (pickle.load(spool) for _ in range(count)):
                present, empty = set(texts.column_names), pa.nulls(texts.num_rows, pa.string())
                columns = [texts[name] if name in present else empty for name in schema.names]
                writer.write_table(pa.table(columns, names=schema.names).cast(schema))


class _ColumnProfile:
    """Converts one column to text, and remembers what kinds of value it has held."""

    def __init__(self) -> None:
        self._kinds: set[type] = set()
        self._is_ambiguous = False
        self._is_plain = True
        self._length = self._scale = 0

    def to_text(self, values: Sequence[Any]) -> pa.Array:
        kinds = set(map(type, values)) - {type(None)}
        self._kinds |= kinds
        texts = _texts(values, kinds)
        if kinds and kinds <= {int, float, Decimal}:
            self._is_ambiguous |= pc.any(pc.match_substring_regex(texts, _READS_AS_THOUSANDS)).as_py()
            self._is_plain &= not pc.any(pc.match_substring_regex(texts, "[a-zA-Z]")).as_py()
            lengths, points = pc.binary_length(texts), pc.find_substring(texts, ".")
            decimals = pc.filter(pc.subtract(lengths, points), pc.greater_equal(points, 0))
            self._length = max(self._length, pc.max(lengths).as_py())
            self._scale = max(self._scale, (pc.max(decimals).as_py() or 1) - 1)
        return texts

    @property
    def column_type(self) -> pa.DataType:
        if not self._is_ambiguous or not self._kinds <= {int, float, Decimal}:
            return pa.string()
        if self._kinds == {float}:
            return pa.float64()
        fits = self._is_plain and self._length + self._scale <= _MOST_DIGITS
        return pa.decimal256(_MOST_DIGITS, self._scale) if fits else pa.string()


def _texts(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    """Arrow converts the common types as `_text` would, without a call for each value."""
    if kinds in ({str}, {int}, {bool}):
        with suppress(OverflowError):
            return pa.array(values, _ARROW_TYPES[next(iter(kinds))]).cast(pa.string())
    if kinds == {Decimal}:
        return pa.array([None if value is None else f"{value:f}" for value in values], pa.string())
    return pa.array([_text(value) for value in values], pa.string())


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
        case dict() | list() | tuple():
            return _json(value)
    return str(value)


def _json(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_json(_text(key))}: {_json(item)}' for key, item in value.items())}}}"
    return value if isinstance(value, JsonText) else json.dumps(value, default=_text, ensure_ascii=False)
