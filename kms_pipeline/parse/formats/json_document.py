"""A JSON document, or several one after the other, streamed by ijson."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, count
from typing import Any

import ijson  # type: ignore[import-untyped]

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import printable, quoted
from kms_pipeline.parse.formats.nested import Document, Parent, Row
from kms_pipeline.parse.formats.text import line_ends
from kms_pipeline.parse.values.documents import Number
from kms_pipeline.spec.errors import DeliveryError

Event = tuple[str, Any]

_LIST = "[]"
_ESCAPES = re.compile(rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|.?)", re.DOTALL)


class _Events:
    """The parser's events, and how far it has read."""

    def __init__(self, document: "JsonDocument", most: int | None = None) -> None:
        self.read = 0
        self.value_start: int | None = None
        """Where the value that is being built began."""
        self.error: str | None = None
        self._document = document
        self.stream: Iterator[Event] = chain.from_iterable(self._batches(most))

    def _batches(self, most: int | None) -> Iterator[list[Event]]:
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        last_event, line, tail, ended = 0, 1, b"", False
        try:
            for chunk in self._document.text.chunks(limits.BLOCK_BYTES // 8):
                tail = self._check_escapes(tail + chunk, line)
                if (
                    self.read - (last_event if self.value_start is None else self.value_start)
                    > limits.MAX_RECORD_BYTES
                ):
                    raise self._document.too_long()
                parser.send(chunk)
                self.read += len(chunk)
                line += len(line_ends(chunk))
                last_event = self.read if events or chunk.isspace() else last_event
                yield events
                events.clear()
                if most and self.read > most:
                    return
            ended = True
            parser.close()
            yield events
        except ijson.JSONError as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            what, _, near = (part.strip() for part in cause.partition("\n"))
            near = " ".join(near.partition("(right here)")[0].split())
            where = "at its end" if ended else f"near '{printable(near)}'"
            raise DeliveryError(
                f"{self._document.text.name}: this is no valid JSON {where}: {printable(what).rstrip('.')}. "
                "If it is damaged or cut off, ask the sender for it again."
            ) from None
        except UnicodeDecodeError as error:
            raise self._document.text.undecodable(line, error) from None
        finally:
            with suppress(ijson.JSONError):  # A reader that stops early has no use for the missing rest.
                parser.close()

    def _check_escapes(self, data: bytes, line: int) -> bytes:
        """The parser would turn half a surrogate pair into another character. Returns the end that is undecided."""
        for match in _ESCAPES.finditer(data):
            if match.start() > len(data) - 12 and b'"' not in data[match.start() :]:
                return data[match.start() :]
            if match[1]:
                line += data.count(b"\n", 0, match.start())
                raise DeliveryError(
                    f"{self._document.text.name}:{line}: {match[0].decode()} is half a surrogate pair, "
                    "and so no character. Ask the sender for valid JSON."
                )
        return b""

    def build(self, event: str, value: Any, depth: int) -> Any:
        """The value that starts with this event. A member that is given twice is noted in `error`."""
        if event not in ("start_map", "start_array"):
            return _number(value) if event == "number" else value
        self.value_start = self.read
        node: Any = {} if event == "start_map" else []
        root, stack, name = node, list[Any](), None
        for event, value in self.stream:
            if event == "map_key":
                if value in node:
                    self.error = f"the member {quoted(value)} is given twice"
                name = value
                continue
            if event == "number":
                value = _number(value)
            elif event in ("end_map", "end_array"):
                if not stack:
                    break
                node, name = stack.pop(), None
                continue
            elif event in ("start_map", "start_array"):
                value = {} if event == "start_map" else []
                stack.append(node)
                if depth + len(stack) >= limits.MAX_DEPTH:
                    raise self._document.too_deep()
                node.append(value) if name is None else node.__setitem__(name, value)
                node, name = value, None
                continue
            node.append(value) if name is None else node.__setitem__(name, value)
        self.value_start = None
        return root

    def skip(self, event: str, depth: int) -> None:
        open_values = int(event in ("start_map", "start_array"))
        while open_values:
            event, _ = next(self.stream)
            open_values += (event in ("start_map", "start_array")) - (event in ("end_map", "end_array"))
            if depth + open_values > limits.MAX_DEPTH:
                raise self._document.too_deep()


def _number(value: int | Decimal) -> Number:
    text = str(value)
    is_small = "E-" in text and len(text.partition("E-")[2]) < 3
    return Number(format(value, "f") if is_small else text)


class JsonDocument(Document):
    kind = "JSON"

    @property
    def _needs_path(self) -> str:
        return "one JSON document, not JSON Lines, so the table needs the path to its rows under 'records'."

    @staticmethod
    def steps_of(path: str) -> list[str]:
        """Each list on the way is entered, whether the path says so or not."""
        return [step for step in re.split(r"[./]|\[\]", path.removeprefix("$")) if step]

    @staticmethod
    def lists_above(path: str) -> int:
        """How many lists deep the rows stand after the last step. A list below that is a row."""
        return max(1, (len(path) - len(path.rstrip(_LIST))) // 2)

    def _sample(self) -> Any:
        events = _Events(self, limits.SAMPLE_BYTES)
        return events.build(*next(events.stream), 0)

    def rows(self) -> Iterator[Row]:
        events, steps, numbers = _Events(self), self.steps_of(self._records), count()
        lists_above = self.lists_above(self._records)

        def walk(
            event: str, value: Any, parents: tuple[Parent, ...], depth: int, lists: int
        ) -> Iterator[Row]:
            is_last = len(parents) == len(steps)
            if depth > limits.MAX_DEPTH:
                raise self.too_deep()
            if event == "start_array" and not (is_last and lists == lists_above):
                self._has_path = True
                for event, value in events.stream:
                    if event == "end_array":
                        break
                    yield from walk(event, value, parents, depth + 1, lists + 1)
            elif event == "null" and not (is_last and lists):
                self._has_path |= is_last
            elif is_last and lists < lists_above > 1:
                events.skip(event, depth)
            elif is_last:
                node = events.build(event, value, depth)
                yield Row(node, parents, events.read, events.error)
                events.error = None
            elif event == "start_map":
                yield from enter(parents, depth + 1)

        def enter(parents: tuple[Parent, ...], depth: int) -> Iterator[Row]:
            parent, up = Parent(next(numbers), events.read), len(steps) - len(parents)
            for event, name in events.stream:
                if event == "end_map":
                    break
                event, value = next(events.stream)
                is_step, is_wanted = name == steps[len(parents)], self._is_wanted(up, name)
                is_repeated = name in parent.members
                parent.members[name] = (
                    events.build(event, value, depth) if is_wanted and not is_step else None
                )
                if events.error or (is_repeated and (is_step or is_wanted)):
                    raise DeliveryError(
                        f"{self.text.name}: {events.error or f'the member {quoted(name)} is given twice'} "
                        "in a parent of the rows. Ask the sender for valid JSON."
                    )
                if len(parent.members) > limits.MAX_FILE_COLUMNS and not (is_step or is_wanted):
                    del parent.members[name]
                if is_step:
                    yield from walk(event, value, (*parents, parent), depth, 0)
                elif not is_wanted:
                    events.skip(event, depth)
            parent.is_complete = True

        for event, value in events.stream:
            yield from walk(event, value, (), 0, 0)
