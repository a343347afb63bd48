"""XML, streamed by expat. It resolves no entity and fetches nothing.

An element becomes its text or, if it has attributes or children, a dict of `@attribute`, `child` and `#text`.
A child that is repeated becomes a list. Names lose their namespace prefix.
"""

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NoReturn
from xml.parsers import expat

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.formats.members import TEXT
from kms_pipeline.parse.formats.nested import Document, Parent, Row
from kms_pipeline.spec.errors import DeliveryError

# Behind an external DTD, expat drops an unknown entity from an attribute without an error.
_ENTITY_IN_ATTRIBUTE = re.compile(rb"""=\s*(?:"[^"<]*?|'[^'<]*?)&(?!(?:amp|lt|gt|quot|apos);)([\w.-]+);""")


class _Builder:
    """Expat's handlers. With no steps, the root element is the one row."""

    def __init__(
        self, document: "XmlDocument", steps: list[str], is_wanted: Callable[[int, str], bool]
    ) -> None:
        self._document, self._steps, self._is_wanted = document, steps, is_wanted
        self._numbers = count()
        self._parents: tuple[Parent, ...] = ()
        self._skipped = 0
        self._is_row = False
        self.open: list[tuple[str, dict[str, Any], list[str]]] = []
        """The elements that are being built: name, members and pieces of text."""
        self.rows: list[Row] = []
        self.read = self.value_start = 0
        self.has_root = False

    def start(self, name: str, attributes: dict[str, str]) -> None:
        name = name.rpartition(":")[2]
        parents = self._parents
        if len(self.open) + self._skipped + len(parents) >= limits.MAX_DEPTH:
            raise self._document.too_deep()
        if self.open:
            self.open.append((name, _attributes(attributes) if attributes else {}, []))
            return
        if self._skipped:
            self._skipped += 1
            return
        up = len(self._steps) - len(parents)
        is_step = not self._steps or name == self._steps[len(parents)]
        self.has_root |= is_step
        if is_step and up > 1:
            self._parents += (Parent(next(self._numbers), self.read, _attributes(attributes)),)
        elif is_step or (parents and self._is_wanted(up, name)):
            self._is_row, self.value_start = is_step, self.read
            self.open.append((name, _attributes(attributes), []))
        else:
            self._skipped = 1
            if parents and len(parents[-1].members) < limits.MAX_FILE_COLUMNS:
                parents[-1].members[name] = None

    def text(self, text: str) -> None:
        if self.open:
            self.open[-1][2].append(text)

    def end(self, _name: str) -> None:
        if self.open:
            name, members, texts = self.open.pop()
            text = "".join(texts)
            if members and text.strip():
                members[TEXT] = text
            if self.open and name not in (siblings := self.open[-1][1]):
                siblings[name] = members or text
            elif self.open:
                _add(siblings, name, members or text)
            elif self._is_row:
                self.rows.append(
                    Row(members or text, self._parents, self.read)
                    if self._steps
                    else Row({name: members}, (), 0)
                )
            else:
                _add(self._parents[-1].members, name, members or text, most=limits.MAX_FILE_COLUMNS)
        elif self._skipped:
            self._skipped -= 1
        else:
            self._parents[-1].is_complete = True
            self._parents = self._parents[:-1]


def _attributes(attributes: dict[str, str]) -> dict[str, Any]:
    """Those of XML itself are left out, and one that would clash with another keeps its prefix."""
    members: dict[str, Any] = {}
    for name in sorted(attributes, key=lambda name: ":" in name):
        if not name.startswith(("xmlns", "xsi:nil", "xsi:schemaLocation", "xsi:noNamespace")):
            local = f"@{name.rpartition(':')[2]}"
            members[f"@{name}" if local in members else local] = attributes[name]
    return members


def _add(members: dict[str, Any], name: str, value: Any, most: int | None = None) -> None:
    if name not in members:
        members[name] = value
    elif not isinstance(members[name], list):
        members[name] = [members[name], value]
    elif most is None or len(members[name]) < most:
        members[name].append(value)


class XmlDocument(Document):
    kind = "XML"

    @staticmethod
    def steps_of(path: str) -> list[str]:
        steps = path.replace("[]", "").split("/" if "/" in path else ".")
        return [step.rpartition(":")[2] for step in steps if step]

    def _sample(self) -> Any:
        builder = _Builder(self, [], self._is_wanted)
        for _ in self._parse(builder):
            if builder.read > limits.SAMPLE_BYTES:
                break
        while builder.open:
            builder.end("")
        return builder.rows[0].node if builder.rows else {}

    def rows(self) -> Iterator[Row]:
        builder = _Builder(self, self.steps_of(self._records), self._is_wanted)
        for _ in self._parse(builder):
            yield from builder.rows
            builder.rows.clear()
        self._has_path = builder.has_root

    def _parse(self, builder: _Builder) -> Iterator[None]:
        """Feeds the builder, and pauses after each piece of the file."""
        text, has_doctype = self.text, []
        # Without the option, the encoding is the one that the file declares.
        parser = expat.ParserCreate("utf-8" if text.encoding else None)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
        parser.CharacterDataHandler = builder.text
        parser.StartDoctypeDeclHandler = lambda *_: has_doctype.append(True)
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.specified_attributes = True  # A DTD's defaults could repeat one long value for each element.
        size = limits.BLOCK_BYTES // 8
        try:
            for chunk in text.chunks(size) if text.encoding else text.content.chunks(size):
                start = builder.value_start if builder.open else max(parser.CurrentByteIndex, 0)
                if builder.read - start > limits.MAX_RECORD_BYTES:
                    raise self.too_long()
                chunk = chunk if builder.read else chunk.lstrip()
                builder.read += len(chunk)
                parser.Parse(chunk, False)
                if has_doctype and (entity := _ENTITY_IN_ATTRIBUTE.search(chunk)):
                    self._refuse_entity(entity[1].decode())
                yield
            parser.Parse(b"", True)
            yield
        except expat.ExpatError as error:
            raise DeliveryError(
                f"{text.name}:{error.lineno}: this is no valid XML at character {error.offset + 1}: "
                f"{expat.ErrorString(error.code)}. If it is damaged or cut off, ask the sender for it again. "
                "If it is not in the encoding that it declares, name that: format: {encoding: cp1252}, say."
            ) from None
        except UnicodeDecodeError as error:
            raise text.undecodable(parser.CurrentLineNumber, error) from None
        except (ValueError, LookupError):
            raise DeliveryError(
                f"{text.name}: the XML parser does not know the encoding that the file declares. "
                "Name it for the table: format: {encoding: shift_jis}, say."
            ) from None

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        raise DeliveryError(
            f"{self.text.name}: it has the entity {quoted(name)}, and entities are never resolved. "
            "Ask the sender for XML without them."
        )
