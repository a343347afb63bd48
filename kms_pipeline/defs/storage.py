"""Dagster's runs and events: in the warehouse's schema `dagster`, or wherever KMS_DAGSTER_URL says."""

import os
from functools import cache
from pathlib import Path
from typing import Any, Self

import dagster as dg
from dagster_postgres import DagsterPostgresStorage
from sqlalchemy import URL, Engine, ExceptionContext, StaticPool, create_engine, event
from sqlalchemy.exc import DBAPIError

from kms_pipeline.defs.home import served_root
from kms_pipeline.defs.internals import ConfigurableClassData, create_tables, use_engine
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project, load_settings
from kms_pipeline.spec.secrets import conceal_passwords
from kms_pipeline.sql.connection import Warehouse, driver_url
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session, StatementError
from kms_pipeline.state.migrations import create_schema

# Events need not wait for the disk: one that a crash loses is added from the log again.
_IN_WAREHOUSE = "-csearch_path=dagster -csynchronous_commit=off"
_CONNECT_DEFAULTS = {"connect_timeout": "10", "application_name": "kms dagster"}


class ProjectStorage(DagsterPostgresStorage):
    """Its configuration names the project, not the URL, because Dagster shows it and passes it around."""

    def __init__(self, root: Path, inst_data: ConfigurableClassData | None = None) -> None:
        url, schema = _address(root)
        super().__init__(_spelled(url), should_autocreate_tables=False, inst_data=inst_data)
        engine = _pool(url, os.getpid())
        try:
            if not _has_tables(engine):
                self._set_up(url, schema)
        except (DBAPIError, StatementError) as error:
            reason = str(getattr(error, "orig", error)).strip().splitlines()[0]
            place = "the warehouse's schema 'dagster'" if schema else "the database in KMS_DAGSTER_URL"
            raise KmsError(f"Cannot keep Dagster's runs in {place}: {reason}") from None
        use_engine(self, engine)

    def _set_up(self, url: URL, schema: str | None) -> None:
        """All of Dagster's statements share one connection and one transaction, so a kill leaves nothing."""
        engine = create_engine(url, isolation_level="AUTOCOMMIT", poolclass=StaticPool)
        use_engine(self, engine)
        try:
            with engine.connect() as connection, (session := Session(connection)).transaction():
                lock(session, "dagster")
                if schema:
                    create_schema(session, schema)
                if not _has_tables(engine):
                    create_tables(self)
        finally:
            engine.dispose()

    @classmethod
    def config_type(cls) -> Any:
        return {"project": dg.Field(dg.StringSource, is_required=False)}

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Any) -> Self:
        return cls(Path(config_value.get("project") or served_root()), inst_data)


def _address(root: Path) -> tuple[URL, str | None]:
    """The topics are not read: a mistake in one must not keep the UI from starting."""
    if named := os.environ.get("KMS_DAGSTER_URL"):
        conceal_passwords(named)
        url = driver_url(named)
        return url.update_query_dict({**_CONNECT_DEFAULTS, **url.query}), None
    url = driver_url(Warehouse(Project(root, load_settings(root), {})).url)
    options = f"{url.query.get('options', '')} {_IN_WAREHOUSE}".strip()
    return url.update_query_dict({**_CONNECT_DEFAULTS, **url.query, "options": options}), "dagster"


def _spelled(url: URL) -> str:
    return url.render_as_string(hide_password=False)


@cache
def _pool(url: URL, _process: int) -> Engine:
    """One for each process, since Dagster opens its instance anew for every tick."""
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        pool_size=2,
        max_overflow=-1,
        pool_pre_ping=True,
        pool_use_lifo=True,
        use_native_hstore=False,
    )
    event.listen(engine, "connect", _use_utc)
    event.listen(engine, "handle_error", _leave_out_statement)
    return engine


def _use_utc(driver: Any, _record: object) -> None:
    """Dagster stores a run's times in the session's zone, and reads them as UTC."""
    driver.autocommit = True
    with driver.cursor() as cursor:
        cursor.execute("SET TimeZone = 'UTC'")


def _leave_out_statement(context: ExceptionContext) -> None:
    """Dagster prints the error of an event that it cannot store, and an outage needs no page of SQL."""
    if context.is_disconnect and context.sqlalchemy_exception:
        context.sqlalchemy_exception.statement = None


def _has_tables(engine: Engine) -> bool:
    with engine.connect() as connection:
        found = (
            "SELECT true FROM pg_tables WHERE schemaname = ANY(current_schemas(false)) AND tablename = 'runs'"
        )
        return bool(connection.exec_driver_sql(found).scalar())
