"""How a delimited file separates and quotes its fields."""

import re
from dataclasses import dataclass
from functools import cached_property

LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    """Empty if fields are never quoted."""
    escape: str = ""

    def split(self, data: bytes, start: int, most: int) -> tuple[list[bytes], int] | None:
        """The fields of the record that starts there, and its end; None if its quotes are wrong.

        The data ends with a line end. After `most` fields, the rest of the line is passed over.
        """
        fields: list[bytes] = []
        while match := self._field.match(data, start):
            inside, bare, end = match.group("inside", "bare", "end")
            fields.append(self._unescaped(bare) if inside is None else self._unquoted(inside))
            start = match.end()
            if end != self.delimiter.encode():
                return fields, start
            if len(fields) == most and (rest := LINE.match(data, start)):
                return fields, rest.end()
        return None

    def is_open(self, data: bytes, start: int) -> bool:
        """Whether the record that starts there is inside quotes until the data ends."""
        return bool(self._open.match(data, start))

    def rewritten(self, fields: list[bytes]) -> bytes:
        """A record in the one form that every reader takes the same way."""
        quote = self.quote.encode() or b'"'
        texts = (quote + field.replace(quote, quote * 2) + quote for field in fields)
        return self.delimiter.encode().join(texts) + b"\n"

    @cached_property
    def regular_line(self) -> str:
        """A pattern for a line that is a whole record and needs no rewriting."""
        d, q, e = (_code(character) for character in (self.delimiter, self.quote, self.escape))
        field = rf'[^{d}{e}"\r\n]*'
        if q:
            pad = self._pad
            field = rf"{q}(?:[^{q}{e}]|{q}{q})*{q}|[{pad}]*(?:[^{d}{q}{e}{pad}\r\n][^{d}{e}\r\n]*)?"
        return rf"^(?:{field})(?:{d}(?:{field}))*\r?\n?$"

    @property
    def blank_record(self) -> str:
        """A pattern for a record with no value in it. DOS programs end a file with 0x1a."""
        q = _code(self.quote)
        return rf"^(?:[\s\x1a\xa0{_code(self.delimiter)}]|{q} *{q})*$"

    @property
    def _pad(self) -> str:
        return _code(" \t".replace(self.delimiter, ""))

    @cached_property
    def _parts(self) -> tuple[str, str]:
        """A quoted field up to its closing quote, and an unquoted one."""
        d, q, e = (_code(character) for character in (self.delimiter, self.quote, self.escape))
        escaped = rf"|{e}[\s\S]" if e else ""
        bare = rf"(?P<bare>(?:[^{d}{e}\r\n]++{escaped})*+)"
        if not q:
            return "(?P<inside>(?!))", bare
        opening = f"[{self._pad}]*+{q}"
        return rf"{opening}(?P<inside>(?:[^{q}{e}]++|{q}{q}{escaped})*+)", f"(?!{opening}){bare}"

    @cached_property
    def _field(self) -> re.Pattern[bytes]:
        opened, bare = self._parts
        closed = f"{opened}{_code(self.quote)}[{self._pad}]*+"
        return re.compile(rf"(?:{closed}|{bare})(?P<end>{_code(self.delimiter)}|\r\n?|\n)".encode())

    @cached_property
    def _open(self) -> re.Pattern[bytes]:
        opened, bare = (re.sub(r"\?P<\w+>", "?:", part) for part in self._parts)
        whole = f"(?:{opened}{_code(self.quote)}[{self._pad}]*+|{bare}){_code(self.delimiter)}"
        return re.compile(rf"(?:{whole})*+(?:{opened}|{bare})\Z".encode())

    def _unquoted(self, inside: bytes) -> bytes:
        return self._unescaped(inside) if self.escape else inside.replace(self._double, self._double[:1])

    def _unescaped(self, text: bytes) -> bytes:
        return self._escapes.sub(lambda match: match[0][1:], text) if self.escape else text

    @cached_property
    def _double(self) -> bytes:
        return self.quote.encode() * 2

    @cached_property
    def _escapes(self) -> re.Pattern[bytes]:
        """Before any other character, as in C:\\temp, the escape is an ordinary character."""
        d, q, e = (_code(character) for character in (self.delimiter, self.quote, self.escape))
        return re.compile((rf"{e}[{d}{q}{e}\r\n]" + f"|{q}{q}" * bool(q)).encode())


def _code(characters: str) -> str:
    return "".join(f"\\x{ord(character):02x}" for character in characters)
