"""History by delivery: every version of a row, from its period (inclusive) to that of the next (exclusive)."""

from kms_pipeline.spec.relations import Relation, Relations, joined, listed, quote
from kms_pipeline.spec.table import Table
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.numbers import give_numbers, number_join
from kms_pipeline.tables.target import Target, as_delivered
from kms_pipeline.tables.user_objects import suppressed, take_out, triggers_of


def write_history(raw: Target) -> None:
    """Closes and opens versions for the rows that raw has written in this period."""
    names, table = Relations.of(raw.workflow), raw.workflow.table
    current = f"_h.valid_to IS NULL AND {joined(table.key, '_h', '_t')}"
    deleted = f"{raw.images} AS _t WHERE _t._changed_on = :period AND _t._deleted AND {current}"
    changed = f"{raw.relation} AS _t WHERE _t.{raw.is_written} AND {current} AND ({_differs(table)})"
    opened = f"""(
        SELECT _t.*, :period AS valid_from FROM {raw.relation} AS _t
        WHERE _t.{raw.is_written} AND {raw.is_real("_t")}
          AND NOT EXISTS (SELECT FROM {names.history} AS _h WHERE {current})
    )"""
    raw.run(
        ";".join(f"UPDATE {names.history} AS _h SET valid_to = :period FROM {x}" for x in (deleted, changed))
    )
    values, joins = as_delivered([*(name for name in raw.columns if name[0] != "_"), "valid_from"]), ""
    if table.version_key:
        version = (*table.key, "valid_from")
        give_numbers(raw, names.version_keys, version, opened)
        values[table.version_key], joins = "_v._sk", number_join(names.version_keys, version, "_v")
    select = f"SELECT {', '.join(values.values())} FROM {opened} AS _s {joins}"
    raw.run(f"INSERT INTO {names.history} ({listed(values)}) {select}")
    if triggers_of(raw.session, names.history):
        left = [f"{opened} AS _s", *(f"{names.history} AS _h, {rows}" for rows in (deleted, changed))]
        if missing := sum(raw.value(f"SELECT count(*) FROM {rows}") for rows in left):
            raise suppressed(raw.session, names.history, missing, "written")


def _differs(table: Table) -> str:
    """The condition that a row `_t` is another version than `_h`."""
    untracked = {name for name, column in table.columns.items() if not column.track}
    untracked |= {reference.as_ or name for name, reference in table.references.items() if name in untracked}
    tracked = [quote(name) for name in table.raw_columns if name not in untracked and name not in table.key]
    return " OR ".join(f"_h.{name} IS DISTINCT FROM _t.{name}" for name in tracked) or "false"


def join_equal_versions(session: Session, history: Relation, table: Table, condition: str) -> None:
    """Of the versions `_t` that meet the condition, joins those that go on from one with the same values."""
    same_key = joined(table.key, "_h", "_t")
    while session.run(
        f"""
        UPDATE {history} AS _h SET valid_to = _t.valid_to FROM {history} AS _t
        WHERE {same_key} AND _t.valid_from = _h.valid_to AND {condition} AND NOT ({_differs(table)})
        """
    ):
        pass
    is_covered = (
        f"{same_key} AND _h.valid_from < _t.valid_from AND _h.valid_to IS NOT DISTINCT FROM _t.valid_to"
    )
    take_out(session, history, f"{condition} AND EXISTS (SELECT FROM {history} AS _h WHERE {is_covered})")


def undo_history(raw: Target) -> None:
    """Undoes the target's period and all later ones."""
    history = Relations.of(raw.workflow).history
    take_out(raw.session, history, "_t.valid_from >= :period", **raw.parameters)
    raw.run(f"UPDATE {history} SET valid_to = NULL WHERE valid_to >= :period")
