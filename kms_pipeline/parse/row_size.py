"""Finds rows whose values are each valid, but too large together for an index entry or a page."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask
from kms_pipeline.parse.limits import MAX_KEY_BYTES, MAX_ROW_BYTES
from kms_pipeline.spec.table import Table

_MOST_IN_ROW = 24  # PostgreSQL moves a longer value out of the row, and leaves a pointer.
_POINTER = 18
_FIXED = {"boolean": 1, "smallint": 2, "integer": 4, "date": 4, "uuid": 16}


def oversized(table: Table, literals: Mapping[str, pa.Array]) -> dict[int, tuple[str | None, str]]:
    """By row: the column, if it is one alone, and the reason."""
    found: dict[int, tuple[str | None, str]] = {}
    if len(literals) * _MOST_IN_ROW > MAX_ROW_BYTES:
        sizes = sum(_stored_sizes(table, name, values) for name, values in literals.items())
        reason = f"the row needs more than the {MAX_ROW_BYTES:,} bytes that PostgreSQL has for it"
        found |= dict.fromkeys(np.flatnonzero(sizes > MAX_ROW_BYTES).tolist(), (None, reason))
    # A reference becomes a key when it makes an embryo.
    for key in filter(None, [table.key, *((name, *to.with_) for name, to in table.references.items())]):
        rows = np.flatnonzero(key_too_long(table, {name: literals[name] for name in key if name in literals}))
        reason = f"is longer than the {MAX_KEY_BYTES:,} bytes that a key may have"
        found |= dict.fromkeys(rows.tolist(), (key[0], reason))
    return found


def key_too_long(table: Table, parts: Mapping[str, pa.Array]) -> Mask:
    # jsonb stores a number of one digit in up to 16 bytes.
    sizes = (
        arrays.sizes_of(v) * (8 if table.columns[n].type.kind == "jsonb" else 1) for n, v in parts.items()
    )
    return np.asarray(sum(sizes) > MAX_KEY_BYTES)


def _stored_sizes(table: Table, name: str, values: pa.Array) -> arrays.Numbers:
    type_, sizes = table.columns[name].type, arrays.sizes_of(values)
    if type_.is_text:
        return np.where(sizes > _MOST_IN_ROW - 4, _POINTER, sizes + 1)
    if type_.kind in ("numeric", "jsonb"):
        return (sizes + 4 if type_.kind == "numeric" else sizes * 8).clip(max=_MOST_IN_ROW)
    return np.where(sizes > 0, _FIXED.get(type_.kind, 8), 0)
