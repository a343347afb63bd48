"""A delivery that is a query on another database."""

import re
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any

import psycopg2.extensions
from sqlalchemy import URL, Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError

from kms_pipeline.sources.row_file import ENDING, write_rows
from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.secrets import conceal_passwords
from kms_pipeline.spec.topic import Topic
from kms_pipeline.sql.connection import driver_url
from kms_pipeline.sql.values import bind, literal
from kms_pipeline.state.versions import Part
from kms_pipeline.storage.archive import Archive

BATCH_ROWS = 20_000

_POSTGRES_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "60", "application_name": "kms"}
# Drivers give a refused login no class of its own.
_REFUSED = re.compile(
    r"(?i)authentication failed|no password|access denied|login failed|does not exist|pg_hba"
)
_PLACEHOLDERS = {
    "qmark": "?",
    "format": "%s",
    "pyformat": "%(p{})s",
    "named": ":p{}",
    "numeric": ":{}",
    "numeric_dollar": "${}",
}


def fetch(project: Project, topic: Topic, table_name: str, day: date, timeout: float | None) -> Part:
    """Archives the query's rows for this day. Nothing that the query writes is committed."""
    query = topic.tables[table_name].query
    assert query
    place = f"The query of {topic.name}/{table_name}"
    try:
        with tempfile.TemporaryDirectory(prefix="kms-") as folder:
            file = Path(folder, f"{table_name}_{day}{ENDING}")
            with (
                _connect(query.url, project.root, place) as connection,
                _limited(connection, timeout) as late,
            ):
                try:
                    _stream(connection, query.sql, topic, day, file, late)
                except (SQLAlchemyError, ValueError) as error:
                    if not late.is_set():
                        raise _explain(error, place) from None
                if late.is_set():
                    raise TransientError(
                        f"{place} took more than {timeout:g} seconds. Speed it up, or raise 'timeout'."
                    )
            return Archive(project).store_file(topic.name, table_name, day, str(file))
    except OSError as error:
        raise TransientError(
            f"{place}: cannot keep its rows in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Make room there, or name another folder in TMPDIR."
        ) from None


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
        raise KmsError(f"{place}: no driver for {url.drivername}: {error}. Install its package.") from None
    except DBAPIError as error:
        reason = str(error.orig).strip().partition("\n")[0].rstrip(".")
        if _REFUSED.search(reason):
            raise KmsError(f"{place} is refused by its database: {reason}. Check 'url'.") from None
        raise TransientError(f"{place} cannot reach its database: {reason}. Check that it runs.") from None


@contextmanager
def _limited(connection: Connection, seconds: float | None) -> Iterator[threading.Event]:
    """Cancels the statement when the time is up, if the driver can. The event is set then."""
    late, done = threading.Event(), threading.Event()
    driver: Any = connection.connection.driver_connection
    cancel = getattr(driver, "cancel", None) or getattr(driver, "interrupt", None)

    def watch() -> None:
        pause = seconds
        while not done.wait(pause):  # Again and again: a cancel between two statements hits nothing.
            late.set()
            pause = 0.2
            with suppress(connection.dialect.loaded_dbapi.Error):
                if cancel:
                    cancel()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield late
    finally:
        done.set()
        watcher.join()


def _stream(
    connection: Connection, sql: str, topic: Topic, day: date, file: Path, late: threading.Event
) -> None:
    if connection.dialect.name == "postgresql":
        _prepare_postgres(connection, topic.timezone)
    start, end = topic.window(day)
    window: dict[str, object] = {"start": start, "end": end}
    if connection.dialect.name == "sqlite":
        # It compares text, and a bare day sorts before each ISO spelling of that day's times.
        window = {"start": str(start.date()), "end": str(end.date())}
    statement, parameters = _with_parameters(sql, window, connection.dialect.paramstyle)
    options = {"stream_results": True, "max_row_buffer": BATCH_ROWS, "no_parameters": not parameters}
    result = connection.exec_driver_sql(statement, parameters, execution_options=options)

    def batches() -> Iterator[Sequence[Sequence[Any]]]:
        while not late.is_set() and (rows := result.fetchmany(BATCH_ROWS)):
            yield rows

    write_rows(file, list(result.keys()), batches())


def _prepare_postgres(connection: Connection, zone: str) -> None:
    """The topic's zone makes `:start::date` the day, and is the one that plain timestamps are compared in."""
    connection.exec_driver_sql(
        f"SET LOCAL TimeZone = {literal(zone)}; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 1"
    )
    driver = connection.connection.driver_connection
    if isinstance(driver, psycopg2.extensions.connection):
        # Python's types would round the numbers in JSON, and turn 'infinity' into the year 9999.
        json, jsonb, day, time, timestamp, timestamptz, interval = 114, 3802, 1082, 1083, 1114, 1184, 1186
        lossy = (json, jsonb, day, time, timestamp, timestamptz, interval)
        psycopg2.extensions.register_type(psycopg2.extensions.new_type(lossy, "TEXT", lambda v, _: v), driver)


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


def _explain(error: Exception, place: str) -> KmsError:
    reason = str(getattr(error, "orig", error)).strip().partition("\n")[0].rstrip(".")
    if isinstance(error, DBAPIError):
        # SQLite calls a typing mistake operational too.
        is_sqlite = hasattr(error.orig, "sqlite_errorname")
        is_transient = "locked" in reason if is_sqlite else isinstance(error, OperationalError)
        if is_transient or error.connection_invalidated:
            return TransientError(f"{place} was cut short: {reason}. Check its database.")
    return KmsError(f"{place} failed: {reason}. Correct its 'sql'.")
