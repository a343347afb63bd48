"""A step's rejects and findings, held outside of its transaction so that they outlive a rollback."""

import csv
import io
from collections.abc import Iterable
from datetime import date
from tempfile import SpooledTemporaryFile
from typing import Any

from kms_pipeline.spec.calendar import first_day
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import storable
from kms_pipeline.state.log import STEP_COLUMNS, STEP_VALUES, THIS_STEP, period_between, step_values

_COLUMNS = {
    "rejects": f"{STEP_COLUMNS}, table_name, file, line, column_name, reason, record",
    "findings": f"{STEP_COLUMNS}, table_name, rule, severity, row_key",
}
_IN_MEMORY = 4 << 20
_SHOWN = 65_536  # bytes that hold at least the reason of the first reject


class RejectBuffer:
    def __init__(self, workflow: Workflow, day: date) -> None:
        self._workflow, self._day = workflow, day
        self._spools = {table: SpooledTemporaryFile(_IN_MEMORY) for table in _COLUMNS}  # noqa: SIM115

    def add_rejects(self, file: str, rejects: Iterable[tuple[int, str | None, str, str]]) -> None:
        """Each is a line, a column, a reason and the record."""
        values = step_values(self._workflow, self._day) | {"day": first_day(self._day)}
        step = (*values.values(), self._workflow.subtopic, file)
        text = io.StringIO()
        csv.writer(text).writerows((*step, *reject) for reject in rejects)
        self._spools["rejects"].write(storable(text.getvalue()).encode())

    def select_rejects(self, session: Session, query: str) -> int:
        """The query returns file, line, column, reason and record."""
        return self._select(session, "rejects", ":table", query, table=self._workflow.subtopic)

    def select_findings(self, session: Session, table: str, rule: str, severity: str, query: str) -> int:
        """The query returns each offending key as a text."""
        constants = ":table, :rule, :severity"
        return self._select(session, "findings", constants, query, table=table, rule=rule, severity=severity)

    def _select(self, session: Session, spool: str, constants: str, query: str, **values: str) -> int:
        return session.copy(
            f"COPY (SELECT {STEP_VALUES}, {constants}, * FROM ({query}) AS found) TO STDOUT (FORMAT csv)",
            self._spools[spool],
            **step_values(self._workflow, self._day) | self._workflow.topic.calendar.parameters(self._day),
            **values,
        )

    def first_reject(self) -> str:
        spool = self._spools["rejects"]
        spool.seek(0)
        start = spool.read(_SHOWN).decode(errors="ignore")
        spool.seek(0, io.SEEK_END)
        file, line, column, reason = next(csv.reader(io.StringIO(start, newline="")), [""] * 10)[6:10]
        return f"{file}:{line}: {column}{': ' * bool(column)}{reason}"

    def write(self, session: Session, *, loaded: bool) -> None:
        """Those of a load that failed stand beside those of the loaded day, until the next attempt."""
        step = step_values(self._workflow, self._day)
        for table, spool in self._spools.items():
            if not loaded:
                session.run(f"DELETE FROM etl.{table} WHERE {THIS_STEP} AND NOT loaded", **step)
            if not spool.seek(0, io.SEEK_END):
                continue
            spool.seek(0)
            rows = (
                spool
                if session.encoding == "utf_8"
                else io.BytesIO(session.loggable(spool.read().decode()).encode())
            )
            session.copy(f"COPY etl.{table} ({_COLUMNS[table]}) FROM STDIN (FORMAT csv)", rows)
            if not loaded:
                # The loaded day's rows were committed earlier; only the new ones are this transaction's.
                session.run(
                    f"UPDATE etl.{table} SET loaded = false WHERE {THIS_STEP} AND xmin = pg_current_xact_id()::xid",
                    **step,
                )

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()


def read_rejects(
    session: Session, stage: Workflow, first: date, last: date, limit: int | None
) -> list[dict[str, Any]]:
    """A table's rejected rows, the newest period first."""
    rows = session.records(
        f"""
        SELECT data_date, hour, file, line, column_name, reason, record, loaded FROM etl.rejects
        WHERE topic = :topic AND table_name = :table AND {period_between(first, last)}
        ORDER BY data_date DESC, hour DESC, loaded, file, line LIMIT :limit
        """,
        topic=stage.topic.name,
        table=stage.subtopic,
        limit=limit,
    )
    for row in rows:
        row["data_date"] = stage.topic.calendar.period(row["data_date"], row.pop("hour"))
    return rows
