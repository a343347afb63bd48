"""One connection: statements, transactions, time limits, and the translation of the server's errors."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime
from functools import partial
from typing import Any, cast

import psycopg2
from psycopg2 import errorcodes as codes
from psycopg2.extensions import connection as DriverConnection
from psycopg2.extensions import cursor as DriverCursor
from psycopg2.extensions import encodings
from sqlalchemy import Connection

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.sql.values import bound

# Connection, read-only server, rollback, resources, operator intervention, system error.
_TRANSIENT = ("08", "25006", "40", "53", "57", "58")
_ENCODING_ERRORS = (
    codes.UNTRANSLATABLE_CHARACTER,
    codes.CHARACTER_NOT_IN_REPERTOIRE,
    codes.STRING_DATA_RIGHT_TRUNCATION,
    codes.FEATURE_NOT_SUPPORTED,
)


class StatementError(KmsError):
    """The server refused a statement."""


class LockedError(TransientError):
    """Someone else holds a lock for longer than the statement may wait."""


class Session:
    """Outside of `transaction()` each statement commits by itself."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._driver = cast(DriverConnection, connection.connection.dbapi_connection)
        self._depth = 0
        self._interruption: str | None = None
        self._held: list[str] | None = None
        self._was_cancelled = False

    @property
    def is_open(self) -> bool:
        return not self._driver.closed

    @property
    def encoding(self) -> str:
        """The database's encoding as Python calls it. SQL_ASCII stores any bytes, so it counts as UTF-8."""
        name = str(self._driver.get_parameter_status("server_encoding")).replace("_", "")
        return "utf_8" if name == "SQLASCII" else encodings.get(name, "ascii")

    def loggable(self, text: str) -> str:
        """Returns the text with each character that the database cannot store written as an escape."""
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)

    def run(self, sql: str, /, **values: object) -> int:
        """Runs a statement with its `:name` values, and returns the number of rows that it touched.

        Inside `batch()` that number is not known yet, and it returns -1.
        """
        if self._held is not None:
            self._held.append(bound(sql, values))
            return -1
        with self.cursor() as cursor:
            cursor.execute(bound(sql, values))
            return cursor.rowcount

    def rows(self, sql: str, /, **values: object) -> list[tuple[Any, ...]]:
        statements = self._after_held(bound(sql, values))
        with self.cursor() as cursor:
            cursor.execute(statements)
            return cursor.fetchall()

    def records(self, sql: str, /, **values: object) -> list[dict[str, Any]]:
        with self.cursor() as cursor:
            cursor.execute(bound(sql, values))
            names = [column.name for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def value(self, sql: str, /, **values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self.rows(sql, **values)
        return rows[0][0] if rows else None

    def now(self) -> datetime:
        """The server's time, which all machines share."""
        now: datetime = self.value("SELECT now()")
        return now

    def copy(self, sql: str, file: Any, /, **values: object) -> int:
        """Runs `COPY ... FROM STDIN` or `TO STDOUT` on a binary file."""
        with self.cursor() as cursor:
            cursor.copy_expert(bound(sql, values), file, size=1 << 20)
            return cursor.rowcount

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Saves round trips: what `run` is given is sent with the next query, or at the end.

        It is for the statements on the logs. It must not hold a savepoint, or a statement whose error is caught.
        """
        self._held = []
        try:
            yield
            rest = self._after_held()
        finally:
            self._held = None
        if rest:
            self.run(rest)

    def _after_held(self, *statements: str) -> str:
        if self._held:
            statements, self._held = (*self._held, *statements), []
        return "\n;".join(statements)

    @contextmanager
    def cursor(self) -> Iterator[DriverCursor]:
        self.check_interruption()
        try:
            with self._driver.cursor() as cursor:
                if self._held:
                    cursor.execute(self._after_held())
                yield cursor
        except psycopg2.Error as error:
            self._was_cancelled |= error.pgcode == codes.QUERY_CANCELED
            self.check_interruption()
            raise _translated(error, self._driver) from error

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        """Inside another one it is a savepoint. With `keep=False` it always rolls back."""
        begin, commit, rollback = "BEGIN ISOLATION LEVEL READ COMMITTED", "COMMIT", "ROLLBACK"
        if self._depth:
            begin, commit, rollback = "SAVEPOINT kms", "RELEASE kms", "ROLLBACK TO kms; RELEASE kms"
        self.run(begin)
        self._depth += 1
        try:
            yield
            self.run(commit if keep else rollback)
        except BaseException:
            with suppress(psycopg2.Error), self._driver.cursor() as cursor:
                cursor.execute(rollback)
            raise
        finally:
            self._depth -= 1

    @contextmanager
    def planning_without(self, *methods: str) -> Iterator[None]:
        """Within a transaction, for statements whose best plan is known. A rollback resets it too."""
        self.run(";".join(f"SET LOCAL enable_{method} = off" for method in methods))
        yield
        self.run(";".join(f"SET LOCAL enable_{method} = DEFAULT" for method in methods))

    def time_limit(self, seconds: float | None) -> AbstractContextManager[None]:
        if seconds is None:
            return nullcontext()
        return on_timeout(seconds, partial(self.interrupt, f"it ran past its timeout of {seconds:g} s"))

    def interrupt(self, reason: str) -> None:
        """From another thread: cancels the running statement, and fails all later ones."""
        self._interruption = reason
        with suppress(psycopg2.Error):
            self._driver.cancel()

    def check_interruption(self) -> None:
        if self._interruption:
            raise TransientError(self._interruption)

    @property
    def is_reusable(self) -> bool:
        """A statement that was cancelled may have been the one to free a lock."""
        return self.is_open and not self._interruption and not self._was_cancelled


@contextmanager
def on_timeout(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Acts in another thread if the context lasts that long, and never once it has been left."""
    timer = threading.Timer(seconds, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _translated(error: psycopg2.Error, driver: DriverConnection) -> KmsError:
    parts = [error.diag.message_primary or " ".join(str(error).split())]
    parts += [part for part in (error.diag.message_detail, error.diag.message_hint) if part]
    message = ". ".join(part.rstrip(".") for part in parts)
    if error.pgcode is None and not isinstance(error, psycopg2.ProgrammingError):
        return TransientError(f"the connection to the warehouse was lost: {message}")
    if error.pgcode == codes.LOCK_NOT_AVAILABLE:
        return LockedError(message)
    if error.pgcode == codes.READ_ONLY_SQL_TRANSACTION:
        message += (
            ". The server is a standby, or default_transaction_read_only is on for the role or database"
        )
    if (
        error.pgcode in _ENCODING_ERRORS
        and (encoding := driver.get_parameter_status("server_encoding")) != "UTF8"
    ):
        message = _with_encoding(message, error.pgcode, str(encoding))
    return (TransientError if (error.pgcode or "").startswith(_TRANSIENT) else StatementError)(message)


def _with_encoding(message: str, code: str, encoding: str) -> str:
    """Names the cause if it is the database's encoding. The message is ASCII, so that the log can store it."""
    remedy = "Use a database that was created with ENCODING 'UTF8'"
    if found := re.search(r"((?:0x[0-9a-f]{2} )+).*UTF8", message):
        character = bytes.fromhex(found[1].replace("0x", "")).decode(errors="replace")[0]
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        return f"the database's encoding is {encoding}, which cannot store the character {name}. {remedy}"
    if code == codes.STRING_DATA_RIGHT_TRUNCATION and encoding == "SQL_ASCII":
        return f"{message}. The database's encoding is {encoding}, in which a length counts bytes. {remedy}"
    if code == codes.STRING_DATA_RIGHT_TRUNCATION or (
        code == codes.FEATURE_NOT_SUPPORTED and "UTF8" not in message
    ):
        return message
    return f"{message}. The database's encoding is {encoding}. {remedy}"
