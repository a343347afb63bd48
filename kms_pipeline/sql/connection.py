"""Where a project's warehouse is, and connections to it."""

import os
import re
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import psycopg2
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InvalidatePoolError

from kms_pipeline import cluster
from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline.sql.session import Session, on_timeout

if TYPE_CHECKING:  # The child process of a `python` workflow connects without reading the spec.
    from kms_pipeline.spec.project import Project

OLDEST_SERVER = 15

# What a server, a database or a role may have set otherwise. Only a workflow's `timeout` limits its time.
# A killed client must free its locks soon, and an idle one must keep them.
_ON_CONNECT = """
    SET statement_timeout = 0; SET lock_timeout = 0;
    SET idle_session_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET standard_conforming_strings = on;
    SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; SET TimeZone = 'UTC'; SET extra_float_digits = 1;
    SET array_nulls = on; SET transform_null_equals = off; SET quote_all_identifiers = off;
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6;
    SET client_min_messages = error; SET jit = off;
    DO $$ BEGIN
        SET client_connection_check_interval = '500ms';
    EXCEPTION WHEN invalid_parameter_value THEN  -- not on every operating system
    END $$
"""
_CONNECT_DEFAULTS = {"connect_timeout": "10", "application_name": "kms", "keepalives_idle": "60"}
_POOLER_PROBES = 4
_TRUSTED_SECONDS = 1
_PING_SECONDS = 10

_unshared: set[str] = set()
"""The servers that were seen to keep a session for each connection, so that each is probed once."""


def driver_url(text: str) -> URL:
    """A PostgreSQL URL as people write it, for psycopg2."""
    # An "@" in a password that nobody escaped would be read as part of the host, and printed as such.
    text = re.sub(
        r"(?<=://)[^?]*(?=@)", lambda match: match[0].replace("@", quote("@")), text.strip(), count=1
    )
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise UsageError(
            "The warehouse's URL should look like postgresql://user:password@host:5432/database. "
            "In a password, write @ as %40, / as %2F, ? as %3F and % as %25."
        )
    return url.set(drivername="postgresql+psycopg2")


def reason_of(error: Exception) -> str:
    """The first line of the driver's message, without the statement that SQLAlchemy adds."""
    return str(getattr(error, "orig", error)).strip().splitlines()[0]


def engine_for(text: str) -> Engine:
    url = driver_url(text)
    engine = create_engine(
        # The driver reads the encoding when it connects, and would not notice a later SET.
        url.update_query_dict({**_CONNECT_DEFAULTS, **url.query, "client_encoding": "UTF8"}),
        isolation_level="AUTOCOMMIT",
        pool_use_lifo=True,
        max_overflow=-1,
        use_native_hstore=False,
    )
    event.listen(engine, "do_connect", _connect_driver)
    replace_lost_connections(engine)
    return engine


def replace_lost_connections(engine: Engine) -> None:
    """Like `pool_pre_ping`, but a connection that was in use a moment ago is tried only if the server has spoken.

    A server that ends a session says so, or closes the socket. Only a network drops one silently.
    """

    @event.listens_for(engine, "checkin")
    def note_time(_driver: Any, record: Any) -> None:
        record.info["returned"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def try_if_in_doubt(driver: Any, record: Any, _proxy: object) -> None:
        if "returned" not in record.info:
            return
        try:
            spoken = select.poll()
            spoken.register(driver, select.POLLIN)
            if time.monotonic() - record.info["returned"] > _TRUSTED_SECONDS or spoken.poll(0):
                _ping(driver)
        except psycopg2.Error as error:
            raise InvalidatePoolError from error  # The pool's other idle connections are no better.


def _ping(driver: Any) -> None:
    """The driver has no time limit, and would wait for as long as TCP keeps trying."""

    def hang_up() -> None:
        with suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)

    with (
        socket.socket(fileno=os.dup(driver.fileno())) as line,
        on_timeout(_PING_SECONDS, hang_up),
        driver.cursor() as cursor,
    ):
        cursor.execute("SELECT 1")


class Warehouse:
    """The configured server, or else the project's private cluster. It connects when first used."""

    def __init__(self, project: "Project") -> None:
        self.project = project
        self._engine: Engine | None = None
        self._creating = threading.Lock()

    @property
    def url(self) -> str:
        """With its password. Asking for it starts the private cluster, if that is the warehouse."""
        return self.project.settings.warehouse or cluster.start(self.project.state_dir)

    @property
    def engine(self) -> Engine:
        with self._creating:
            if self._engine is None:
                self._engine = engine_for(self.url)
            return self._engine

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._connect() as connection:
            session = Session(connection)
            try:
                yield session
            finally:
                if not session.is_reusable:
                    connection.invalidate()

    def take_over_from(self, earlier: "Warehouse") -> None:
        """Shares the connections of the same project as it was read earlier, unless its URL has changed since."""
        if earlier.project.settings.warehouse == self.project.settings.warehouse:
            self._engine = earlier.engine
        else:
            earlier.close()

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()

    def _connect(self) -> Connection:
        try:
            try:
                return self.engine.connect()
            except DBAPIError:
                if self.project.settings.warehouse:
                    raise
                cluster.start(self.project.state_dir)
                return self.engine.connect()
        except (DBAPIError, psycopg2.Error) as error:
            raise TransientError(
                f"Cannot reach the warehouse: {reason_of(error)}. Check that it runs, and its URL "
                "(KMS_WAREHOUSE_URL, or 'warehouse' in kms.yaml)."
            ) from None


def _connect_driver(dialect: Any, _record: object, arguments: list[Any], options: dict[str, Any]) -> Any:
    connect = partial(dialect.connect, *arguments, **options)
    with ExitStack() as on_error:
        driver = on_error.enter_context(closing(connect()))
        driver.autocommit = True
        if driver.server_version < OLDEST_SERVER * 10_000:
            raise KmsError(f"The warehouse needs PostgreSQL {OLDEST_SERVER} or newer.")
        if driver.dsn not in _unshared:
            _refuse_shared_sessions(driver, connect)
            _unshared.add(driver.dsn)
        newer_settings = "SET transaction_timeout = 0;" if driver.server_version >= 170_000 else ""
        with driver.cursor() as cursor:
            cursor.execute(newer_settings + _ON_CONNECT)
        on_error.pop_all()
        return driver


def _refuse_shared_sessions(driver: Any, connect: Callable[[], Any]) -> None:
    """A pooler in transaction mode would hand a topic's lock and these settings to other clients.

    A pooler shows itself by announcing a process id that is not the server's. It is in that mode if two
    connections meet one server process, or one connection meets two.
    """
    first = _server_process(driver)
    if first == driver.info.backend_pid:
        return
    with closing(connect()) as other:
        other.autocommit = True
        second = _server_process(other)
        is_shared = first == second or any(
            (_server_process(driver), _server_process(other)) != (first, second)
            for _ in range(_POOLER_PROBES)
        )
    if is_shared:
        raise KmsError(
            "The warehouse's URL leads to a connection pooler in transaction or statement mode, where the locks "
            "that keep loads in order do not hold. Connect to PostgreSQL directly, or set pool_mode = session "
            "for this database or user."
        )


def _server_process(driver: Any) -> int:
    with driver.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return int(cursor.fetchone()[0])
