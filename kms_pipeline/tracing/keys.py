"""Reads a key as a person types it."""

import csv
from zoneinfo import ZoneInfo

from kms_pipeline.parse.keys import Key, spelled
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.types import INTEGER_BITS
from kms_pipeline.spec.workflows import Workflow


def read_key(stage: Workflow, text: str) -> Key:
    """A key of several columns is written as one line of CSV."""
    table, path = stage.table, f"{stage.topic.name}/{stage.subtopic}"
    if not table.key:
        raise UsageError(
            f"{path} has no key, so a row of it cannot be named. "
            "Its rows are erased along with a table that it references with 'on_erase: delete'."
        )
    values = next(csv.reader([text], skipinitialspace=True), []) if len(table.key) > 1 else [text]
    if len(values) != len(table.key):
        raise UsageError(
            f"'{text}' is no key of {path}. Give {', '.join(table.key)} in this order, with commas between them."
        )
    key = []
    for name, value in zip(table.key, map(str.strip, values), strict=True):
        type_ = table.columns[name].type
        try:
            key.append(spelled(value, type_, ZoneInfo(stage.topic.timezone)))
            bits = INTEGER_BITS.get(type_.kind)
            if not value or "_" in value * type_.is_number or (bits and abs(int(value)) >= 2 ** (bits - 1)):
                raise ValueError(value)
        except ValueError:
            raise UsageError(
                f"'{value}' is no value of the key column '{name}', which is {type_}. "
                "Write it as the warehouse shows it."
            ) from None
    return tuple(key)
