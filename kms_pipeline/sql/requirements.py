"""Checks, without changing anything, that the warehouse and its role can take a project's loads."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import quote, relation_of
from kms_pipeline.sql import citus
from kms_pipeline.sql.session import Session

# Beside one for each workflow that runs at once: the topic's lock, the log, and Dagster's storage.
_OTHER_CONNECTIONS = 4
_LAYERS = ("stage", "raw", "refined", "state")


@dataclass(frozen=True)
class Defect:
    message: str
    is_fatal: bool = True
    """Whether loads will fail. Otherwise it is a warning."""


def describe_server(session: Session) -> str:
    version, database, role = session.rows(
        "SELECT split_part(current_setting('server_version'), ' ', 1), current_database(), current_user"
    )[0]
    return f"PostgreSQL {version}, database {database}, role {role}"


def server_defects(session: Session, project: Project) -> Iterator[Defect]:
    """The server's version and a pooler's mode are checked when a session connects."""
    if session.value("SELECT pg_is_in_recovery()"):
        yield Defect("The server is a standby, which takes no writes. Connect to the primary.")
    elif session.value("SHOW default_transaction_read_only") == "on":
        yield Defect("default_transaction_read_only is on. Turn it off for this role or database.")
    if (encoding := session.value("SHOW server_encoding")) != "UTF8":
        harm = (
            "counts and compares text by bytes" if encoding == "SQL_ASCII" else "cannot store every character"
        )
        yield Defect(
            f"The database's encoding is {encoding}, which {harm}. Use a database with ENCODING 'UTF8'.",
            False,
        )
    if session.value("SHOW autovacuum") == "off":
        yield Defect(
            "autovacuum is off, so the tables grow with each update and correction. Turn it on.", False
        )
    if any(graph.spans_nodes for graph in project.graphs.values()) and (why := citus.why_unusable(session)):
        yield Defect(why[0].upper() + why[1:])
    limit, setting = session.rows(
        """
        SELECT current_setting('max_connections')::int, 'max_connections'
        UNION ALL SELECT rolconnlimit, 'the role''s CONNECTION LIMIT' FROM pg_roles
                  WHERE rolname = session_user AND rolconnlimit >= 0 AND NOT rolsuper
        UNION ALL SELECT datconnlimit, 'the database''s CONNECTION LIMIT' FROM pg_database
                  WHERE datname = current_database() AND datconnlimit >= 0
                    AND current_setting('is_superuser') = 'off'
        ORDER BY 1 LIMIT 1
        """
    )[0]
    if limit < (wanted := project.settings.parallel + _OTHER_CONNECTIONS):
        yield Defect(
            f"A run may take {wanted} connections, but {setting} is {limit}. Raise it, or lower 'parallel'.",
            is_fatal=limit <= _OTHER_CONNECTIONS,
        )


def role_defects(session: Session, project: Project) -> Iterator[Defect]:
    role, database = session.rows("SELECT quote_ident(current_user), quote_ident(current_database())")[0]
    schemas = ["etl", *(f"{topic}_{layer}" for topic in project.graphs for layer in _LAYERS)]
    schemas += [] if os.environ.get("KMS_DAGSTER_URL") else ["dagster"]
    usable = dict(
        session.rows(
            "SELECT nspname, has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE') "
            "FROM pg_namespace WHERE nspname = ANY(:schemas)",
            schemas=schemas,
        )
    )
    for right in ["TEMPORARY", *(["CREATE"] if len(usable) < len(schemas) else [])]:
        if not session.value("SELECT has_database_privilege(current_database(), :right)", right=right):
            yield Defect(f"The role lacks a right. Run: GRANT {right} ON DATABASE {database} TO {role}")
    if closed := [quote(schema) for schema in schemas if not usable.get(schema, True)]:
        yield Defect(
            f"The role lacks a right. Run: GRANT USAGE, CREATE ON SCHEMA {', '.join(closed)} TO {role}"
        )
    if foreign := _foreign_tables(session, project, schemas):
        yield Defect(
            f"The role does not own {foreign[0]}{f' and {len(foreign) - 1} more' * (len(foreign) > 1)}, so it cannot "
            f"empty or alter them. For each, run: ALTER TABLE {foreign[0]} OWNER TO {role}"
        )
    known = {name for (name,) in session.rows("SELECT rolname FROM pg_roles")}
    for reader in sorted(project.settings.readers.keys() - known):
        yield Defect(
            f"The role '{reader}' under 'readers' does not exist. Create it, or remove it there.", False
        )


def _foreign_tables(session: Session, project: Project, schemas: list[str]) -> list[str]:
    """The product's tables that belong to another role. Users may keep tables of their own beside the layers."""
    filled = [relation_of(workflow) for graph in project.graphs.values() for workflow in graph.values()]
    rows = session.rows(
        """
        SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
        WHERE NOT pg_has_role(tableowner, 'USAGE')
          AND (schemaname = ANY(:internal) OR schemaname || '.' || tablename = ANY(:filled))
        ORDER BY 1
        """,
        internal=[schema for schema in schemas if schema == "etl" or schema.endswith("_state")],
        filled=[f"{relation.schema}.{relation.name}" for relation in filled if relation],
    )
    return [name for (name,) in rows]
