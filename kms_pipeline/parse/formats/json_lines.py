"""JSON Lines: one object a line, whose members are the columns."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import Reject, excerpt
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.cells import text_of
from kms_pipeline.parse.formats.dialect import Dialect
from kms_pipeline.parse.formats.members import Members
from kms_pipeline.parse.formats.nested import ObjectRows
from kms_pipeline.parse.formats.records import Records, split
from kms_pipeline.parse.formats.row_paths import row_paths
from kms_pipeline.parse.formats.text import Text
from kms_pipeline.parse.header import Header, loose
from kms_pipeline.parse.values import documents
from kms_pipeline.spec.errors import DeliveryError


class JsonLines(ObjectRows):
    def __init__(self, text: Text, header: Header) -> None:
        super().__init__(text, header, Members(header, is_xml=False, is_flat=self._lacks))
        self._loose_names: set[str] | None = None

    def objects(self) -> Iterator[dict[str, Any]]:
        """The lines that are valid objects."""
        for text in (text for records in self._lines() for text in records.delivered.to_pylist()):
            with suppress(ValueError):  # Loading rejects the line.
                if isinstance(value := documents.load(text.lstrip("\ufeff")), dict):
                    yield value

    def _lacks(self, names: set[str]) -> bool:
        if self._loose_names is None:
            self._loose_names = set()
            for members in self.objects():
                self._loose_names.update(map(loose, members))
                limits.check_width(self.text.name, len(self._loose_names))
        return not names & self._loose_names

    def _lines(self) -> Iterator[Records]:
        return split(self.text.name, self.text.chunks(limits.BLOCK_BYTES), Dialect(",", quote=""), 1)

    def _all_columns(self) -> Iterator[Block]:
        for records in self._lines():
            rows, lines, texts, rejects = [], [], [], []
            for line, text in zip(records.lines.tolist(), records.delivered.to_pylist(), strict=True):
                if not (text := text.lstrip("\ufeff").strip()):
                    continue
                try:
                    rows.append(self._row(text))
                    lines.append(line)
                    texts.append(text)
                except ValueError as error:
                    reason = f"is no JSON object that can be loaded: {error}"
                    rejects.append(Reject(line, None, reason, excerpt(text), None))
            yield self._block(rows, lines, texts, rejects)

    def _shown(self, record: Any) -> str:
        return str(record)

    def _row(self, text: str) -> list[Any]:
        row = self._members.row(documents.load(text))
        if "\\u" in text and not all(documents.is_unicode(text_of(value)) for value in row):
            raise ValueError("it holds half a surrogate pair")
        return row

    def _conclude(self) -> None:
        try:
            self._members.conclude()
        except DeliveryError:
            for inner in row_paths(next(self.objects(), {}), is_xml=False):
                if inner.is_list and self._header.rank(inner.names)[1] > len(self._members.found):
                    raise DeliveryError(
                        f"{self.text.name}: the columns are not at the top of this JSON, but further in. "
                        f"Give the table records: {inner.spelled}."
                    ) from None
            raise
