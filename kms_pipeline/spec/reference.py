"""The options of a column that references another table."""

from typing import Literal

from pydantic import Field

from kms_pipeline.spec.options import ColumnName, Many, Name, Options


class Reference(Options):
    shorthand = "table"

    table: Name
    with_: Many[ColumnName] = Field((), alias="with")
    as_: ColumnName | None = Field(None, alias="as")
    unknown: Literal["embryo", "singleton", "reject", "keep"] = "embryo"
    empty: Literal["singleton", "keep"] = "singleton"
