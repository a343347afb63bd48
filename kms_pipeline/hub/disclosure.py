"""What an instance sees of each column, and the specs under which it could not load that."""

import re
from collections.abc import Iterator
from functools import reduce

from pydantic import ValidationError

from kms_pipeline.hub.definition import Feed
from kms_pipeline.hub.masks import Masking
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.hub import Constant, Mask
from kms_pipeline.spec.options import OptionError

_Member = tuple[Feed, str]


def masking_of(feed: Feed, name: str) -> Masking | None:
    """Returns None for a column that is not masked. Raises OptionError if the instance could not load it."""
    if feed.options.access == "full":
        return None
    family = _family(feed, name)
    mask = _agreed(family)
    if mask is None:
        return None
    columns = [member.store.table.columns[own] for member, own in family]
    narrowest = reduce(lambda a, b: b if a.holds(b) else a, (column.type for column in columns))
    masking = Masking(mask, narrowest, tuple(sorted(set(_fixed_values(family)))))
    if problem := _mismatch(feed, name, masking) or _breaks_load(feed, name, masking):
        raise OptionError(f"{feed.instance}: the column '{name}' of {feed.store.path} {problem}", *feed.place)
    return masking


def _family(feed: Feed, name: str) -> list[_Member]:
    """The column and all columns that `references` link to it. Joins work only if they share one mask."""
    ties = [
        {(table, own), (parent.store.name, key)}
        for table in feed.store.topic.tables
        for _, parent, pairs in feed.sibling(table).parents()
        for key, own in pairs.items()
    ]
    family = {(feed.store.name, name)}
    while more := [tie for tie in ties if tie & family and not tie <= family]:
        family = family.union(*more)
    return [(feed.sibling(table), column) for table, column in sorted(family)]


def _agreed(family: list[_Member]) -> Mask | None:
    given = [
        (feed, name, feed.subset.mask.get(name))
        for feed, name in family
        if name in feed.subset.mask or name in feed.subset.clear or name not in feed.store.columns
    ]
    for feed, name, mask in given[1:]:
        if mask != given[0][2]:
            raise OptionError(
                f"{feed.instance}: {feed.store.path}.{name} and {given[0][0].store.path}.{given[0][1]} "
                "are tied by 'references', but are not masked alike. Name the key alone: its mask follows.",
                *feed.place,
            )
    return given[0][2] if given else "null"


def _fixed_values(family: list[_Member]) -> Iterator[str]:
    for feed, name in family if len(family) > 1 else ():
        table = feed.store.table
        for value in (table.columns[name].fallback, table.singleton_key.get(name)):
            if value is not None:
                yield value


def _mismatch(feed: Feed, name: str, masking: Masking) -> str | None:
    if isinstance(masking.mask, Constant):
        try:
            Column.model_validate({"type": str(masking.type), "default": masking.mask.constant or "?"})
        except ValidationError:
            return f"is {masking.type}, which cannot hold the constant '{masking.mask.constant}'."
    if masking.mismatch:
        return f"is {masking.type}, and the mask '{masking.mask}' is for {masking.mismatch}."
    return None


def _breaks_load(feed: Feed, name: str, masking: Masking) -> str | None:
    table, mask = feed.store.table, masking.mask
    column = table.columns[name]
    constant = mask.constant if isinstance(mask, Constant) else None
    if mask == "null" or constant == "":
        conditions = {"filter": table.filter, "delete_when": table.delete_when}
        word = rf"(?i)(?<!\w){re.escape(name)}(?!\w)"
        needs = [f"'{option}' reads it" for option, sql in conditions.items() if re.search(word, sql or "")]
        needs += ["it is required"] * (column.required and column.fallback is None)
        needs += ["it is part of the key"] * (name in table.key)
        return (
            f"would be null, but {needs[-1]}. Give it a 'mask', or list it under 'clear'." if needs else None
        )
    if name in table.key and not masking.is_unique:
        return (
            f"is part of the key, and would not stay unique as a masked {masking.type}. "
            "Use 'hash' on a whole number, a uuid or a text with room for 12 characters, or 'clear'."
        )
    if column.values and constant not in column.values:
        return "has 'values', which its mask would leave. Use one of them as {constant: X}, or 'clear'."
    return None
