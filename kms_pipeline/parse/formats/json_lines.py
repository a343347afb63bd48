"""JSON Lines: one object a line, whose members are the columns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import Reject, excerpt
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.cells import columns_of, text_of
from kms_pipeline.parse.formats.dialect import Dialect
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.parse.formats.records import Records, split
from kms_pipeline.parse.formats.text import utf8_chunks
from kms_pipeline.parse.header import Header
from kms_pipeline.parse.values import documents
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format


class JsonLines:
    delimiter = ","

    def __init__(self, content: Content, header: Header, format_: Format) -> None:
        self._content, self._header, self._encoding = content, header, format_.encoding
        self._documents = {name for name, column in header.columns.items() if column.type.kind == "jsonb"}
        self._pairings: dict[tuple[str, ...], list[str | None]] = {}
        self._names: dict[str, None] = {}
        self._used: dict[str, set[str]] = {}

    def blocks(self) -> Iterator[Block]:
        for block in self._all_columns():
            yield replace(block, cells={n: one for n, one in block.cells.items() if n not in self._lacking})
        # Writers leave out members that are null, so only the whole file shows that a column is absent.
        if self._names:
            self._header.conclude(list(self._names), self._used, set().union(*self._used.values()))

    @cached_property
    def _lacking(self) -> set[str]:
        """The optional columns that no line has. It is read ahead only where absent and empty differ."""
        sought = {
            name
            for name, column in self._header.columns.items()
            if name in self._header.optional and (column.required or column.fallback is not None)
        }
        for _ in self._all_columns() if sought - self._used.keys() else ():
            if sought <= self._used.keys():
                break
        return sought - self._used.keys()

    def _all_columns(self) -> Iterator[Block]:
        chunks = utf8_chunks(self._content, self._encoding, limits.BLOCK_BYTES)
        return map(self._block, split(self._content.name, chunks, Dialect(",", quote=""), 1))

    def _block(self, records: Records) -> Block:
        rows, kept, rejects = [], [], []
        for index, text in enumerate(records.delivered.to_pylist()):
            if not (text := text.lstrip("\ufeff").strip()):
                continue
            if not self._names and (text == "{" or text.startswith("[")):
                raise DeliveryError(
                    f"{self._content.name}:{records.lines[index]}: this is one JSON document, "
                    "not JSON Lines. Ask the sender for one object a line."
                )
            try:
                rows.append(self._row(text))
                kept.append(index)
            except ValueError as error:
                reason = f"is no JSON object that can be loaded: {error}"
                rejects.append(Reject(int(records.lines[index]), None, reason, excerpt(text), None))
        columns = self._header.columns
        cells, native = columns_of(dict(zip(columns, zip(*rows, strict=True), strict=False)), columns)
        lines = records.lines[np.array(kept, np.int64)]
        return Block(lines, cells, lambda row: records.text(kept[row]), rejects, native)

    def _row(self, text: str) -> list[Any]:
        members = documents.load(text)
        if not isinstance(members, dict):
            raise ValueError("it is a single value or a list")
        row = [None if name is None else members[name] for name in self._pairing(tuple(members))]
        if self._documents or "[" in text or text.count("{") > 1:
            for index, (column, value) in enumerate(zip(self._header.columns, row, strict=True)):
                if isinstance(value, dict | list) or (value is not None and column in self._documents):
                    row[index] = documents.dump(value)
        if "\\u" in text and not all(documents.is_unicode(text_of(value)) for value in row):
            raise ValueError("it holds half a surrogate pair")
        return row

    def _pairing(self, names: tuple[str, ...]) -> list[str | None]:
        """For each column, the member that holds it in objects with these members."""
        if names not in self._pairings:
            if len(self._pairings) > 1000:
                self._pairings.clear()
            found = {column: names[position] for column, position in self._header.pair(names).items()}
            self._pairings[names] = [found.get(column) for column in self._header.columns]
            self._names |= dict.fromkeys(names)
            limits.check_width(self._content.name, len(self._names))
            for column, name in found.items():
                self._used.setdefault(column, set()).add(name)
        return self._pairings[names]
