"""A row that meets `delete_when` needs only its key. Only the server can say whether a bad row meets it."""

import csv
from collections.abc import Iterable
from datetime import date
from typing import IO, TYPE_CHECKING

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relations, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session, StatementError
from kms_pipeline.sql.values import enclosed, storable
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.tables.form import form_of

if TYPE_CHECKING:
    from kms_pipeline.parse import Reject

_ORIGIN = {"_line": "bigint", "_part": "integer", "_column": "text", "_reason": "text", "_record": "text"}


class PossibleDeletions:
    """Holds such rows in a file while stage's COPY runs."""

    def __init__(self, stage: Workflow, file: IO[bytes]) -> None:
        self._stage, self._file = stage, file

    def add(self, part: int, rejects: Iterable["Reject"]) -> None:
        for reject in rejects:
            values = [(reject.values or {})[name] for name in self._stage.table.columns]
            values += [str(reject.line), str(part), reject.column, storable(reject.reason), reject.record]
            fields = ("" if value is None else '"' + value.replace('"', '""') + '"' for value in values)
            self._file.write(f"{','.join(fields)}\n".encode())

    def resolve(self, session: Session, day: date, files: list[str], buffer: RejectBuffer) -> int:
        """Stages those that meet the condition, and returns their number. The others are rejected after all."""
        names, table = Relations.of(self._stage), self._stage.table
        if not self._file.tell() or not table.delete_when:
            return 0
        columns = {name: column.type.sql for name, column in table.columns.items()}
        held = form_of(session, self._stage).scratch("possible_deletions", columns | _ORIGIN)
        self._file.seek(0)
        session.copy(f"COPY {held} FROM STDIN (FORMAT csv)", self._file)
        staged = f"{listed(columns)}, _line, _part"
        meeting = f"FROM {held} AS {quote(self._stage.subtopic)} WHERE {enclosed(table.delete_when)}"
        try:
            deletions = session.run(
                f"INSERT INTO {names.stage} ({staged}) SELECT {staged} {meeting}; DELETE {meeting}",
                **self._stage.topic.calendar.parameters(day),
            )
        except StatementError as error:
            raise KmsError(f"delete_when: {error}") from error
        key = listed(table.key)
        session.run(f"INSERT INTO {names.noted_keys} ({key}) SELECT {key} FROM {held}")
        self._file.seek(0)
        self._file.truncate()
        others = f"SELECT _part, _line, _column, _reason, _record FROM {held} ORDER BY _part, _line"
        session.copy(f"COPY ({others}) TO STDOUT (FORMAT csv)", self._file)
        self._file.seek(0)
        for part, line, column, reason, record in csv.reader(map(bytes.decode, self._file)):
            buffer.add_rejects(files[int(part) - 1], [(int(line), column or None, reason, record)])
        return deletions
