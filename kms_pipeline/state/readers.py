"""Read access for BI tools, also to tables that come later."""

from collections.abc import Iterator, Mapping, Sequence

from kms_pipeline.spec.relations import quote
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session

_IN_ETL = {
    "logs": ("etl_log", "process_log", "run_log", "monitoring_log", "forecasts", "anomalies"),
    "rejects": ("rejects", "findings"),  # These hold delivered values, so they are granted apart.
}


def grant_readers(session: Session, topic: str, readers: Mapping[str, Sequence[str]]) -> list[str]:
    """Makes the grants follow the settings, and returns the roles that the server does not know."""
    stored = session.value("SELECT grants FROM etl.topics WHERE topic = :topic", topic=topic)
    if not stored and not readers:
        return []
    roles = dict(
        session.rows("SELECT rolname, oid FROM pg_roles WHERE rolname = ANY(:r)", r=[*stored, *readers])
    )
    # With the role's oid, since a role that was dropped and made again has lost its grants.
    wanted = {role: [roles[role], *sorted(parts)] for role, parts in readers.items() if role in roles}
    if wanted != stored:
        with session.transaction():
            lock(session, "grants")
            for role in stored.keys() & roles.keys():
                for part in set(stored[role][1:]) - set(readers.get(role, ())):
                    session.run(";".join(_statements("REVOKE", f"FROM {quote(role)}", topic, part)))
            for role in wanted:
                for part in readers[role]:
                    session.run(";".join(_statements("GRANT", f"TO {quote(role)}", topic, part)))
            session.run(
                "UPDATE etl.topics SET grants = :wanted WHERE topic = :topic", topic=topic, wanted=wanted
            )
    return [role for role in readers if role not in roles]


def _statements(verb: str, role: str, topic: str, part: str) -> Iterator[str]:
    if part in _IN_ETL:
        yield f"{verb} SELECT ON {', '.join(f'etl.{table}' for table in _IN_ETL[part])} {role}"
        if verb == "GRANT":
            yield f"GRANT USAGE ON SCHEMA etl {role}"
        return
    schema = quote(f"{topic}_{part}")
    yield f"{verb} USAGE ON SCHEMA {schema} {role}"
    yield f"{verb} SELECT ON ALL TABLES IN SCHEMA {schema} {role}"
    yield f"ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} {verb} SELECT ON TABLES {role}"
