"""Finds the places in a document that may hold a table's rows, for drafts and for messages."""

import json
from dataclasses import dataclass, field
from typing import Any

_MOST_PATHS = 1000


@dataclass
class RowPath:
    path: str
    """As `records` takes it."""
    depth: int
    within_list: bool
    is_list: bool = False
    rows: list[dict[str, Any]] = field(default_factory=list)
    parents: tuple[dict[str, Any], ...] = ()
    """Those of its first row."""

    @property
    def names(self) -> list[str]:
        return list({name: None for row in self.rows for name in row})

    @property
    def spelled(self) -> str:
        return json.dumps(self.path, ensure_ascii=not self.path.isprintable())


def row_paths(document: Any, *, is_xml: bool) -> list[RowPath]:
    """The likeliest first: lists before single objects, outer lists before inner ones, then by their size."""
    found: dict[str, RowPath] = {}

    def visit(value: Any, path: str, parents: tuple[dict[str, Any], ...], within_list: bool) -> None:
        is_list = isinstance(value, list)
        path += "[]" * (is_list and not is_xml)
        for item in value if is_list else [value]:
            if isinstance(item, list):
                visit(item, path, parents, within_list)
            if not isinstance(item, dict) or (path not in found and len(found) >= _MOST_PATHS):
                continue
            entry = found.setdefault(path, RowPath(path, len(parents), within_list, parents=parents))
            entry.is_list |= is_list
            entry.rows.append(item)
            for name, member in item.items():
                if isinstance(member, dict | list):
                    inner = f"{path}{'/' if is_xml else '.'}{name}" if path else name
                    visit(member, inner, (*parents, item), within_list or is_list)

    def likelihood(one: RowPath) -> tuple[bool, bool, int]:
        values = sum(not isinstance(value, dict | list) for row in one.rows for value in row.values())
        return one.is_list, not one.within_list, values

    visit(document, "", (), False)
    return sorted((one for one in found.values() if one.path), key=likelihood, reverse=True)
