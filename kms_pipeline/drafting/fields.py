"""Turns the members of JSON objects and XML elements into a flat list of paths."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kms_pipeline.parse.formats.members import TEXT

_DEEPEST = 6
_MOST_MEMBERS = 60  # An object with more names than this uses them as keys.


def fields_of(objects: Sequence[Any], *, is_xml: bool) -> dict[str, bool]:
    """Each path that leads to a value, and whether that is a list or an object, which needs jsonb."""
    if not any(isinstance(one, dict) for one in objects):
        return {".": any(isinstance(one, list) for one in objects)} if objects else {}
    return dict(_fields(objects, (), is_xml))


def _fields(values: Sequence[Any], path: tuple[str, ...], is_xml: bool) -> Iterator[tuple[str, bool]]:
    members: dict[str, list[Any]] = {}
    for value in values:
        for name, member in value.items() if isinstance(value, dict) else ():
            members.setdefault(name, []).append(member)
    spelled = ("/" if is_xml else ".").join(path) or "."
    has_text = any(not isinstance(value, dict | list | None) and value != "" for value in values)
    has_children = any(name[:1] not in "@#" for name in members) if is_xml else bool(members)
    is_irregular = len(members) > _MOST_MEMBERS or any(
        re.search(r"[./]|^\s|^$", name) for name in (*members, *path) if members
    )
    if path and (
        any(isinstance(v, list) for v in values)
        or (has_children and (has_text or is_irregular or len(path) >= _DEEPEST))
    ):
        yield spelled, True
        return
    if not has_children and (has_text or not members or TEXT in members):
        yield spelled, any(isinstance(value, dict) for value in values) and not is_xml
    for name, inner in members.items():
        if not (is_xml and name == TEXT):
            yield from _fields(inner, (*path, name), is_xml)
