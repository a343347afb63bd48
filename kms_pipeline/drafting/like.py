"""Drafts a table's columns and key from a table or view in the warehouse."""

import re
from dataclasses import replace

from kms_pipeline.drafting.columns import DraftColumn, named_columns
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.types import ColumnType
from kms_pipeline.sql.layouts import BOOKKEEPING
from kms_pipeline.sql.session import Session, StatementError

_COLUMNS = """
    SELECT a.attname,
           CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod)
                          ELSE format_type(a.atttypid, a.atttypmod) END,
           a.attnotnull,
           array_position(i.indkey[0:i.indnkeyatts - 1], a.attnum)
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_index i ON i.indrelid = a.attrelid AND i.indisprimary
    WHERE a.attrelid = to_regclass(:name) AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum
"""
_BOOKKEEPING = (*BOOKKEEPING, "_line", "_part")
_VALIDITY = ("valid_from", "valid_to")
_NEAREST = {"real": "double", "json": "jsonb", "money": "numeric", "character varying": "text"}


def draft_like(session: Session, relation: str) -> tuple[list[DraftColumn], list[str], bool]:
    """The columns, the primary key, and whether the table holds versions, so that ours should keep history."""
    try:
        rows = [row for row in session.rows(_COLUMNS, name=relation) if row[0] not in _BOOKKEEPING]
    except StatementError as error:
        raise UsageError(
            f"The table '{relation}' cannot be read: {error}. Write it as SCHEMA.TABLE."
        ) from None
    if not rows:
        raise UsageError(f"The warehouse has no table '{relation}'. Write it as SCHEMA.TABLE.")
    has_history = set(_VALIDITY) <= {row[0] for row in rows}
    if has_history:
        rows = [row for row in rows if row[0] not in _VALIDITY]
    columns, key = [], {}
    for column, (_, type_, not_null, place) in zip(
        named_columns([row[0] for row in rows]), rows, strict=True
    ):
        columns.append(replace(_typed(column, type_), required=not_null and place is None))
        if place is not None:
            key[place] = column.name
    return columns, [key[place] for place in sorted(key)], has_history


def _typed(column: DraftColumn, stored: str) -> DraftColumn:
    spelling = re.sub(r"^(time\w*)\(\d\)", r"\1", stored).replace("character(", "varchar(")
    try:
        return replace(column, type=str(ColumnType.parse(_NEAREST.get(spelling, spelling))))
    except ValueError:
        return replace(column, remark=f"{stored} there")
