"""A `query` on MariaDB or MySQL.

A DATETIME is a time on the clock, and is taken to be in the topic's zone. A TIMESTAMP is a moment, which the
server shows in the session's zone. Many servers know no names of zones, so the session gets the fixed offset
that the topic's zone has when the period starts.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import cached_property, partial
from typing import Any

from sqlalchemy import CursorResult, bindparam, text
from sqlalchemy.exc import DBAPIError

from kms_pipeline.parse.header import loose
from kms_pipeline.sources.dialects import Dialect, Rows

_TIMESTAMP, _TIME, _BIT = 7, 11, 16  # The protocol's codes for these types.
# Lack of disk, memory or connections; shutdown; network; lock waits and deadlocks; a killed statement.
_TRANSIENT = {
    1021,
    1037,
    1038,
    1040,
    1041,
    1053,
    1114,
    *range(1152, 1162),
    1203,
    1205,
    1213,
    1226,
    1317,
    1927,
}
_CLIENT_ERRORS = range(2000, 3000)
_SLOW_READER_SECONDS = 600
_BEFORE_END = re.compile(r"(?i)(\w+)`?\s*(?:<=?|between\s+:start\s+and)\s*:end\b")


class Mysql(Dialect):
    can_explain = True

    @cached_property
    def _offset(self) -> timezone:
        return timezone(self.start.utcoffset() or timedelta())

    def prepare(self, *, has_timeout: bool) -> None:
        run, offset = self.connection.exec_driver_sql, f"{self.start:%z}"
        run(f"SET time_zone = '{offset[:3]}:{offset[3:5]}', net_write_timeout = {_SLOW_READER_SECONDS}")
        if has_timeout:
            is_mariadb = getattr(self.connection.dialect, "is_mariadb", False)
            run(f"SET {'max_statement_time' if is_mariadb else 'max_execution_time'} = 0")
        self._thread = run("SELECT CONNECTION_ID()").scalar()

    def parameters(self, sql: str) -> dict[str, object]:
        end = self.end
        if end.utcoffset() != self.start.utcoffset() and ":end" in sql and self._ends_a_timestamp(sql):
            end = end.astimezone(self._offset)
        return {"day": self.day, "start": self.start.replace(tzinfo=None), "end": end.replace(tzinfo=None)}

    def _ends_a_timestamp(self, sql: str) -> bool:
        """When the clocks change in the period, `:end` differs for a TIMESTAMP and for a DATETIME."""
        words = set(re.findall(r"\w+", sql.lower()))
        columns = self.connection.execute(
            text(
                "SELECT lower(column_name), data_type = 'timestamp' FROM information_schema.columns "
                "WHERE data_type IN ('timestamp', 'datetime', 'date') AND lower(table_name) IN :words "
                "AND (table_schema = database() OR lower(table_schema) IN :words)"
            ).bindparams(bindparam("words", sorted(words), expanding=True))
        ).all()
        compared = set(_BEFORE_END.findall(sql.lower()))
        kinds = {bool(is_timestamp) for name, is_timestamp in columns if name in compared}
        kinds = kinds or {bool(is_timestamp) for name, is_timestamp in columns if name in words}
        if len(kinds) > 1:
            raise ValueError(
                "the clocks change in this period, and it is unclear whether :end is compared with a TIMESTAMP or "
                "with a DATETIME. Compare it with columns of one of these types, as in 'updated_at < :end'"
            )
        return True in kinds

    def exact(self, rows: Rows, description: Sequence[Sequence[Any]]) -> Rows:
        readers = {
            place: read for place, field in enumerate(description) if (read := self._reader(*field[:2]))
        }
        if not readers:
            return rows
        columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
        for place, read in readers.items():
            columns[place] = list(map(read, columns[place]))
        return list(zip(*columns, strict=True))

    def _reader(self, name: str, code: int) -> Callable[[Any], Any] | None:
        if code == _TIMESTAMP:
            return partial(self._moment, loose(name) in self._zoned_names)
        return {_BIT: _bits, _TIME: _duration}.get(code)

    @cached_property
    def _zoned_names(self) -> set[str]:
        zoned = {name: one for name, one in self.table.columns.items() if one.type.kind == "timestamptz"}
        return {loose(source) for name, column in zoned.items() for source in column.spellings(name)}

    def _moment(self, with_offset: bool, value: Any) -> Any:
        """A `timestamp` column of the spec takes no offset, so it gets the time on the topic's clock."""
        if not isinstance(value, datetime):
            return value
        moment = value.replace(tzinfo=self._offset).astimezone(self.zone)
        return moment if with_offset else moment.replace(tzinfo=None)

    def cancel(self) -> None:
        with self.connection.engine.connect() as other:
            other.exec_driver_sql(f"KILL QUERY {self._thread}")

    def stop_reading(self, result: CursorResult[Any]) -> None:
        """The server goes on sending until the statement is killed, and the driver must read all that it sends."""
        if result.cursor and not self.connection.invalidated:
            with suppress(
                DBAPIError, self.connection.dialect.loaded_dbapi.Error
            ):  # The kill shows as an error.
                self.cancel()
                result.cursor.close()

    def is_transient(self, error: DBAPIError) -> bool:
        """The drivers call most errors operational, an unknown column too."""
        code = next(iter(getattr(error.orig, "args", ())), None)
        return code in _TRANSIENT or code in _CLIENT_ERRORS


def _bits(value: Any) -> Any:
    return int.from_bytes(value) if isinstance(value, bytes) else value


def _duration(value: Any) -> Any:
    """As the server writes a TIME, which may be negative or longer than a day."""
    if not isinstance(value, timedelta):
        return value
    hours, rest = divmod(abs(value), timedelta(hours=1))
    return f"{'-' * (value < timedelta())}{hours:02}:{str(rest).removeprefix('0:')}"
