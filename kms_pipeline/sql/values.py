"""The one place where values enter statements.

Drivers treat `%` and `:word` as their own, wherever they stand. Users' SQL must reach the server as
written, so only the given names are replaced here, and only outside of strings, names and comments.
"""

import json
import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache

BINARY_HEADER, BINARY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
"""What stands around the rows in COPY's binary format."""

_SHORT = 10_000  # characters
_TOKEN = re.compile(
    r"""
      (?<![\w$])[eE]'(?:[^'\\]+|\\.|'')*+'
    | '[^']*' | "[^"]*"
    | --[^\n]* | /\*.*?\*/
    | (?<![\w$])(?P<dollars>\$(?:[^\W\d]\w*)?\$).*?(?P=dollars)
    | (?<![:\w]):(?P<name>[^\W\d]\w*)
    | ;
    """,
    re.VERBOSE | re.DOTALL,
)


def bind(sql: str, replacements: Mapping[str, str]) -> str:
    """Replaces each `:name` that is given with its text."""
    pieces = list((_recent_pieces if len(sql) < _SHORT else _pieces)(sql))
    pieces[1::2] = [replacements.get(name, f":{name}") for name in pieces[1::2]]
    return "".join(pieces)


def bound(sql: str, values: Mapping[str, object]) -> str:
    """Replaces each `:name` that is given with its value as a literal."""
    return bind(sql, {name: literal(value) for name, value in values.items()}) if values else sql


def _pieces(sql: str) -> tuple[str, ...]:
    """Text and names in turn."""
    pieces, start = [], 0
    for token in _TOKEN.finditer(sql):
        if token["name"]:
            pieces += [sql[start : token.start()], token["name"]]
            start = token.end()
    return (*pieces, sql[start:])


# A small period has some hundred statements, most of them the same as the period before.
_recent_pieces = lru_cache(maxsize=512)(_pieces)


def enclosed(sql: str) -> str:
    """A user's query or condition in brackets, whether it ends in a semicolon or in a comment."""
    return "(\n" + _TOKEN.sub(lambda token: "" if token[0] == ";" else token[0], sql) + "\n)"


def storable(text: str) -> str:
    """The text with what PostgreSQL cannot hold written as escapes."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def literal(value: object) -> str:
    """Relies on standard_conforming_strings, which each session sets."""
    match value:
        case None:
            return "NULL"
        case bool() | int():
            return f"({value})"
        case float() | Decimal():
            return f"('{value}'::numeric)"
        case datetime():
            return f"('{value.isoformat()}'::timestamptz)"
        case date():
            return f"('{value.isoformat()}'::date)"
        case str():
            return "'" + storable(value).replace("'", "''") + "'"
        case dict():
            return literal(json.dumps(value, default=str, ensure_ascii=False)) + "::jsonb"
        case list() | tuple() | set() | frozenset():
            return f"ARRAY[{', '.join(map(literal, value))}]" if value else "'{}'"
    raise TypeError(f"no SQL literal for {type(value).__name__}")
