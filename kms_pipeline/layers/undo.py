"""Takes a table back to the start of a day, in one pass, without locking its readers out."""

from collections.abc import Mapping
from datetime import date

from kms_pipeline.layers.history import undo_history
from kms_pipeline.layers.target import Target
from kms_pipeline.spec.relations import Relation, Relations, listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.warehouse.catalog import scratch_table, stored_columns
from kms_pipeline.warehouse.log import Step
from kms_pipeline.warehouse.session import Session


def undo(session: Session, first_days: Mapping[Workflow, date]) -> None:
    """Undoes each of a group's workflows from its day on."""
    for workflow, first in first_days.items():
        table = Target(session, workflow, first, "")
        if not table.columns:
            continue
        undone = "_data_date >= :day"
        makers = workflow.topic.embryo_makers(workflow.subtopic) if workflow.kind == "raw" else []
        if makers:
            # An embryo is the work of the tables that refer to it, which come later in the day.
            made = min(
                day for other, day in first_days.items() if other.kind == "raw" and other.subtopic in makers
            )
            undone = f"_data_date >= '{made}' AND (_data_date >= :day OR _embryo IS TRUE)"
        session.run(f"DELETE FROM {table.relation} WHERE {undone}", day=first)
        if table.key:
            # Of a key's undone images, only the earliest shows a row that an undone day has not written.
            session.run(
                f"""
                WITH _images AS (DELETE FROM {table.images} WHERE _changed_on >= :day RETURNING *)
                INSERT INTO {table.relation} ({listed(table.columns)})
                SELECT {listed(table.columns)} FROM _images WHERE NOT ({undone})
                """,
                day=first,
            )
        if workflow.kind == "raw" and workflow.table.history:
            undo_history(session, workflow, first)


def prune_images(session: Session, workflow: Workflow, before: date) -> None:
    images = Relations.of(workflow).images(workflow.kind)
    if stored_columns(session, images):
        session.run(f"DELETE FROM {images} WHERE _changed_on < :before", before=before)


class Comparison:
    """Tells by how many rows a correction changed each day: made before the undo, asked after the replay."""

    def __init__(self, session: Session, first_days: Mapping[Workflow, date]) -> None:
        self._session, self._first_days = session, first_days
        columns = {
            "workflow": "integer",
            "day": "date",
            "key": "bigint",
            "value": "bigint",
            "sign": "integer",
        }
        self._written: Relation = scratch_table(session, "written", columns)
        self._note(-1)

    def changed_rows(self) -> dict[Step, int]:
        self._note(+1)
        rows = self._session.rows(
            f"""
            SELECT workflow, day, sum(rows)::bigint
            FROM (SELECT workflow, day,
                         greatest(sum(net) FILTER (WHERE net > 0), -sum(net) FILTER (WHERE net < 0)) AS rows
                  FROM (SELECT workflow, day, key, sum(sign) AS net FROM {self._written}
                        GROUP BY workflow, day, key, value HAVING sum(sign) <> 0) AS versions
                  GROUP BY workflow, day, key) AS keys
            GROUP BY workflow, day ORDER BY day, workflow
            """
        )
        workflows = list(self._first_days)
        return {(workflows[number], day): count for number, day, count in rows}

    def _note(self, sign: int) -> None:
        """Notes a hash of each row version and deletion that the days have written."""
        for number, (workflow, first) in enumerate(self._first_days.items()):
            table = Target(self._session, workflow, first, "")
            if not table.columns:
                continue
            key = _hash(listed(table.key)) if table.key else "0"
            value = _hash(listed(name for name in table.columns if not name.startswith("_")))
            since = f"_data_date >= :day AND {table.is_real('_t')}"
            written = [f"SELECT _data_date, {key}, {value} FROM {table.relation} AS _t WHERE {since}"]
            if table.key:
                images = f"{table.images} AS _t WHERE _changed_on >= :day"
                written += [
                    f"SELECT _data_date, {key}, {value} FROM {images} AND {since}",
                    f"SELECT _changed_on, {key}, 0 FROM {images} AND _deleted",
                ]
            self._session.run(
                f"INSERT INTO {self._written} SELECT {number}, *, {sign} FROM ({' UNION ALL '.join(written)}) AS _w",
                day=first,
            )


def _hash(columns: str) -> str:
    return f"hashtextextended(ROW({columns})::text, 0)"
