"""A delivery that is a query on another database."""

import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, CursorResult, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from kms_pipeline.sources.dialects import Dialect, Postgres, Rows, Sqlite
from kms_pipeline.sources.mysql import Mysql
from kms_pipeline.sources.row_file import BATCH_ROWS, temporary_row_file, write_rows
from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.secrets import conceal_passwords
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic
from kms_pipeline.sql.connection import driver_url
from kms_pipeline.sql.values import bind
from kms_pipeline.state.versions import Part
from kms_pipeline.storage.archive import Archive

CHECK_SECONDS = 30

_DIALECTS: dict[str, type[Dialect]] = {
    "postgresql": Postgres,
    "sqlite": Sqlite,
    "mysql": Mysql,
    "mariadb": Mysql,
}
_POSTGRES_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "60",
    "application_name": "kms",
    "client_encoding": "UTF8",
}
# Drivers give a refused login no class of its own.
_REFUSED = re.compile(
    r"(?i)authentication failed|no password|access denied|login failed|does not exist|unknown database|pg_hba"
)
_SERVER_LIMITS = {
    "statement timeout": "statement_timeout",
    "lock timeout": "lock_timeout",
    "idle-in-transaction timeout": "idle_in_transaction_session_timeout",
    "transaction timeout": "transaction_timeout",
    "max_statement_time": "max_statement_time",
    "maximum statement execution time": "max_execution_time",
}
_IS_SELECT = re.compile(r"(?is)(?:\s|\(|--[^\n]*|/\*.*?\*/)*+(select|with)\b")
_PLACEHOLDERS = {
    "qmark": "?",
    "format": "%s",
    "pyformat": "%(p{})s",
    "named": ":p{}",
    "numeric": ":{}",
    "numeric_dollar": "${}",
}


def fetch(project: Project, topic: Topic, table_name: str, day: date, timeout: float | None) -> Part:
    """Archives the query's rows for this period. Nothing that the query writes is committed."""
    table, place = topic.tables[table_name], f"The query of {topic.name}/{table_name}"
    option, sql = _statement(topic, table, day)
    with temporary_row_file(table_name, day, place) as file:
        with _session(project, topic, table, day, place, option, timeout) as (dialect, late):
            result = _execute(dialect, sql)
            try:
                write_rows(file, list(result.keys()), _batches(dialect, result, late))
            finally:
                dialect.stop_reading(result)
        return Archive(project).store_file(topic.name, table_name, day, str(file))


def check(project: Project, topic: Topic, table_name: str) -> None:
    """Connects, and lets the database plan the table's queries, which finds wrong names and missing rights."""
    table, place = topic.tables[table_name], f"The query of {topic.name}/{table_name}"
    first = _first_period(topic, table)
    for option, sql in dict(
        _statement(topic, table, day) for day in (first, topic.calendar.next(first))
    ).items():
        with _session(project, topic, table, first, place, option, CHECK_SECONDS) as (dialect, _):
            if dialect.can_explain and _IS_SELECT.match(sql):
                _execute(dialect, f"EXPLAIN {sql}", stream=False).close()


def _statement(topic: Topic, table: Table, day: date) -> tuple[str, str]:
    """The option that holds the period's SQL, and that SQL."""
    assert table.query
    if table.query.first and day == _first_period(topic, table):
        return "first", table.query.first
    return "sql", table.query.sql


def _first_period(topic: Topic, table: Table) -> date:
    period = topic.calendar.period(max(topic.start, table.start or topic.start))
    while topic.is_day_off(table, period):
        period = topic.calendar.next(period)
    return period


@contextmanager
def _session(
    project: Project, topic: Topic, table: Table, day: date, place: str, option: str, timeout: float | None
) -> Iterator[tuple[Dialect, threading.Event]]:
    """Yields a prepared session, and an event that is set when the time is up. Translates its errors."""
    assert table.query
    with _connect(table.query.url, project.root, place) as connection:
        dialect = _DIALECTS.get(connection.dialect.name, Dialect)(connection, table, topic.calendar, day)
        late = threading.Event()
        try:
            dialect.prepare(has_timeout=timeout is not None)
            with _time_limit(dialect, timeout, late):
                yield dialect, late
        except (SQLAlchemyError, ValueError) as error:
            if not late.is_set():
                raise _explain(error, dialect, place, option) from None
    if late.is_set():
        raise TransientError(f"{place} took more than {timeout:g} seconds. Speed it up, or raise 'timeout'.")


