"""The options that say where and when a table's deliveries arrive."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kms_pipeline.spec.calendar import WEEKDAYS, Weekday
from kms_pipeline.spec.file_options import FileOptions
from kms_pipeline.spec.hub import Source
from kms_pipeline.spec.options import (
    End,
    Function,
    Many,
    Name,
    OptionError,
    Options,
    Sql,
    Start,
)

DayName = Literal[Weekday, "any", "business"]
NUMBER_FIELD = "{number}"
DATE_FIELD = re.compile(r"\{date(?::([^{}]+))?\}")


def _pattern(value: str) -> str:
    if not value or re.search("[{}]", DATE_FIELD.sub("", value).replace(NUMBER_FIELD, "", 1)):
        raise ValueError(
            f"'{value}' is no name pattern. The day is written as {{date}} or {{date:%Y%m%d}}, "
            "and a batch's number once, as {number}."
        )
    return value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Pattern = Annotated[str, AfterValidator(_pattern)]
Days = Annotated[DayName, BeforeValidator(_lower)]


class Query(Options):
    url: str
    sql: Sql
    first: Sql | None = None


class Delivery(FileOptions):
    file: Pattern | None = None
    ready: Pattern | None = None
    query: Query | None = None
    fetch: Function | None = None
    source: Source | None = None
    was: Name | None = Field(None, exclude=True)
    start: Start | None = None
    end: End | None = None
    parts: Literal["all", "last"] = "all"
    missing: Literal["wait", "skip"] = "wait"
    days: Many[Days] = Field(WEEKDAYS, min_length=1)

    @property
    def is_queried(self) -> bool:
        """Whether its rows are asked for, period by period, and do not come as files."""
        return bool(self.query or self.fetch)

    @property
    def is_reference_file(self) -> bool:
        return self.file is not None and not DATE_FIELD.search(self.file) and not self.is_numbered

    @property
    def has_days_off(self) -> bool:
        """Whether there can be periods in which nothing is delivered."""
        return set(self.days) != set(WEEKDAYS) or self.is_numbered

    @property
    def is_numbered(self) -> bool:
        return NUMBER_FIELD in (self.file or "")

    @model_validator(mode="after")
    def _check_delivery(self) -> Self:
        if self.file and self.query:
            raise OptionError("give 'file' or 'query', not both", "query")
        if self.fetch and (self.file or self.query):
            raise OptionError("'fetch' takes the place of 'file' or 'query'. Give one of them.", "fetch")
        for option in ("records", "control", "convert"):
            if self.is_queried and getattr(self, option):
                raise OptionError("'records', 'control' and 'convert' go with 'file'", option)
        if self.ready and not self.file:
            raise OptionError("'ready' goes with 'file'", "ready")
        if "any" in self.days and (len(self.days) > 1 or self.is_queried):
            raise OptionError("'any' stands alone, and for a table with 'file'", "days")
        if self.parts == "last" and (not self.file or self.is_numbered):
            raise OptionError("'parts: last' goes with a 'file' that has no {number}", "parts")
        if NUMBER_FIELD in (self.file or "").rpartition("/")[0] + (self.ready or ""):
            raise OptionError(
                "{number} stands in the file's own name, and not in a folder or in 'ready'", "file"
            )
        if "business" in self.days and len(self.days) > 1:
            raise OptionError("'business' stands alone", "days")
        return self
