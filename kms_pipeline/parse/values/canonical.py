"""The one spelling that all equal literals of a type share."""

from datetime import datetime, time
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from kms_pipeline.spec.types import INTEGER_BITS, ColumnType


def canonical(literal: str, type_: ColumnType, zone: ZoneInfo) -> str:
    if type_.kind in INTEGER_BITS:
        return str(int(literal))
    match type_.kind:
        case "numeric":
            number = Decimal(literal)
            text = format(number if number else number.copy_abs(), f".{type_.scale}f" if type_.size else "f")
            return text.rstrip("0").rstrip(".") if "." in text and not type_.size else text
        case "double":
            return repr(float(literal))
        case "time":
            return time.fromisoformat(literal).isoformat()
        case "timestamp":
            return datetime.fromisoformat(literal).isoformat(" ")
        case "timestamptz":
            try:
                return datetime.fromisoformat(literal).astimezone(zone).isoformat(" ")
            except OverflowError:  # On the first and the last day of the calendar.
                return literal
        case "uuid":
            return str(UUID(literal))
    return literal
