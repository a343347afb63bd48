"""Refined by a Python function: the changed rows as a DataFrame, and its result as a table."""

import io
import json
from collections.abc import Callable
from datetime import date
from typing import Any

import pandas as pd
import pyarrow as pa

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relation, Relations
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import Columns, stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.form import form_of
from kms_pipeline.tables.refined import check_columns

# Nullable types, since a plain column with one null would turn large keys into inexact floats.
_DTYPES = {
    "smallint": "Int64",
    "integer": "Int64",
    "bigint": "Int64",
    "boolean": "boolean",
    "double precision": "float64",
    "timestamp without time zone": "datetime64[us]",
    "timestamp with time zone": "datetime64[us, UTC]",
}
_NUMBERS = ("bigint", "double precision", "numeric")
_SQL_TYPES: list[tuple[Callable[[Any], bool], str]] = [
    (pa.types.is_boolean, "boolean"),
    (pa.types.is_integer, "bigint"),
    (pa.types.is_floating, "double precision"),
    (pa.types.is_decimal, "numeric"),
    (pa.types.is_date, "date"),
    (pa.types.is_time, "time without time zone"),
    (lambda type_: pa.types.is_timestamp(type_) and type_.tz, "timestamp with time zone"),
    (pa.types.is_timestamp, "timestamp without time zone"),
    (pa.types.is_duration, "interval"),
    (pa.types.is_nested, "jsonb"),
]


def read_changed(session: Session, workflow: Workflow, day: date, changed: str) -> pd.DataFrame:
    types = stored_columns(session, Relations.of(workflow).raw)
    rows = session.rows(f"SELECT * FROM {changed} AS changed", **workflow.topic.calendar.parameters(day))
    return pd.DataFrame(
        {
            name: pd.Series([row[index] for row in rows], dtype=_DTYPES.get(type_, object))
            for index, (name, type_) in enumerate(types.items())
            if name in workflow.table.raw_columns or name in ("_data_date", "_period_start", "_embryo")
        }
    )


def store_result(
    session: Session, workflow: Workflow, given: pd.DataFrame, frame: object
) -> tuple[Relation, Columns]:
    """Copies the function's result into a scratch table."""
    if not isinstance(frame, pd.DataFrame):
        raise KmsError(f"the function returned {type(frame).__name__}. It should return a DataFrame.")
    if any(name in workflow.table.key for name in frame.index.names):
        frame = frame.reset_index()
    if not frame.columns.is_unique or not all(isinstance(name, str) for name in frame.columns):
        raise KmsError("the function's result needs one name for each column")
    names = Relations.of(workflow)
    raw, stored = stored_columns(session, names.raw), stored_columns(session, names.refined)
    columns = check_columns(
        workflow,
        {
            name: _sql_type(frame[name], given.get(name), raw.get(name), stored.get(name))
            for name in frame.columns
        },
    )
    derived = form_of(session, workflow).scratch("derived", columns)
    fields = [[_field(value, type_) for value in frame[name].tolist()] for name, type_ in columns.items()]
    lines = "".join(",".join(row) + "\n" for row in zip(*fields, strict=True))
    session.copy(f"COPY {derived} FROM STDIN (FORMAT csv)", io.BytesIO(lines.encode()))
    return derived, columns


def _sql_type(
    values: "pd.Series[Any]", given: "pd.Series[Any] | None", raw: str | None, stored: str | None
) -> str:
    """pandas changes a column's type with its values, so what is known already counts first."""
    present = values.dropna()
    inferred = _inferred(present)
    if present.empty:
        return stored or raw or inferred
    if raw and given is not None and not given.dropna().empty and inferred == _inferred(given.dropna()):
        return {"bigint": "bigint", "numeric": "numeric"}.get(inferred, "text" if "varying" in raw else raw)
    whole = inferred == "bigint" or (inferred == "double precision" and (present % 1 == 0).all())
    if stored in _NUMBERS and inferred in _NUMBERS:
        return stored if whole or stored != "bigint" else "numeric"
    return inferred


def _inferred(values: "pd.Series[Any]") -> str:
    try:
        type_ = pa.array(values).type
    except (pa.ArrowException, OverflowError):
        return "jsonb" if isinstance(values.iloc[0], dict | list) else "text"
    return next((sql for fits, sql in _SQL_TYPES if fits(type_)), "text")


def _field(value: Any, type_: str) -> str:
    if not isinstance(value, dict | list | tuple) and pd.isna(value):
        return ""
    if type_ == "jsonb":
        value = json.dumps(value, default=str)
    elif type_ == "bigint":
        value = int(value)
    return '"' + str(value).replace('"', '""') + '"'
