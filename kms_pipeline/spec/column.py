"""A column's options."""

import json
import re
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal, Self
from uuid import UUID

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from kms_pipeline.spec.options import ColumnName, Day, Many, OptionError, Options
from kms_pipeline.spec.reference import Reference
from kms_pipeline.spec.types import EXAMPLES, INTEGER_BITS, ColumnType

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d(:?\d\d)?)?)?")

Type = Annotated[
    ColumnType,
    PlainValidator(lambda value: ColumnType.parse(str(value))),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "examples": EXAMPLES}),
]


@dataclass(frozen=True)
class Position:
    """A field of a delimited row or, with `last`, the characters of a fixed-width line. Both count from 1."""

    first: int
    last: int | None = None

    @classmethod
    def parse(cls, value: object) -> "Position":
        match = re.fullmatch(r"([0-9]{1,7})(?: ?[-–] ?([0-9]{1,7}))?", str(value))
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
            raise ValueError(
                f"'{value}' is no position. Write a field as 3 and characters as 19-78. Both count from 1."
            )
        return cls(int(match[1]), int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return f"{self.first}-{self.last}" if self.last else str(self.first)


PositionOption = Annotated[
    Position,
    PlainValidator(Position.parse),
    PlainSerializer(str),
    WithJsonSchema({"type": ["integer", "string"]}),
]


class Column(Options):
    shorthand = "type"

    type: Type
    from_: Many[str] = Field((), alias="from")
    was: ColumnName | None = Field(None, exclude=True)
    position: PositionOption | None = None
    scale: int = Field(0, ge=0, le=100)
    overpunch: bool = False
    strip: str = ""
    map: dict[str, str] = Field(default_factory=dict)
    value: Literal["day"] | None = None
    default: str | None = None
    required: bool = False
    optional: bool = False
    start: Day | None = None
    track: bool = True
    store: bool = True
    invalid: Literal["reject", "default"] = "reject"
    formats: Many[str] = ()
    values: Many[str] = ()
    references: Reference | None = None

    def spellings(self, name: str) -> tuple[str, ...]:
        """What a file may call the column. Files from before a rename have its former name."""
        return *self.from_, name, *filter(None, [self.was])

    @property
    def fallback(self) -> str | None:
        """The value that replaces an empty one. Only a text can be empty and yet not null."""
        return self.default if self.default or self.type.is_text else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.value and self.type.kind != "date":
            raise OptionError("a column with 'value: day' has the type date", "type")
        if self.position and (self.from_ or self.value):
            raise OptionError("give only one of 'position', 'from' and 'value'", "position")
        if self.scale and self.type.kind not in ("numeric", "double"):
            raise OptionError(
                f"'scale' gives decimals, which {self.type} does not hold. Use numeric.", "scale"
            )
        if self.overpunch and not self.type.is_number:
            raise OptionError(f"'overpunch' is for numbers, not for {self.type}", "overpunch")
        if self.formats and not self.type.is_moment:
            raise OptionError(f"'formats' is for dates and times, not for {self.type}", "formats")
        for pattern in self.formats:
            if "%" not in pattern or "%" in re.sub("%[aAbBcdfGHIjmMpSuUVwWxXyYz%]", "", pattern):
                raise OptionError(f"'{pattern}' is no strptime pattern. Write it as \"%d.%m.%Y\".", "formats")
        if self.references and not self.store:
            raise OptionError("a column with 'store: false' cannot have 'references'", "store")
        for option, values in (("default", [self.default] if self.default else []), ("values", self.values)):
            for value in values:
                if not _is_literal(value, self.type):
                    raise OptionError(
                        f"{option}: '{value}' is no {self.type}. "
                        "In a spec, write numbers as 1234.5, days as 2022-12-31, booleans as true or false.",
                        option,
                    )
        return self


def _is_literal(text: str, type_: ColumnType) -> bool:
    """Whether a value in the spec is one of this type, spelled so that PostgreSQL takes it unchanged."""
    if type_.is_text:
        return "\0" not in text and len(text) <= (type_.size or len(text))
    if type_.kind in INTEGER_BITS:
        bound: int = 2 ** (INTEGER_BITS[type_.kind] - 1)
        return bool(re.fullmatch(r"[+-]?[0-9]{1,19}", text)) and -bound <= int(text) < bound
    if type_.is_number:
        if not re.fullmatch(r"[+-]?[0-9]+(\.[0-9]+)?", text):
            return False
        decimals = len(text.partition(".")[2].rstrip("0"))
        return type_.size is None or (
            decimals <= type_.scale and abs(Decimal(text)) < 10 ** (type_.size - type_.scale)
        )
    try:
        match type_.kind:
            case "date":
                return date.fromisoformat(text).isoformat() == text
            case "time":
                return time.fromisoformat(text).tzinfo is None and ":" in text
            case "timestamp" | "timestamptz":
                has_zone = datetime.fromisoformat(text).tzinfo is not None
                return bool(_TIMESTAMP.fullmatch(text)) and (not has_zone or type_.kind == "timestamptz")
            case "uuid":
                return str(UUID(text)) == text.lower()
            case "jsonb":
                json.loads(text, parse_constant=int)  # NaN is no JSON, and int refuses it.
                return True
    except ValueError:
        return False
    return text.lower() in ("true", "false")
