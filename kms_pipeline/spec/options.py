"""The base of all spec models, and the kinds of value that several options share."""

import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from kms_pipeline.spec.calendar import first_day, parse_span
from kms_pipeline.spec.errors import suggestion

MAX_NAME_BYTES = 63  # PostgreSQL cuts longer names silently

Place = tuple[str | int, ...]
T = TypeVar("T")


class OptionError(ValueError):
    """A wrong option, with its place below the model that found it."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place: Place = place


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    shorthand: ClassVar[str | None] = None
    """The option that a single value in place of the mapping stands for."""

    @model_validator(mode="before")
    @classmethod
    def _read_mapping(cls, value: Any) -> Any:
        if isinstance(value, str) and cls.shorthand:
            return {cls.shorthand: value}
        if not isinstance(value, dict):
            return value
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key in value:
            if key not in known:
                hint = suggestion(key, known)
                if value[key] is None and key.endswith(")"):
                    hint = ' Inside {...}, quote a value that holds a comma: "numeric(10,2)".'
                raise OptionError(f"unknown option '{key}'.{hint}", key)
        return {key: item for key, item in value.items() if item is not None}

    def only_one_of(self, *options: str) -> None:
        if sum(bool(getattr(self, option)) for option in options) != 1:
            raise OptionError(f"give exactly one of {', '.join(repr(option) for option in options)}")


@dataclass(frozen=True)
class Limit:
    """A number of rows, or a percentage of them."""

    amount: Decimal
    is_share: bool

    def rows(self, total: int) -> int:
        return int(self.amount * total / 100 if self.is_share else self.amount)

    def __str__(self) -> str:
        return f"{self.amount}{'%' * self.is_share}"


def parse_day(value: Any) -> date:
    """A month, a quarter, a year or an hour stands for its first day."""
    return first_day(parse_span(str(value))[0])


def _span_of_a_feed(value: Any) -> tuple[date, date]:
    """Periods are counted on from it in both directions, which 9999-12-31 for "never" leaves no room for."""
    span = parse_span(str(value))
    if not 1900 <= span[0].year <= 2999:
        raise ValueError(
            f"{value} is not in the years 1900 to 2999. For a feed with no end, leave 'end' out."
        )
    return span


def _limit(value: Any) -> Limit:
    match = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", str(value))
    if not match or Decimal(match[2] or 0) > 100:
        raise ValueError(f"'{value}' is neither a count such as 10 nor a share such as 5%")
    return Limit(Decimal(match[1] or match[2]), is_share=not match[1])


def parse_seconds(value: Any) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)?", str(value))
    if not match:
        raise ValueError(f"'{value}' is no duration. Write seconds, or 30s, 10m or 2h.")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


def _name(value: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", value):
        raise OptionError(f"'{value}' is no valid name. Use a-z, 0-9 and _, and start with a letter.")
    return _column_name(value)


def _column_name(value: str) -> str:
    if not value or value.startswith("_") or not value.isprintable():
        raise OptionError(f"{value!r} cannot name a column. Rename it, and give the header under 'from'.")
    if len(value.encode()) > MAX_NAME_BYTES:
        raise OptionError(f"the name '{value}' passes PostgreSQL's {MAX_NAME_BYTES} bytes. Shorten it.")
    return value


def _sql(value: str, info: ValidationInfo) -> str:
    if re.fullmatch(r"[^\n]+\.sql", value) and info.context:
        try:
            value = (info.context["root"] / value).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise ValueError(f"cannot read {value}: {reason}") from None
    if not value.strip():
        raise ValueError("the SQL is empty")
    return value.strip()


def _function(value: str) -> str:
    if not re.fullmatch(r"[\w.]+:\w+", value):
        raise ValueError(f"'{value}' should be module:function, such as transforms:clean")
    return value


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})

Many = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
_PERIOD = WithJsonSchema({"type": ["string", "number"], "examples": ["2022-12-31"]})
Day = Annotated[
    date, PlainValidator(lambda value: first_day(_span_of_a_feed(value)[0])), PlainSerializer(str), _PERIOD
]
Start = Annotated[
    date, PlainValidator(lambda value: _span_of_a_feed(value)[0]), PlainSerializer(str), _PERIOD
]
End = Annotated[date, PlainValidator(lambda value: _span_of_a_feed(value)[1]), PlainSerializer(str), _PERIOD]
Name = Annotated[str, AfterValidator(_name)]
ColumnName = Annotated[str, AfterValidator(_column_name)]
Sql = Annotated[str, AfterValidator(_sql)]
Function = Annotated[str, AfterValidator(_function)]
Seconds = Annotated[float, BeforeValidator(parse_seconds), _NUMBER_OR_TEXT]
RowLimit = Annotated[Limit, PlainValidator(_limit), PlainSerializer(str), _NUMBER_OR_TEXT]
