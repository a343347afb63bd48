"""The options of a column that references a table."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kms_pipeline.spec.options import ColumnName, Many, OptionError, Options


def _table_path(value: str) -> str:
    if not re.fullmatch(r"([a-z][a-z0-9_]*/)?[a-z][a-z0-9_]*", value):
        raise OptionError(f"'{value}' is no valid name. Write a table of this topic, or topic/table.")
    return value


class Reference(Options):
    shorthand = "table"

    table: Annotated[str, AfterValidator(_table_path)]
    with_: Many[ColumnName] = Field((), alias="with")
    as_: ColumnName | None = Field(None, alias="as")
    at: str | None = None
    unknown: Literal["embryo", "singleton", "reject", "keep"] = "embryo"
    empty: Literal["singleton", "keep"] = "singleton"
    on_erase: Literal["keep", "delete"] = "keep"

    @property
    def other_topic(self) -> str | None:
        return self.table.rpartition("/")[0] or None

    @property
    def repoints(self) -> bool:
        """Whether a later delivery of the referenced table can change the value of `as`."""
        return bool(self.as_ and (self.at or self.other_topic))

    def pairs(self, column: str, key: tuple[str, ...]) -> dict[str, str]:
        """For each column of the referenced key, the column that holds its value.

        Columns that have the key's own names pair by name, others by their order.
        """
        own = (column, *self.with_)
        rest = iter(name for name in own if name not in key)
        return {name: name if name in own else next(rest) for name in key}

    @model_validator(mode="before")
    @classmethod
    def _keep_unknown_keys_of_other_topics(cls, value: Any) -> Any:
        given = {"table": value} if isinstance(value, str) else value
        if isinstance(given, dict) and "/" in str(given.get("table")) and not given.get("unknown"):
            return {**given, "unknown": "keep"}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.other_topic and self.unknown == "embryo":
            raise OptionError(
                "another topic is never written to, so it gets no embryos. Leave 'unknown' out.", "unknown"
            )
        if self.at and not self.as_:
            raise OptionError("'at' needs 'as': the column that holds the version's key", "at")
        return self
