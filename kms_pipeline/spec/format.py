"""The options that say how a file is read."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kms_pipeline.spec.options import (
    Many,
    OptionError,
    Options,
)


def _character(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t"}.get(value, value)
    if len(value) > 1 or not value.isascii() or value in ("\n", "\r"):
        raise ValueError(f"{value!r} should be one ASCII character")
    return value


def _encoding(value: str) -> str:
    try:
        b"a".decode(value, "ignore")
    except LookupError:
        raise ValueError(f"unknown encoding '{value}'. Try utf-8, cp1252 or utf-16.") from None
    return codecs.lookup(value).name


Character = Annotated[str, AfterValidator(_character)]


class Format(Options):
    """What is left out is detected per file."""

    delimiter: Character | None = None
    quote: Character | None = None
    escape: Character | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    null_values: Many[str] = ()
    header: bool = True
    header_rows: int = Field(1, ge=1, le=10)
    skip_rows: int = Field(0, ge=0, le=10_000)
    skip_footer: int = Field(0, ge=0)
    sheet: str | None = None
    member: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.delimiter == "":
            raise OptionError("the delimiter cannot be empty. For a tab, write: tab", "delimiter")
        if self.delimiter and self.delimiter in ('"' if self.quote is None else self.quote, self.escape):
            raise OptionError("the delimiter must differ from the quote and the escape", "delimiter")
        if self.header_rows > 1 and not self.header:
            raise OptionError("'header_rows' does not go with 'header: false'", "header_rows")
        return self
