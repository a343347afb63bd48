"""History: every version of a row, from its day (inclusive) to the day of the next (exclusive)."""

from datetime import date

from kms_pipeline.spec.relations import Relations, joined, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.target import Target


def write_history(raw: Target) -> None:
    """Follows what raw has written today: close, then insert."""
    history, table = Relations.of(raw.workflow).history, raw.workflow.table
    untracked = {name for name, column in table.columns.items() if not column.track}
    untracked |= {reference.as_ or name for name, reference in table.references.items() if name in untracked}
    tracked = [quote(name) for name in table.raw_columns if name not in untracked and name not in table.key]
    differs = " OR ".join(f"_h.{name} IS DISTINCT FROM _t.{name}" for name in tracked) or "false"
    current = f"_h.valid_to IS NULL AND {joined(table.key, '_h', '_t')}"
    columns = listed(name for name in raw.columns if not name.startswith("_"))
    raw.session.run(
        f"""
        UPDATE {history} AS _h SET valid_to = :day
        FROM {raw.images} AS _t WHERE _t._changed_on = :day AND _t._deleted AND {current};

        UPDATE {history} AS _h SET valid_to = :day
        FROM {raw.relation} AS _t WHERE _t._data_date = :day AND {current} AND ({differs});

        INSERT INTO {history} ({columns}, valid_from)
        SELECT {columns}, :day FROM {raw.relation} AS _t
        WHERE _t._data_date = :day AND {raw.is_real("_t")}
          AND NOT EXISTS (SELECT FROM {history} AS _h WHERE {current})
        """,
        day=raw.day,
    )


def undo_history(session: Session, raw: Workflow, first: date) -> None:
    history = Relations.of(raw).history
    session.run(
        f"""
        DELETE FROM {history} WHERE valid_from >= :first;
        UPDATE {history} SET valid_to = NULL WHERE valid_to >= :first
        """,
        first=first,
    )
