"""The child process of a `fetch` table: it calls the user's function and writes what that yields as Parquet."""

import json
import logging
import math
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kms_pipeline.sources.row_file import BATCH_ROWS, JsonText, write_columns
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.usercode.functions import describe_exception, load_function, open_context

Batch = dict[str, Sequence[Any]]


def _batches(result: Any) -> Iterator[Batch]:
    """Dicts are gathered across pages, so that the same rows give the same file however they were paged."""
    rows: list[dict[Any, Any]] = []
    for item in _items(result):
        if isinstance(item, Mapping):
            rows.append(dict(item))
        if rows and (len(rows) == BATCH_ROWS or not isinstance(item, Mapping)):
            yield _columns_of(rows)
            rows = []
        if not isinstance(item, Mapping):
            yield from _table_batches(item)
    if rows:
        yield _columns_of(rows)


def _items(value: Any) -> Iterator[Any]:
    """Flattens generators, dlt resources and pages into dicts and tables."""
    if isinstance(value, Mapping) or _is_frame(value) or hasattr(value, "__arrow_c_stream__"):
        yield value
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for item in value:
            yield from _items(item)
    else:
        raise KmsError(
            f"got a value of the type {type(value).__name__} in place of a row. "
            "Yield dicts, lists of dicts, DataFrames or Arrow tables."
        )


def _is_frame(value: Any) -> bool:
    pandas = sys.modules.get("pandas")  # It is slow to import, and loaded already if the function uses it.
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _columns_of(rows: list[dict[Any, Any]]) -> Batch:
    keys = list({key: None for row in rows for key in row})
    if not keys:
        raise KmsError("got dicts with no keys in place of rows.")
    return _batch(keys, ([row.get(key) for row in rows] for key in keys))


def _table_batches(table: Any) -> Iterator[Batch]:
    if _is_frame(table):
        frame = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
        if len(frame.columns) > len(table.columns) and set(table.index.names) <= set(table.columns):
            frame = table  # The index only repeats columns.
        for first in range(0, len(frame), BATCH_ROWS):
            rows = frame.iloc[first : first + BATCH_ROWS]
            yield _batch(list(frame.columns), (column.tolist() for _, column in rows.items()))
        return
    for whole in pa.RecordBatchReader.from_stream(table):
        for first in range(0, whole.num_rows, BATCH_ROWS):
            part = whole.slice(first, BATCH_ROWS)
            yield _batch(part.schema.names, (column.to_pylist(maps_as_pydicts="strict") for column in part))


def _batch(keys: Sequence[Any], columns: Iterable[list[Any]]) -> Batch:
    names = [str(key) for key in keys]
    if len(set(names)) < len(names):
        raise KmsError(f"got the column '{max(names, key=names.count)}' twice. Rename one.")
    return dict(zip(names, map(_plain_column, columns), strict=True))


def _plain_column(values: list[Any]) -> list[Any]:
    if set(map(type, values)) <= {str, int, bool, Decimal, type(None)}:
        return values
    values = list(map(_plain, values))
    # pandas holds whole numbers with gaps as floats.
    if all(v is None or (isinstance(v, float) and v.is_integer() and abs(v) < 2**53) for v in values):
        return [None if value is None else int(value) for value in values]
    return values


def _plain(value: Any, *, is_nested: bool = False) -> Any:
    """Turns the values of NumPy and pandas into Python's. NaN is their mark for an empty value."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item, is_nested=True) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, is_nested=True) for item in value]
    if isinstance(value, Decimal) and is_nested and value.is_finite():
        return JsonText(f"{value:f}")
    is_empty = (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in (
        "NAType",
        "NaTType",
    )
    return None if is_empty else value


def _main(name: str, report: str, file: str = "", *headers: str) -> None:
    """With no file, it only imports the function. An error goes into the report, and its traceback to the output."""
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    os.environ.setdefault("RUNTIME__DLTHUB_TELEMETRY", "false")
    root, function = Path.cwd(), None
    try:
        function = load_function(name, root)
        if file:
            with open_context(commit=False) as context:
                write_columns(Path(file), _batches(function(context)), headers)
    except (Exception, SystemExit) as error:
        sys.stdout.flush()
        traceback.print_exc()
        if isinstance(error, KmsError):
            message = f"{name}: {error}" if function else str(error)
        else:
            message = describe_exception(name, error, root)
        Path(report).write_text(json.dumps([message, type(error) is not KmsError]))
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
