"""The typed values of workbooks, JSON and Parquet, as text cells."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask
from kms_pipeline.parse.values import documents
from kms_pipeline.spec.column import Column


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        # A spreadsheet works with 15 digits. After the mark, those beyond are noise from binary fractions.
        return format(value, ".15g") if abs(value) < 1e15 else np.format_float_scientific(value, trim="-")
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value, timedelta(minutes=1))
        return f"{minutes // 60:02}:{minutes % 60:02}:{str(seconds)[5:]}"
    return str(value)


def columns_of(
    values: Mapping[str, Sequence[Any]], columns: Mapping[str, Column]
) -> tuple[dict[str, pa.Array], dict[str, Mask]]:
    """A block's cells, and which of them are native."""
    cells, native = {}, {}
    for name, column in values.items():
        cells[name] = arrays.from_texts([v if type(v) is str else text_of(v) for v in column])
        type_ = columns[name].type
        if type_.is_number or type_.is_moment:
            own = (int, float, documents.Number) if type_.is_number else (date, time)
            native[name] = np.array([isinstance(value, own) for value in column], np.bool_)
    return cells, native
