"""Keeps erased keys out of later loads. A table that has none pays one small query."""

from collections.abc import Mapping
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from kms_pipeline.spec.relations import Relation, listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.erasures import TableName, name_of, read_erased, read_secret

if TYPE_CHECKING:
    from kms_pipeline.parse.keys import KeyFilter, KeySet
    from kms_pipeline.spec.links import Link


def target_of(link: "Link") -> TableName:
    return link.target_topic.name, link.target_name


def erasing_columns(stage: Workflow) -> list[tuple[tuple[str, ...], TableName]]:
    """The columns in which an erased key erases the row, each with the table whose key that is."""
    own = [(stage.table.key, name_of(stage))] if stage.table.key else []
    return own + [(tuple(link.pairs.values()), target_of(link)) for link in stage.erased_with]


def filter_of(stage: Workflow, keys: "Mapping[TableName, KeySet]") -> "KeyFilter":
    from kms_pipeline.parse.keys import KeyFilter

    rules = [
        (names, keys[name]) for names, name in erasing_columns(stage) if name in keys and keys[name].hashes
    ]
    return KeyFilter(stage.table, ZoneInfo(stage.topic.timezone), rules)


def erased_rows(session: Session, stage: Workflow) -> "KeyFilter | None":
    """None if no erasure concerns the table."""
    keys = {name: found for _, name in erasing_columns(stage) if (found := _erased_keys(session, name))}
    return filter_of(stage, keys) if keys else None


def _erased_keys(session: Session, table: TableName) -> "KeySet | None":
    if not (hashes := read_erased(session, table)):
        return None
    from kms_pipeline.parse.keys import KeySet  # It imports Arrow, which is slow.

    return KeySet(read_secret(session), hashes)


def is_among(columns: Mapping[str, str], keys: "list[tuple[str, ...]]", alias: str) -> str:
    """The condition that a row's values are one of these keys. `columns` are names with their types."""
    if not keys:
        return "false"
    # A cast to varchar(n) would cut a longer text short, and so make it another row's key.
    types = [
        "text" if type_.startswith("character") else type_.partition("(")[0] for type_ in columns.values()
    ]
    arrays = (
        f"{literal(values)}::{type_}[]" for values, type_ in zip(zip(*keys, strict=True), types, strict=True)
    )
    return f"({listed(columns, alias)}) IN (SELECT * FROM unnest({', '.join(arrays)}))"


def points_to_erased(session: Session, link: "Link", rows: str | Relation, alias: str, missing: str) -> str:
    """The condition that a row references an erased key. Only rows that meet `missing` are considered."""
    if not (erased := _erased_keys(session, target_of(link))):
        return "false"
    from kms_pipeline.parse.keys import KeyFilter

    table, names = link.topic.tables[link.table], tuple(link.pairs.values())
    texts = ", ".join(f"{listed([name], alias)}::text" for name in names)
    spelling = KeyFilter(table, ZoneInfo(link.topic.timezone), ())
    found = [
        values
        for values in session.rows(f"SELECT DISTINCT {texts} FROM {rows} AS {alias} WHERE {missing}")
        if spelling.key_of(dict(zip(names, values, strict=True)), names) in erased
    ]
    return is_among({name: table.columns[name].type.sql for name in names}, found, alias)
