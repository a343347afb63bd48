"""Takes records out of a text file, and leaves every other byte as it is."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from xml.parsers import expat

from kms_pipeline.parse.formats.json_document import JsonDocument
from kms_pipeline.parse.formats.xml_document import XmlDocument

Span = tuple[int, int, str]
"""From where to where, and what takes its place."""

_SPACE = re.compile(r"[ \t\r\n,:]*")
_MARKS = re.compile("\ufeff|\xef\xbb\xbf|")
_TAG = re.compile(rb"""(?:[^>"']|"[^"]*"|'[^']*')*+>""")


def codec_of(start: bytes, given: str | None) -> str:
    """Latin-1 keeps any bytes as they are, and shows the ASCII among them."""
    if start[:2] in (b"\xff\xfe", b"\xfe\xff") and given in (None, "utf-16"):
        return "utf-16-le" if start[0] == 0xFF else "utf-16-be"
    return "latin-1" if given in (None, "utf-8", "utf-8-sig") else given


def blank_lines(
    lines: Iterable[str], limits: Mapping[int, int], quote: str, escape: str, ends: str = "\r\n"
) -> Iterator[str]:
    """Empties the records that start on the lines in `limits`, each of which ends before its limit.

    A record goes on while a quote is open. One whose quote never closes has only its first line.
    """

    def ending(line: str) -> str:
        return line[len(line.rstrip(ends)) :]

    held: list[str] = []
    limit = quotes = 0
    for number, line in enumerate(lines, 1):
        if held and number >= limit:
            yield from (ending(held[0]), *held[1:])
            held = []
        if not held and number not in limits:
            yield line
            continue
        if not held:
            limit, quotes = limits[number], 0
        held.append(line)
        quotes += (re.sub(f"{re.escape(escape)}.", "", line) if escape else line).count(quote) if quote else 0
        if quotes % 2 == 0:
            yield from map(ending, held)
            held = []
    yield from (ending(held[0]), *held[1:]) if held else ()


def without_spans(text: str, spans: Iterable[Span]) -> Iterator[str]:
    position = 0
    for start, end, replacement in sorted(spans):
        yield from (text[position:start], replacement)
        position = end
    yield text[position:]


class JsonSpans:
    """Walks a document as `JsonDocument` does, and notes where the rows with these numbers stand."""

    def __init__(self, text: str, records: str, numbers: Collection[int]) -> None:
        self._text, self._numbers, self._count = text, numbers, 0
        self._steps, self._lists_above = JsonDocument.steps_of(records), JsonDocument.lists_above(records)
        self._decoder = json.JSONDecoder(parse_float=str, parse_int=str)
        self.spans: list[Span] = []
        mark = _MARKS.match(text)
        position = self._next(mark.end() if mark else 0)
        while position < len(text):
            position = self._next(self._single(position, 0))

    def _next(self, position: int) -> int:
        match = _SPACE.match(self._text, position)
        assert match
        return match.end()

    def _single(self, start: int, depth: int) -> int:
        end, is_cut = self._value(start, depth, 0)
        self.spans += [(start, end, "null")] * is_cut
        return end

    def _value(self, start: int, depth: int, lists: int) -> tuple[int, bool]:
        """Returns its end, and whether it is a row to take out. `lists` counts those since the last step."""
        is_last, first = depth == len(self._steps), self._text[start]
        if first == "[" and not (is_last and lists == self._lists_above):
            return self._list(start, depth, lists + 1), False
        if first == "{" and not is_last:
            return self._members(start, depth), False
        counts = is_last and (lists == self._lists_above or (self._lists_above == 1 and first != "n"))
        self._count += counts
        return self._decoder.raw_decode(self._text, start)[1], counts and self._count in self._numbers

    def _list(self, start: int, depth: int, lists: int) -> int:
        position, kept_end, last_end = self._next(start + 1), None, start + 1
        while self._text[position] != "]":
            end, is_cut = self._value(position, depth, lists)
            # An item goes with the comma before it or, at the start of the list, with the one after it.
            if is_cut:
                self.spans.append((last_end, end, "") if kept_end else (position, self._next(end), ""))
            position, kept_end, last_end = self._next(end), kept_end if is_cut else end, end
        return position + 1

    def _members(self, start: int, depth: int) -> int:
        position = self._next(start + 1)
        while self._text[position] != "}":
            name, position = self._decoder.raw_decode(self._text, position)
            position = self._next(position)
            is_step = self._steps[depth] in (name, name.encode("latin-1", "replace").decode(errors="replace"))
            end = (
                self._single(position, depth + 1)
                if is_step
                else self._decoder.raw_decode(self._text, position)[1]
            )
            position = self._next(end)
        return position + 1


def xml_without(text: str, codec: str, records: str, numbers: Collection[int]) -> Iterator[str]:
    """The document without the elements that are the rows with these numbers."""
    steps = XmlDocument.steps_of(records)
    # Bytes that were only passed through as Latin-1 are in the encoding that the file declares.
    inner = "latin-1" if codec == "latin-1" else "utf-8"
    whole = text.encode(inner)
    data = whole.lstrip()
    parser = expat.ParserCreate(None if inner == codec else "utf-8")
    names: list[str] = []
    starts: list[int] = []
    spans: list[Span] = []

    def start(name: str, _attributes: object) -> None:
        names.append(name.rpartition(":")[2])
        if names == steps:
            starts.append(parser.CurrentByteIndex)

    def end(_name: str) -> None:
        if names == steps and len(starts) in numbers:
            opening = _TAG.match(data, starts[-1])
            assert opening
            is_empty = opening[0].endswith(b"/>")
            spans.append(
                (starts[-1], opening.end() if is_empty else data.index(b">", parser.CurrentByteIndex) + 1, "")
            )
        names.pop()

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.Parse(data, True)
    yield whole[: len(whole) - len(data)].decode()
    for piece in without_spans(data.decode("latin-1"), spans):
        yield piece.encode("latin-1").decode(inner)
