"""When a delivery takes the shortcuts that spare the server work, and how they name staged rows.

A shortcut never changes a table, a count or a reject. Where it cannot be sure of that, it is not taken.
"""

import os
from collections.abc import Sequence

from kms_pipeline.spec.table import Table
from kms_pipeline.spec.types import INTEGER_BITS

_MIN_ROWS = 20_000
"""Below this, their own statements cost more than they save."""
MAX_POSITIONS = 2_000_000
"""The most rows that a statement names one by one."""

PART_BITS = 40
POSITION = f"((_s._part::bigint << {PART_BITS}) + _s._line)"
"""One number for a staged row `_s`."""


def are_allowed() -> bool:
    """The tests turn them off, to compare the results."""
    return os.environ.get("KMS_TEST_SHORTCUTS") != "never"


def pays(rows: int) -> bool:
    """The tests also ask for them on a small delivery."""
    return are_allowed() and (rows >= _MIN_ROWS or os.environ.get("KMS_TEST_SHORTCUTS") == "always")


def is_too_many(rewritten: int, versions: int) -> bool:
    """Whether a correction changes so many of a table's versions that one undo of them all is quicker."""
    return rewritten > max(versions / 4, _MIN_ROWS)


def is_among(positions: Sequence[int]) -> str:
    """The condition that a staged row `_s` has one of these positions. The server hashes them."""
    return f"{POSITION} = ANY('{{{','.join(map(str, positions))}}}'::bigint[])" if positions else "false"


def is_numbered(table: Table) -> bool:
    """Whether the key is one whole number."""
    return len(table.key) == 1 and table.columns[table.key[0]].type.kind in INTEGER_BITS


def is_plain_snapshot(table: Table) -> bool:
    """Whether each delivery is the whole table, and a row's line alone decides what raw stores for it."""
    return table.delivery == "full" and not (
        table.within or table.sequence or table.dated_by or table.references
    )
