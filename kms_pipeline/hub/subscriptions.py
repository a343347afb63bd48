"""The subscriptions that fill a hub's replicas: whether they run, and whether their sources fit."""

from collections.abc import Iterator

from psycopg2.extensions import parse_dsn
from sqlalchemy import URL

from kms_pipeline.hub.connection import hub_session
from kms_pipeline.hub.definition import HubDefinition, Store
from kms_pipeline.hub.replicas import key_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relation, listed
from kms_pipeline.spec.secrets import conceal_passwords
from kms_pipeline.sql.session import Session

_IDENTITY = """
    SELECT relreplident = 'f', ARRAY(
        SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
        WHERE indrelid = c.oid AND attnum = ANY((indkey::smallint[])[:indnkeyatts - 1])
          AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END ORDER BY attnum)
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace WHERE (nspname, relname) = (:schema, :name)
"""


def stopped_subscriptions(session: Session) -> list[str]:
    rows = session.rows("SELECT * FROM hub.subscriptions() WHERE problem IS NOT NULL ORDER BY 1, 2")
    return [
        f"{path}: the subscription {name} {problem}, so no change arrives. The log of the hub's server has the "
        f"cause. If the table's key is not the source's replica identity, 'kms hub apply' says so."
        for path, name, problem in rows
    ]


def check_sources(session: Session, project: Project, hub: HubDefinition) -> Iterator[str]:
    """Refuses a replica whose subscription would stop at the first update. Yields those it could not check."""
    for store in hub.stores.values():
        if not store.replica:
            continue
        relation = Relation(*store.replica.table.split("."))
        problem = "its 'source' is not given"
        if url := store.replica.source or _subscribed_url(session, relation):
            try:
                with hub_session(project, url) as source:
                    found = source.rows(_IDENTITY, schema=relation.schema, name=relation.name)
            except KmsError as error:
                problem = f"the source could not be asked ({str(error).replace(' hub', ' source', 1)})"
            else:
                if not found:
                    raise KmsError(
                        f"The source of {store.path} has no table {relation.label}. Nothing was changed."
                    )
                yield from _check_identity(store, relation, *found[0])
                continue
        yield (
            f"The key of the replica {store.path} was not compared with the replica identity of {relation.label}, "
            f"because {problem}. If they differ, the subscription stops at the first update."
        )


def _subscribed_url(session: Session, relation: Relation) -> str | None:
    """Where an existing subscription connects to. Only a superuser may read that."""
    if not session.value("SELECT has_column_privilege('pg_subscription', 'subconninfo', 'SELECT')"):
        return None
    text = session.value(
        """
        SELECT subconninfo FROM pg_subscription AS s JOIN pg_subscription_rel ON srsubid = s.oid
        WHERE srrelid = to_regclass(:relation)
        """,
        relation=str(relation),
    )
    if not text:
        return None
    options = parse_dsn(text)
    user, password, database = (options.pop(name, None) for name in ("user", "password", "dbname"))
    url = URL.create("postgresql", user, password, database=database, query=options).render_as_string(False)
    conceal_passwords(url)
    return url


def _check_identity(store: Store, relation: Relation, is_full: bool, identity: list[str]) -> Iterator[str]:
    """PostgreSQL finds the row to update by the replica's key, whose old values the source must send."""
    key = key_of(store)
    if is_full or not identity or (key and set(key) == set(identity)):
        return  # A source with no identity cannot update or delete a row that it publishes.
    if key and set(key) < set(identity):
        yield (
            f"The key of {store.path} is only a part of [{listed(identity)}], the replica identity at the source. "
            "The subscription stops if two rows there share that part."
        )
        return
    raise KmsError(
        f"{store.path} has {f'the key [{listed(key)}]' if key else 'no key'}, but the replica identity of "
        f"{relation.label} at the source is [{listed(identity)}], so replication would stop at the first update. "
        f"Make that the table's key, or run at the source: ALTER TABLE {relation.label} REPLICA IDENTITY FULL. "
        "Nothing was changed."
    )
