"""What JSON and XML share: rows at a path, with the values of their parents. A row's line is its number, from 1."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import Reject, excerpt, quoted
from kms_pipeline.parse.formats.block import Block
from kms_pipeline.parse.formats.cells import columns_of
from kms_pipeline.parse.formats.members import Members
from kms_pipeline.parse.formats.row_paths import RowPath, row_paths
from kms_pipeline.parse.formats.text import Text
from kms_pipeline.parse.header import Header, loose
from kms_pipeline.parse.values import documents
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.file_options import RECORDS_PATH


class ObjectRows(ABC):
    """A file whose rows are objects, each with members of its own."""

    delimiter = ","

    def __init__(self, text: Text, header: Header, members: Members) -> None:
        self.text, self._header, self._members = text, header, members

    @abstractmethod
    def _all_columns(self) -> Iterator[Block]:
        """The blocks with a cell for each column, whether the file has it or not."""

    @abstractmethod
    def _conclude(self) -> None:
        """Refuses a file that turned out to lack a column or the rows."""

    def blocks(self) -> Iterator[Block]:
        for block in self._all_columns():
            yield replace(block, cells={n: one for n, one in block.cells.items() if n not in self._lacking})
        self._conclude()

    @cached_property
    def _lacking(self) -> set[str]:
        """The optional columns that no row has. It is read ahead only where absent and empty differ."""
        sought = {
            name
            for name, column in self._header.columns.items()
            if name in self._header.optional and (column.required or column.fallback is not None)
        }
        for _ in self._all_columns() if sought - self._members.found else ():
            if sought <= self._members.found:
                break
        return sought - self._members.found

    def _block(
        self, rows: Sequence[list[Any]], lines: Sequence[int], records: Sequence[Any], rejects: list[Reject]
    ) -> Block:
        columns = self._header.columns
        cells, native = columns_of(dict(zip(columns, zip(*rows, strict=True), strict=False)), columns)
        return Block(np.array(lines, np.int64), cells, lambda row: self._shown(records[row]), rejects, native)

    def _shown(self, record: Any) -> str:
        return documents.dump(record)


@dataclass
class Parent:
    number: int
    start: int
    """How many bytes had been read when it began."""
    members: dict[str, Any] = field(default_factory=dict)
    """Those that no column reads are None."""
    is_complete: bool = False


class Row(NamedTuple):
    node: Any
    parents: tuple[Parent, ...]
    read: int
    """How many bytes had been read when it ended."""
    error: str | None = None


class Document(ObjectRows):
    kind: ClassVar[str]

    def __init__(self, text: Text, header: Header, records: str | None) -> None:
        super().__init__(text, header, Members(header, is_xml=self.kind == "XML", is_flat=None))
        self._records = records or ""
        self._above: list[str] | None = None
        self._has_path = False
        """Whether the file has been seen to hold the place where the rows belong, even if it is empty."""
        if header.columns and not RECORDS_PATH.fullmatch(self._records):
            raise DeliveryError(f"{text.name}: this is {self._needs_path}{self._suggestion()}")

    @property
    def _needs_path(self) -> str:
        return f"{self.kind}, so the table needs the path to its rows under 'records'."

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Each call starts again at the top. A row's parents go on to be filled after it has been yielded."""

    @abstractmethod
    def _sample(self) -> Any:
        """The beginning of the document as dicts and lists."""

    @cached_property
    def row_paths(self) -> list[RowPath]:
        return row_paths(self._sample(), is_xml=self.kind == "XML")

    def _suggestion(self) -> str:
        best = max(self.row_paths, key=lambda one: self._header.rank(one.names), default=None)
        return f" Try records: {best.spelled}." if best else ""

    def _is_wanted(self, up: int, name: str) -> bool:
        return loose(name) in self._members.wanted_above.get(up, ())

    def _all_columns(self) -> Iterator[Block]:
        rows, lines, nodes, rejects = [], [], [], []
        members, has_parents, start = self._members, bool(self._members.wanted_above), 0
        inherited = first_inherited = members.inherited
        first_read = None
        for line, row in enumerate(self._with_whole_parents() if has_parents else self.rows(), 1):
            first_read = row.read if first_read is None else first_read
            if self._above is None:
                self._above = [
                    "../" * up + name
                    for up, parent in enumerate(reversed(row.parents), 1)
                    for name in parent.members
                ]
            try:
                if row.error:
                    raise ValueError(row.error)
                rows.append(
                    members.row(row.node, [one.members for one in row.parents] if has_parents else ())
                )
                lines.append(line)
                nodes.append(row.node)
            except ValueError as error:
                rejects.append(
                    Reject(line, None, f"cannot be a row: {error}", excerpt(self._shown(row.node)), None)
                )
            size = row.read - start + members.inherited - inherited
            if size > limits.BLOCK_BYTES or len(rows) + len(rejects) >= limits.BLOCK_ROWS:
                self._check_inherited(members.inherited - first_inherited, row.read - first_read)
                yield self._block(rows, lines, nodes, rejects)
                rows, lines, nodes, rejects = [], [], [], []
                start, inherited = row.read, members.inherited
        yield self._block(rows, lines, nodes, rejects)

    def _check_inherited(self, size: int, rows_size: int) -> None:
        if size > limits.ANY_INHERITED_BYTES + limits.MAX_INHERITED_RATIO * rows_size:
            raise DeliveryError(
                f"{self.text.name}: the values that rows repeat from their parents pass the limit of "
                f"{limits.MAX_INHERITED_RATIO} times the rows' own size. Load the parents as a table of their own."
            )

    def _with_whole_parents(self) -> Iterator[Row]:
        """A parent's member may stand after its rows, so rows wait for the parent's end."""
        waiting: deque[Row] = deque()
        levels = sorted(self._members.wanted_above)
        for row in self.rows():
            waiting.append(row)
            while waiting:
                first = waiting[0]
                unfinished = [
                    up for up in levels if up <= len(first.parents) and not first.parents[-up].is_complete
                ]
                if unfinished and row.read - first.read <= limits.BLOCK_BYTES:
                    break
                waiting.popleft()
                yield self._completed(first, unfinished) if unfinished else first
        yield from waiting

    def _completed(self, row: Row, levels: list[int]) -> Row:
        parents = list(row.parents)
        for up in levels:
            if self._members.wanted_above[up] <= set(map(loose, parents[-up].members)):
                parents[-up].is_complete = True
            else:
                parents[-up] = self._large_parents[parents[-up].number]
        return row._replace(parents=tuple(parents))

    @cached_property
    def _large_parents(self) -> dict[int, Parent]:
        """A second pass, for parents with more rows than can wait in memory."""
        return {
            parent.number: parent
            for row in self.rows()
            for parent in row.parents
            if row.read - parent.start > limits.BLOCK_BYTES
        }

    def _conclude(self) -> None:
        self._members.conclude(self._above or ())
        if self._above is not None:
            return
        # A quiet day may lack the rows' element or member. But rows that stand elsewhere mean a wrong path.
        own = sum(not any(one.startswith("..") for one in c.from_) for c in self._header.columns.values())
        elsewhere = any(
            self._header.rank(one.names)[1] > own / 2 and not self._is_on_the_way(one.path)
            for one in self.row_paths
        )
        if elsewhere or not self._has_path:
            raise DeliveryError(
                f"{self.text.name}: it has nothing at the path of 'records', {quoted(self._records)}."
                + (self._suggestion() or f" It starts with {quoted(self._shown(self._sample()))}.")
            )
        self._header.note(f"it has no rows at {quoted(self._records)}.")

    @staticmethod
    @abstractmethod
    def steps_of(path: str) -> list[str]:
        """The names of the members or elements that lead to the rows."""

    def _is_on_the_way(self, path: str) -> bool:
        steps = self.steps_of(path)
        return steps == self.steps_of(self._records)[: len(steps)]

    def too_long(self) -> DeliveryError:
        return DeliveryError(
            f"{self.text.name}: a row or a single value is longer than the limit of "
            f"{limits.MAX_RECORD_BYTES // limits.MB} MB. Check that 'records' leads to the single rows."
        )

    def too_deep(self) -> DeliveryError:
        return DeliveryError(
            f"{self.text.name}: it is nested deeper than the limit of {limits.MAX_DEPTH} levels. "
            "Ask the sender for a flatter file."
        )
