"""A person's values, such as a name, by which other text is found to quote them. They are never stored."""

import gzip
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

from kms_pipeline.parse import arrays
from kms_pipeline.parse.formats.packing import GZIP
from kms_pipeline.sources.archived import FoundRow
from kms_pipeline.spec.format import Format
from kms_pipeline.spec.table import Table

ERASED = "[erased]"

_QUOTED = re.compile(r"""(?<!\w)(?:'[^\n]+?'|"[^\n]+?")(?!\w)""")
_SHOWN = 60  # Messages cut a value off at this length.
_PER_PATTERN = 200
_CHUNK = 1 << 22


def is_telling(text: str) -> bool:
    """Short words, small numbers and dates stand in too many places to be anybody's own."""
    if re.search(r"[^\W\d_]{2}", text):
        return len(text) >= 4
    return len(re.findall(r"\d", text)) >= 7 and not re.match(r"\d{4}-\d\d-\d\d|\d*\.\d*$|20\d{6}$", text)


def values_of(table: Table, row: FoundRow) -> Iterator[str]:
    """The texts of a row, and what the reason for its rejection quotes."""
    for name, literal in row.literals.items():
        kind = table.columns[name].type.kind if name in table.columns else ""
        if literal and kind in ("text", "varchar", "uuid"):
            yield literal
        elif literal and kind == "jsonb":
            yield from _texts(json.loads(literal))
    if row.reject:
        yield from (text[1:-1].removesuffix("...") for text in quotations(table, row.reject.reason))
        if not row.literals:
            fields = re.split(r'\s{2,}|"[^"]*"\s*:|[,;\t|"{}]|<[^>]*>', row.reject.record)
            yield from map(str.strip, fields)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def quotations(table: Table, message: str) -> set[str]:
    """What a message has in quotes, with them, unless it is a name, an option or a command, or tells nothing."""
    names, spec = {*table.columns, *Table.model_fields, *Format.model_fields}, table.model_dump_json()
    return {
        text
        for text in _QUOTED.findall(message)
        if is_telling(inner := text[1:-1])
        and inner.partition(": ")[0] not in names
        and json.dumps(inner, ensure_ascii=False) not in spec
        and not inner.startswith("kms ")
    }


class Values:
    def __init__(self, texts: Iterable[str]) -> None:
        forms = {
            form for text in texts for form in (text, text[:_SHOWN], repr(text)[1:-1], json.dumps(text)[1:-1])
        }
        self.texts = sorted(forms, key=lambda text: (-len(text), text))

    def __bool__(self) -> bool:
        return bool(self.texts)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Finds a value unless it is part of a longer word or number."""

        def bounded(text: str) -> str:
            start, end = (
                r"\d" if c.isdigit() else r"[^\W\d_]" if c.isalpha() else "" for c in (text[0], text[-1])
            )
            # In escaped text, a line break before the value ends in a letter.
            before = f"(?:(?<!{start})|(?<=\\\\[nrt]))" if start else ""
            return before + re.escape(text) + (f"(?!{end})" if end else "")

        return re.compile("|".join(map(bounded, self.texts)) or "(?!)")

    def replaced(self, text: str) -> str:
        return self.pattern.sub(ERASED, text)

    def in_sql(self) -> Iterator[str]:
        """Regular expressions for PostgreSQL that together find each text that may hold a value."""
        for start in range(0, len(self.texts), _PER_PATTERN):
            texts = self.texts[start : start + _PER_PATTERN]
            yield "|".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text[:_SHOWN]) for text in texts)

    def are_in(self, path: Path, encoding: str | None = None) -> bool:
        """Whether a file holds one as text, also inside gzip or zip."""
        codecs = {"utf-8", "cp1252", "utf-16-le", encoding or "utf-8"} - {"utf-16", "utf-8-sig"}
        forms = sorted({text[:_SHOWN].encode(codec, "replace") for text in self.texts for codec in codecs})
        patterns = [
            "|".join(
                "".join(f"\\x{byte:02x}" for byte in form) for form in forms[start : start + _PER_PATTERN]
            )
            for start in range(0, len(forms), _PER_PATTERN)
        ]
        for stream in _unpacked(path) if patterns else ():
            rest = b""
            while chunk := stream.read(_CHUNK):
                data = arrays.from_bytes([rest + chunk]).view("binary")
                if any(arrays.matching(data, f"(^|[^A-Za-z])({one})($|[^A-Za-z])")[0] for one in patterns):
                    return True
                rest = chunk[-4 * _SHOWN :]
        return False


def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        is_gzip = file.read(2) == GZIP
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                with archive.open(member) as stream:
                    yield stream
    else:
        with gzip.open(path) if is_gzip else path.open("rb") as file:
            yield cast(IO[bytes], file)
