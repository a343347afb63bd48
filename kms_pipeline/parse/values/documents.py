"""JSON, read and written so that no number and no member changes on the way."""

import json
from typing import Any

from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.limits import MAX_DEPTH


class Number(str):
    """A JSON number as it was written."""

    __slots__ = ()


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"the member {quoted(name)} is given twice")
            seen.add(name)
    return members


_DECODER = json.JSONDecoder(
    object_pairs_hook=_members, parse_float=Number, parse_int=Number, parse_constant=Number
)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def load(text: str) -> Any:
    """Raises ValueError with the cause."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg.removesuffix(' at').lower()} at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def dump(value: Any, depth: int = 0) -> str:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, Number):
        return value
    if isinstance(value, dict):
        members = [f"{dump(str(name))}: {dump(item, depth + 1)}" for name, item in value.items()]
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join([dump(item, depth + 1) for item in value])}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def check_storable(value: Any, depth: int = 0) -> None:
    """Raises ValueError for a loaded document that jsonb refuses."""
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, Number):
        digits, _, exponent = value.lower().partition("e")
        if (
            not value[-1].isdigit()
            or len(digits) > 1000
            or len(exponent) > 5
            or abs(int(exponent or 0)) > 1000
        ):
            raise ValueError(f"jsonb cannot hold the number {quoted(value)}")
    elif isinstance(value, str):
        if "\0" in value or not is_unicode(value):
            raise ValueError("jsonb cannot hold \\u0000 or half a surrogate pair")
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_storable(item, depth + 1)


def is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
