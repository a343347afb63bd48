"""What differs between the databases that a `query` reads: sessions, time zones, types and errors."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from typing import Any

import psycopg2.extensions as postgres
from sqlalchemy import Connection, CursorResult
from sqlalchemy.exc import DBAPIError, OperationalError

from kms_pipeline.sources.row_file import JsonText
from kms_pipeline.spec.calendar import Calendar, first_day
from kms_pipeline.spec.table import Table
from kms_pipeline.sql.values import literal

Rows = Sequence[Sequence[Any]]


class Dialect:
    """One query's session. This class serves each database that has no subclass."""

    can_explain = False

    def __init__(self, connection: Connection, table: Table, calendar: Calendar, period: date) -> None:
        self.connection, self.table, self.zone = connection, table, calendar.zone
        self.driver: Any = connection.connection.driver_connection
        self.day = first_day(period)
        self.start, self.end = calendar.window(period)

    def prepare(self, *, has_timeout: bool) -> None:
        """Sets up the session. If the table has a `timeout`, the server's own time limits are lifted."""

    def parameters(self, sql: str) -> dict[str, object]:
        return {"day": self.day, "start": self.start, "end": self.end}

    def exact(self, rows: Rows, description: Sequence[Sequence[Any]]) -> Rows:
        """Corrects the values that the driver returns in a misleading form."""
        return rows

    def cancel(self) -> None:
        """From another thread: stops the running statement, if the driver can."""
        if cancel := getattr(self.driver, "cancel", None) or getattr(self.driver, "interrupt", None):
            cancel()

    def stop_reading(self, result: CursorResult[Any]) -> None:
        """Gives up the rows that have not been read."""

    def is_transient(self, error: DBAPIError) -> bool:
        return isinstance(error, OperationalError)


class Sqlite(Dialect):
    can_explain = True

    def parameters(self, sql: str) -> dict[str, object]:
        """SQLite compares text. A bare day sorts before each ISO spelling of that day's times."""

        def text(moment: datetime) -> str:
            return f"{moment:%Y-%m-%d}" if moment.time() == time() else f"{moment:%Y-%m-%d %H:%M}"

        return {"day": str(self.day), "start": text(self.start), "end": text(self.end)}

    def is_transient(self, error: DBAPIError) -> bool:
        return "locked" in str(error.orig)  # SQLite calls a typing mistake operational too.


# The ids of PostgreSQL's types: json, jsonb, date, time, timestamp, timestamptz, interval, and the ranges.
_AS_TEXT = (114, 3802, 1082, 1083, 1114, 1184, 1186, 3904, 3906, 3908, 3910, 3912, 3926)
_JSON_ARRAYS = (199, 3807)
_TEXT_ARRAYS = (1187, 3905, 3907, 3909, 3911, 3913, 3927)
_MOMENT_ARRAYS = {1182: 1082, 1183: 1083, 1115: 1114, 1185: 1184}


class Postgres(Dialect):
    can_explain = True

    def prepare(self, *, has_timeout: bool) -> None:
        """The topic's zone makes `:start::date` the day, and is the one that plain timestamps are compared in."""
        settings = {
            "TimeZone": self.zone.key,
            "DateStyle": "ISO",
            "IntervalStyle": "postgres",
            "extra_float_digits": "1",
        }
        if has_timeout:
            limits = ["statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"]
            limits += ["transaction_timeout"] * ((self.connection.dialect.server_version_info or ()) >= (17,))
            settings = dict.fromkeys(limits, "0") | settings
        self.connection.exec_driver_sql(
            ";".join(f"SET LOCAL {name} = {literal(value)}" for name, value in settings.items())
        )
        if isinstance(self.driver, postgres.connection):
            self._keep_as_text()

    def _keep_as_text(self) -> None:
        """Python's types would round numbers in JSON, and turn a month into 30 days and 'infinity' into 9999."""
        postgres.register_type(postgres.new_type(_AS_TEXT, "TEXT", lambda text, _: text), self.driver)
        self._read_arrays(_TEXT_ARRAYS, lambda text, _: text)
        self._read_arrays(_JSON_ARRAYS, lambda text, _: JsonText(text))
        for array, element in _MOMENT_ARRAYS.items():
            self._read_arrays((array,), _moment_reader(postgres.string_types[element]))

    def _read_arrays(self, ids: tuple[int, ...], read: Callable[[Any, Any], Any]) -> None:
        element = postgres.new_type((), "ELEMENT", lambda text, cursor: text and read(text, cursor))
        postgres.register_type(postgres.new_array_type(ids, "ARRAY", element), self.driver)


def _moment_reader(usual: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    def read(text: str, cursor: Any) -> Any:
        is_beyond_python = text.endswith(("infinity", "BC")) or text.startswith("24:") or text[:5].isdigit()
        return text if is_beyond_python else usual(text, cursor)

    return read