def _url(text: str, root: Path, place: str) -> URL:
    conceal_passwords(text)
    try:
        if re.match(r"postgres(ql)?(\+psycopg2)?://", text):
            url = driver_url(text)
            return url.set(query={**_POSTGRES_DEFAULTS, **url.query})
        url = make_url(text)
    except (ArgumentError, ValueError, UsageError):
        url = None
    if url is None or "@" in (url.host or ""):
        raise UsageError(
            f"{place}: 'url' should look like postgresql://user:password@host:5432/database. "
            "In a password, write @ as %40, / as %2F, ? as %3F and % as %25."
        )
    if url.drivername in ("mysql", "mariadb") and not find_spec("MySQLdb"):
        return url.set(drivername=f"{url.drivername}+pymysql")
    if url.get_backend_name() == "sqlite" and url.database and not url.database.startswith((":", "file:")):
        if not (root / url.database).is_file():  # SQLite would create it.
            raise TransientError(f"{place}: there is no file {root / url.database}. Check 'url'.")
        return url.set(database=str(root / url.database))
    return url


def _connect(text: str, root: Path, place: str) -> Connection:
    url = _url(text, root, place)
    try:
        return create_engine(url, poolclass=NullPool).connect()
    except (ImportError, ArgumentError) as error:
        package = "kms-pipeline with its extra [mysql]" if "pymysql" in url.drivername else "its package"
        raise KmsError(f"{place}: no driver for {url.drivername}: {error}. Install {package}.") from None
    except DBAPIError as error:
        reason = _reason(error)
        if _REFUSED.search(reason):
            raise KmsError(f"{place} is refused by its database: {reason}. Check 'url'.") from None
        raise TransientError(f"{place} cannot reach its database: {reason}. Check that it runs.") from None


@contextmanager
def _time_limit(dialect: Dialect, seconds: float | None, late: threading.Event) -> Iterator[None]:
    """Sets `late` when the time is up, and cancels the statement."""
    done, driver_error = threading.Event(), dialect.connection.dialect.loaded_dbapi.Error

    def watch() -> None:
        pause = seconds
        while not done.wait(pause):  # It is repeated, because a cancel between two statements does nothing.
            late.set()
            pause = 0.2
            with suppress(driver_error, SQLAlchemyError):
                dialect.cancel()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _execute(dialect: Dialect, sql: str, *, stream: bool = True) -> CursorResult[Any]:
    connection = dialect.connection
    statement, parameters = _with_parameters(sql, dialect.parameters(sql), connection.dialect.paramstyle)
    options = {"stream_results": stream, "max_row_buffer": BATCH_ROWS, "no_parameters": not parameters}
    return connection.exec_driver_sql(statement, parameters, execution_options=options)


def _batches(dialect: Dialect, result: CursorResult[Any], late: threading.Event) -> Iterator[Rows]:
    description = result.cursor.description if result.cursor else ()
    while not late.is_set() and (rows := result.fetchmany(BATCH_ROWS)):
        yield dialect.exact(rows, description)


def _with_parameters(sql: str, values: dict[str, object], style: str) -> tuple[str, Any]:
    """The SQL as its driver wants it. SQLAlchemy's text() would miss `:start::date` and misread `(?:ab)`."""
    mark = uuid.uuid4().hex
    pieces = bind(sql, {name: f"{mark}{name}{mark}" for name in values}).split(mark)
    used = [values[name] for name in pieces[1::2]]
    if not used:
        return sql, ()
    if style in ("format", "pyformat"):
        pieces = [piece.replace("%", "%%") for piece in pieces]
    pieces[1::2] = [_PLACEHOLDERS[style].format(number) for number in range(1, len(used) + 1)]
    by_name = {f"p{number}": value for number, value in enumerate(used, 1)}
    return "".join(pieces), by_name if style in ("pyformat", "named") else tuple(used)


def _reason(error: Exception) -> str:
    """The first line of the driver's message. Some drivers put a number before it."""
    cause = getattr(error, "orig", None) or error
    message = cause.args[1] if len(cause.args) == 2 and isinstance(cause.args[0], int) else cause
    return str(message).strip().partition("\n")[0].rstrip(".")


def _explain(error: Exception, dialect: Dialect, place: str, option: str) -> KmsError:
    reason = _reason(error)
    if setting := next((name for words, name in _SERVER_LIMITS.items() if words in reason), None):
        return TransientError(
            f"{place} was stopped by its database's {setting}. Give the table a 'timeout', which replaces it."
        )
    if isinstance(error, DBAPIError) and (error.connection_invalidated or dialect.is_transient(error)):
        return TransientError(f"{place} was cut short: {reason}. Check its database.")
    return KmsError(f"{place} failed: {reason}. Correct its '{option}'.")
