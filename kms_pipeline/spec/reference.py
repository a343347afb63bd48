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

    def pairs(self, column: str, key: tuple[str, ...]) -> dict[str, str]:
        """For each column of the referenced key, the column that holds its value.

        Columns that have the key's own names pair by name, others by their order.
        """
        own = (column, *self.with_)
        rest = iter(name for name in own if name not in key)
        return {name: name if name in own else next(rest) for name in key}
