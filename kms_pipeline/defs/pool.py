"""Lends connections of ours to the engines that Dagster makes, through a SQLAlchemy plugin.

Left to itself, Dagster connects anew for each call, and a URL alone cannot set a search path behind PgBouncer.
"""

from typing import Any

from psycopg2.extensions import connection as DriverConnection
from sqlalchemy import URL, Engine, ExceptionContext, create_engine, event
from sqlalchemy.dialects import plugins
from sqlalchemy.engine import CreateEnginePlugin

POOLS: dict[str, Engine] = {}
"""By the name that `url_of` puts into a URL."""

plugins.register("kms", __name__, "Borrowing")


def url_of(name: str) -> str:
    """For Dagster. It holds no address and no password."""
    return f"postgresql+psycopg2://?plugin=kms&pool={name}"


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


def _leave_out_statement(context: ExceptionContext) -> None:
    """Dagster prints the error of an event that it cannot store, and an outage needs no page of SQL."""
    if context.is_disconnect and context.sqlalchemy_exception:
        context.sqlalchemy_exception.statement = None
