"""By how many rows a correction has changed each day."""

from collections.abc import Mapping
from datetime import date

from kms_pipeline.layers.target import Target
from kms_pipeline.spec.relations import Relation, listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.warehouse.catalog import scratch_table
from kms_pipeline.warehouse.log import Step
from kms_pipeline.warehouse.session import Session


class Comparison:
    """Is made before the undo, and asked after the replay."""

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
            WITH differing AS (
                SELECT workflow, day FROM {self._written} GROUP BY workflow, day
                -- Hashed again, since two rows that swap a value would leave a plain sum as it was.
                HAVING sum(sign * (hashint8extended(value, key) >> 1)) <> 0
            )
            SELECT workflow, day, sum(rows)::bigint
            FROM (SELECT workflow, day,
                         greatest(sum(net) FILTER (WHERE net > 0), -sum(net) FILTER (WHERE net < 0)) AS rows
                  FROM (SELECT workflow, day, key, sum(sign) AS net FROM {self._written}
                        JOIN differing USING (workflow, day)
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
            key = _hash(workflow, listed(table.key)) if table.key else "0"
            value = _hash(workflow, listed(name for name in table.columns if not name.startswith("_")))
            since = f"_data_date >= :day AND {table.is_real('_t')}"
            written = [f"SELECT _data_date, {key}, {value} FROM {table.relation} AS _t WHERE {since}"]
            if table.key:
                images = f"{table.images} AS _t WHERE _changed_on >= :day"
                written += [
                    f"SELECT _data_date, {key}, {value} FROM {images} AND {since}",
                    f"SELECT _changed_on, {key}, ~{key} FROM {images} AND _deleted",
                ]
            self._session.run(
                f"INSERT INTO {self._written} SELECT {number}, *, {sign} FROM ({' UNION ALL '.join(written)}) AS _w",
                day=first,
            )


def _hash(workflow: Workflow, columns: str) -> str:
    """Every type that raw can have is hashable as it is. A query may return others."""
    if workflow.kind == "raw":
        return f"hash_record_extended(ROW({columns}), 0)"
    return f"hashtextextended(ROW({columns})::text, 0)"
