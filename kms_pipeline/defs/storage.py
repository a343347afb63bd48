"""Dagster's runs and events: in the warehouse's schema `dagster`, or wherever KMS_DAGSTER_URL says."""

import os
import uuid
from functools import cache
from pathlib import Path
from typing import Any, Self

import dagster as dg
import psycopg2
from dagster_postgres import DagsterPostgresStorage
from sqlalchemy import URL, StaticPool, event
from sqlalchemy.exc import DBAPIError

from kms_pipeline.defs.home import served_root
from kms_pipeline.defs.pool import POOLS, make_pool, url_of
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.project import Project, load_settings
from kms_pipeline.spec.secrets import conceal_passwords
from kms_pipeline.sql.connection import Warehouse, driver_url, reason_of, replace_lost_connections
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session, StatementError
from kms_pipeline.state.migrations import create_schema

# Dagster stores a run's times in the session's zone, and reads them as UTC.
_ANYWHERE = "SET TimeZone = 'UTC'"
# Events need not wait for the disk: one that a crash loses is added from the log again.
_IN_WAREHOUSE = f"{_ANYWHERE}; SET search_path = dagster; SET synchronous_commit = off"
_CONNECT_DEFAULTS = {"connect_timeout": "10", "application_name": "kms dagster"}
_HAS_TABLES = (
    "SELECT true FROM pg_tables WHERE schemaname = ANY(current_schemas(false)) AND tablename = 'runs'"
)


class ProjectStorage(DagsterPostgresStorage):
    """Its configuration names the project, not the URL, because Dagster shows it and passes it around."""

    def __init__(self, root: Path, inst_data: Any = None) -> None:
        url, settings = _address(root)
        pool = _shared_pool(url, settings, os.getpid())
        try:
            with POOLS[pool].connect() as connection:
                if not Session(connection).value(_HAS_TABLES):
                    _create_tables(url, settings)
        except (DBAPIError, StatementError, psycopg2.Error) as error:
            own = settings == _IN_WAREHOUSE
            place = "the warehouse's schema 'dagster'" if own else "the database in KMS_DAGSTER_URL"
            raise KmsError(f"Cannot keep Dagster's runs in {place}: {reason_of(error)}") from None
        super().__init__(url_of(pool), should_autocreate_tables=False, inst_data=inst_data)

    @classmethod
    def config_type(cls) -> Any:
        return {"project": dg.Field(dg.StringSource, is_required=False)}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(Path(config_value.get("project") or served_root()), inst_data)


def _address(root: Path) -> tuple[URL, str]:
    """The URL and the session's settings. The topics are not read: an error in one must not stop the UI."""
    named = os.environ.get("KMS_DAGSTER_URL")
    if named:
        conceal_passwords(named)
    url = driver_url(named or Warehouse(Project(root, load_settings(root), {})).url)
    return url.update_query_dict({**_CONNECT_DEFAULTS, **url.query}), _ANYWHERE if named else _IN_WAREHOUSE


@cache
def _shared_pool(url: URL, settings: str, _process: int) -> str:
    """Returns its name. Each process keeps one, since Dagster opens its instance anew for every tick."""
    name = uuid.uuid4().hex
    POOLS[name] = make_pool(url, settings, pool_size=2, max_overflow=-1, pool_use_lifo=True)
    replace_lost_connections(POOLS[name])
    return name


def _create_tables(url: URL, settings: str) -> None:
    """All of Dagster's statements share one connection and one transaction, so a kill leaves nothing."""
    name = uuid.uuid4().hex
    POOLS[name] = make_pool(url, settings, poolclass=StaticPool)
    try:
        with POOLS[name].connect() as connection, (session := Session(connection)).transaction():
            event.listen(POOLS[name], "do_connect", _refuse_second_connection)
            lock(session, "dagster")
            if settings == _IN_WAREHOUSE:
                create_schema(session, "dagster")
            DagsterPostgresStorage(url_of(name), should_autocreate_tables=True)
    finally:
        POOLS.pop(name).dispose()


def _refuse_second_connection(*_: object) -> None:
    """Dagster would connect again and go on, outside of the transaction."""
    raise TransientError(
        "The connection was lost while Dagster's tables were created. Run the command again."
    )
