"""Lends connections of ours to the engines that Dagster makes, through a SQLAlchemy plugin and dialect.

Left to itself, Dagster connects anew for each call, and a URL alone cannot set a search path behind PgBouncer.
"""

from typing import Any

from psycopg2.extensions import connection as DriverConnection
from sqlalchemy import URL, Engine, ExceptionContext, create_engine, event
from sqlalchemy.dialects import plugins, registry
from sqlalchemy.dialects.postgresql.psycopg2 import PGDialect_psycopg2
from sqlalchemy.engine import CreateEnginePlugin

POOLS: dict[str, Engine] = {}
"""By the name that `url_of` puts into a URL."""

plugins.register("kms", __name__, "Borrowing")
registry.register("postgresql.kms", __name__, "Remembering")


def url_of(name: str) -> str:
    """For Dagster. It holds no address and no password."""
    return f"postgresql+kms://?plugin=kms&pool={name}"


def make_pool(url: URL, settings: str, **options: Any) -> Engine:
    """`settings` is the SQL that each new connection runs first."""
    pool = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        use_native_hstore=False,
        connect_args={"connection_factory": _Lent},
        **options,
    )

    @event.listens_for(pool, "connect")
    def set_up(driver: Any, _record: object) -> None:
        driver.autocommit = True
        with driver.cursor() as cursor:
            cursor.execute(settings)

    return pool


class _Lent(DriverConnection):
    """Closing it while it is lent gives it back to its pool."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.loans: list[Any] = []

    def close(self) -> None:
        if not self.loans:
            super().close()
        elif self.closed:
            self.loans.pop().invalidate()
        else:
            self.loans.pop().close()


class Borrowing(CreateEnginePlugin):
    def __init__(self, url: URL, options: dict[str, Any]) -> None:
        super().__init__(url, options)
        self._pool = POOLS[str(url.query["pool"])]
        options.update(creator=self._borrow, use_native_hstore=False)

    def update_url(self, url: URL) -> URL:
        return url.difference_update_query(["pool"])

    def engine_created(self, engine: Engine) -> None:
        event.listen(engine, "handle_error", _leave_out_statement)

    def _borrow(self) -> Any:
        loan = self._pool.raw_connection()
        driver: Any = loan.dbapi_connection
        driver.loans.append(loan)
        return driver


class Remembering(PGDialect_psycopg2):
    """Dagster asks the catalog about its own tables for nearly every event, to see which migrations have run.

    The answers are kept until this engine changes a table. Another process's migration counts from the next
    instance on, as it does for what Dagster itself remembers.
    """

    supports_statement_cache = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._tables: set[tuple[str, str | None]] = set()
        self._columns: dict[tuple[str, str | None], Any] = {}

    def has_table(self, connection: Any, table_name: str, schema: str | None = None, **options: Any) -> bool:
        table = table_name, schema
        if table not in self._tables and super().has_table(connection, *table, **options):  # type: ignore[no-untyped-call]
            self._tables.add(table)
        return table in self._tables

    def get_columns(self, connection: Any, table_name: str, schema: str | None = None, **options: Any) -> Any:
        table = table_name, schema
        if table not in self._columns:
            self._columns[table] = super().get_columns(connection, *table, **options)  # type: ignore[no-untyped-call]
        return self._columns[table]

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        if not statement.startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "NOTIFY")):
            self._tables.clear()
            self._columns.clear()
        super().do_execute(cursor, statement, parameters, context)  # type: ignore[no-untyped-call]


def _leave_out_statement(context: ExceptionContext) -> None:
    """Dagster prints the error of an event that it cannot store, and an outage needs no page of SQL."""
    if context.is_disconnect and context.sqlalchemy_exception:
        context.sqlalchemy_exception.statement = None
