"""Arguments that several commands take."""

import json
import math
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from kms_pipeline.spec.calendar import parse_span
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.options import parse_day
from kms_pipeline.spec.topic import Topic

ProjectOption = Annotated[
    Path | None,
    typer.Option("--project", metavar="DIR", help="The project. Default: KMS_PROJECT, else this folder."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TableArgument = Annotated[str, typer.Argument(metavar="TOPIC/TABLE")]
TopicsArgument = Annotated[list[str] | None, typer.Argument(metavar="[TOPIC]...", help="Default: all.")]


def read_day(text: str) -> date:
    try:
        return parse_day(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def read_periods(topic: Topic, text: str) -> tuple[date, date]:
    """The first and the last of the topic's periods that the text names."""
    try:
        return topic.calendar.read(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def read_until(text: str | None) -> date | None:
    """The last day or hour that the text names. Each topic turns it into a period of its own."""
    try:
        return parse_span(text)[1] if text else None
    except ValueError as error:
        raise UsageError(str(error)) from None


def print_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2, default=_plain, ensure_ascii=False))


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become text."""
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(inner) for inner in value]
    return str(Decimal(value)) if isinstance(value, float) and not math.isfinite(value) else value


def _plain(value: object) -> object:
    """A number stays a number, unless that would cost it digits."""
    if isinstance(value, Decimal) and value.is_finite():
        if value == value.to_integral_value():
            return int(value)
        if Decimal(str(float(value))) == value:
            return float(value)
    return value.hex() if isinstance(value, memoryview) else str(value)
