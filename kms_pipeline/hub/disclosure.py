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
from kms_pipeline.spec.table import Table

_Member = tuple[Feed, str]


def seen_value(feed: Feed, name: str, value: str) -> str:
    """The SQL for what the instance sees of a column's value."""
    if not (masking := _masking_of(feed, name)):
        return value
    type_ = feed.store.table.columns[name].type
    return f"({masking.sql(value, feed.instance, feed.store.topic.timezone)})::{type_.sql}"


def disclosure_of(feed: Feed) -> dict[str, str]:
    """For each column, 'clear' or the name of its mask. Raises OptionError."""
    maskings = {name: _masking_of(feed, name) for name in feed.store.table.columns}
    masks = {name: masking.mask if masking else "clear" for name, masking in maskings.items()}
    return {name: f"constant {m.constant}" if isinstance(m, Constant) else m for name, m in masks.items()}


def is_identifying(table: Table, name: str) -> bool:
    """Whether a column is part of the key or of a reference."""
    return name in table.key or any(name in (own, *one.with_) for own, one in table.references.items())


def why_not_null(table: Table, name: str) -> str | None:
    """The reason for which the table could not load with nulls in this column."""
    column, conditions = table.columns[name], {"filter": table.filter, "delete_when": table.delete_when}
    word = rf"(?i)(?<!\w){re.escape(name)}(?!\w)"
    needs = [f"'{option}' reads it" for option, sql in conditions.items() if re.search(word, sql or "")]
    needs += [f"'{option}' reads it" for option in _times(table, name) + ["within"] * (name in table.within)]
    needs += ["it is required"] * (column.required and column.fallback is None)
    needs += ["it is part of the key"] * (name in table.key)
    return needs[-1] if needs else None


def _times(table: Table, name: str) -> list[str]:
    """The options that put rows in order by this column."""
    options = {"sequence": [table.sequence], "history.valid_from": [table.dated_by]}
    options["references.at"] = [reference.at for reference in table.references.values()]
    return [option for option, names in options.items() if name in names]


def _masking_of(feed: Feed, name: str) -> Masking | None:
    """Returns None for a column that is not masked. Raises OptionError if the instance could not load it."""
    if feed.options.access == "full":
        return None
    family = linked_columns(feed, name)
    mask = _agreed(family)
    if mask is None:
        return None
    columns = [member.store.table.columns[own] for member, own in family]
    narrowest = reduce(lambda a, b: b if a.holds(b) else a, (column.type for column in columns))
    masking = Masking(mask, narrowest, tuple(sorted(set(_fixed_values(family)))))
    if problem := _mismatch(feed, name, masking) or _breaks_load(feed, name, masking):
        raise OptionError(f"{feed.instance}: the column '{name}' of {feed.store.path} {problem}", *feed.place)
    return masking


def linked_columns(feed: Feed, name: str) -> list[_Member]:
    """The column and all columns that `references` link to it. Joins work only if they share one mask."""
    ties = [
        {(path, own), (parent.store.path, key)}
        for path in feed.hub.stores
        for _, parent, pairs in feed.of(path).links()
        for key, own in pairs.items()
    ]
    family = {(feed.store.path, name)}
    while more := [tie for tie in ties if tie & family and not tie <= family]:
        family = family.union(*more)
    return [(feed.of(path), column) for path, column in sorted(family)]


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
    if options := _times(table, name):
        return f"gives the order for '{options[0]}', which a mask would change. List it under 'clear'."
    if mask == "null" or constant == "":
        need = why_not_null(table, name)
        return need and f"would be null, but {need}. Give it a 'mask', or list it under 'clear'."
    if name in (*table.key, *table.within) and not masking.is_unique:
        whole = "the key" if name in table.key else "'within'"
        return (
            f"is part of {whole}, and would not stay unique as a masked {masking.type}. "
            "Use 'hash' on a whole number, a uuid or a text with room for 12 characters, or 'clear'."
        )
    if column.values and constant not in column.values:
        return "has 'values', which its mask would leave. Use one of them as {constant: X}, or 'clear'."
    return None
