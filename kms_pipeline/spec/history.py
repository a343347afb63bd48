"""The options of a table's history."""

from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError, WrapSerializer

from kms_pipeline.spec.options import ColumnName, Options


class History(Options):
    valid_from: str | None = None
    version_key: ColumnName | None = None


def _read_switch(value: Any) -> Any:
    if isinstance(value, dict | History):
        return value
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValidationError:
        raise ValueError(
            f"'{value}' is neither true nor false. To date the versions by a column, write {{valid_from: {value}}}."
        ) from None


# A history without options is dumped as `true`, because stored fingerprints are made of that.
HistoryOption = Annotated[
    History | None,
    BeforeValidator(_read_switch, json_schema_input_type=bool | History),
    WrapSerializer(lambda value, dump: value is not None and (dump(value) or True)),
]
