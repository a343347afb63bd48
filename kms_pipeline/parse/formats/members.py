"""Finds the columns' values in the objects of JSON and the elements of XML, by name or by path."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.header import Header, loose
from kms_pipeline.parse.values import documents

TEXT = "#text"
"""The member that holds the text of an XML element with attributes or children."""

MISSING: Any = object()
_NESTED = {dict, list}
_PATH = re.compile(r"((?:\.\./)*)(?:\./)?(\.|[^./]+(?:[./][^./\s][^./]*)*)")


@dataclass(frozen=True)
class MemberPath:
    up: int
    """How many parents it goes up first."""
    steps: tuple[str, ...]

    @classmethod
    def of(cls, spelling: str) -> "MemberPath | None":
        """None for a plain name."""
        if not (match := _PATH.fullmatch(spelling)):
            return None
        path = cls(len(match[1]) // 3, tuple(filter(None, re.split("[./]", match[2]))))
        return path if path.up or path.steps != (spelling,) else None


def member_named(step: str, names: Sequence[str] | dict[str, Any]) -> str | None:
    """The member that a step of a path means. An exact spelling wins over a loose one."""
    if step in names:
        return step
    wanted = loose(re.sub(r"[^@]*:", "", step))  # XML's names have lost their prefix.
    found = [name for name in names if loose(name) == wanted]
    if len(found) > 1:
        raise ValueError(f"{quoted(found[0])} and {quoted(found[1])} both fit '{step}'")
    return found[0] if found else None


def follow(node: Any, steps: Sequence[str]) -> Any:
    """None if a value on the way is empty, and MISSING if a member is. Raises ValueError at a list."""
    for index, step in enumerate(steps):
        if isinstance(node, list) and node:
            raise ValueError(f"'{step}' stands in a list of {len(node)}, and so is not one value")
        if not isinstance(node, dict):
            return None if index and not node else MISSING
        if (name := member_named(step, node)) is None:
            return MISSING
        node = node[name]
    return node


class Members:
    """`is_flat` says whether the file lacks a column's path throughout, so that its own name may match."""

    def __init__(self, header: Header, *, is_xml: bool, is_flat: Callable[[set[str]], bool] | None) -> None:
        self._header, self._is_xml, self._is_flat = header, is_xml, is_flat
        self._columns = list(header.columns)
        self._documents = [column.type.kind == "jsonb" for column in header.columns.values()]
        self._has_documents = any(self._documents)
        self._fields = {name: column.position for name, column in header.columns.items() if column.position}
        self._paths = {
            name: paths
            for name, column in header.columns.items()
            if (paths := [path for one in column.from_ if (path := MemberPath.of(one))])
        }
        self.wanted_above: dict[int, set[str]] = {}
        """For each number of levels up, the loose names of the parent's members that columns read."""
        for path in (path for paths in self._paths.values() for path in paths if path.up):
            self.wanted_above.setdefault(path.up, set()).update(map(loose, path.steps[:1]))
        self._pairings: dict[
            tuple[str, ...], tuple[list[str | None], list[tuple[int, list[MemberPath]]]]
        ] = {}
        self._names: dict[str, None] = {}
        self._used: set[str] = set()
        self._has_rows = False
        self.found: set[str] = set()
        self.inherited = 0
        """The characters that rows have taken from their parents, which the file holds only once."""

    def row(self, node: Any, parents: Sequence[dict[str, Any]] = ()) -> list[Any]:
        """A value for each column. Raises ValueError with the reason to reject the row."""
        members = node if isinstance(node, dict) else {}
        names, paths = self._pairing(tuple(members))
        row: list[Any] = [None if name is None else members[name] for name in names]
        if isinstance(node, list) and self._fields:
            for index, column in enumerate(self._columns):
                if (position := self._fields.get(column)) and position.first <= len(node):
                    row[index] = node[position.first - 1]
                    self.found.add(column)
        elif members is not node and not (self._is_xml or any(not p.steps for _, ps in paths for p in ps)):
            raise ValueError("it is a single value or a list")
        self._has_rows |= bool(node)
        if self._has_documents or not _NESTED.isdisjoint(map(type, row)):
            row = [self._flattened(value, index) for index, value in enumerate(row)]
        for index, alternatives in paths:
            for path in alternatives:
                if (value := self._follow(path, node, parents)) is not MISSING:
                    row[index] = self._flattened(value, index)
                    self.found.add(self._columns[index])
                    self.inherited += len(row[index]) if path.up and isinstance(row[index], str) else 0
                    break
        return row

    @staticmethod
    def _follow(path: MemberPath, node: Any, parents: Sequence[dict[str, Any]]) -> Any:
        if path.up:
            node = parents[-path.up] if path.up <= len(parents) else {}
        return follow(node, path.steps)

    def _flattened(self, value: Any, index: int) -> Any:
        if value is None or not (self._documents[index] or type(value) in _NESTED):
            return value
        if self._is_xml and not self._documents[index]:
            if isinstance(value, list):
                raise ValueError(f"the element for '{self._columns[index]}' stands {len(value)} times")
            if all(name[0] in "@#" for name in value):
                return value.get(TEXT)
        return documents.dump(value) if value or not self._is_xml else None

    def _pairing(self, names: tuple[str, ...]) -> tuple[list[str | None], list[tuple[int, list[MemberPath]]]]:
        """For rows with these members: each column's member, and the paths of the columns that have none."""
        if names not in self._pairings:
            if len(self._pairings) > 1000:
                self._pairings.clear()
            self._names |= dict.fromkeys(names)
            limits.check_width(self._header.file, len(self._names))
            spellings = {
                name: self._spellings(name, names) for name in self._columns if name not in self._fields
            }
            paired = {column: names[at] for column, at in self._header.pair(names, spellings).items()}
            paths = {name: paths for name, paths in self._paths.items() if name not in paired}
            self.found |= paired.keys()
            self._used |= set(paired.values())
            heads = (path.steps[0] for ones in paths.values() for path in ones if path.steps and not path.up)
            self._used.update(filter(None, (member_named(head, names) for head in heads)))
            self._pairings[names] = (
                [paired.get(column) for column in self._columns],
                [(index, paths[name]) for index, name in enumerate(self._columns) if name in paths],
            )
        return self._pairings[names]

    def _spellings(self, name: str, names: tuple[str, ...]) -> tuple[str, ...]:
        """A row that lacks `customer` must not fill a column `id` from `customer.id` with its own `id`."""
        given = self._header.columns[name].from_
        if name not in self._paths:
            return self._header.columns[name].spellings(name)
        paths = self._paths[name]
        heads = {loose(path.steps[0]) for path in paths if path.steps and not path.up}
        if not heads or heads & set(map(loose, names)):
            return tuple(one for one in given if one in names)
        flat = tuple(one for one in given if not one.startswith("."))
        has_name = loose(name) in map(loose, names)
        return (*flat, name) if has_name and self._is_flat and self._is_flat(heads) else flat

    def conclude(self, above: Sequence[str] = ()) -> None:
        """Writers leave out members that are null, so only the whole file shows that a column is absent.

        `above` are the parents' members, which a message about a missing column should offer.
        """
        if self._has_rows:
            self._header.conclude(list(self._names), self.found, self._used, others=above)
