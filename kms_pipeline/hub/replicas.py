"""Where logical replication writes: a table with the source's name, whose changes become rows of the hub.

It keeps each key's current row, because PostgreSQL drops an update of a row that a subscriber lacks.
"""

from kms_pipeline.hub.definition import HubDefinition, Store
from kms_pipeline.hub.stores import fit_columns
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relation, listed, quote
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.migrations import create_schema


def write_replicas(session: Session, hub: HubDefinition) -> None:
    """A replica that has left the spec keeps its rows, but no longer passes changes on."""
    known = {relation for (relation,) in session.rows("SELECT relation FROM hub.replicas")}
    for relation in known:
        session.run(f"DROP TRIGGER IF EXISTS to_hub ON {relation}")
    for store in hub.stores.values():
        if store.replica:
            relation = Relation(*store.replica.table.split("."))
            _write_table(session, store, relation, is_known=str(relation) in known)
            _write_trigger(session, store, relation, store.replica.on_delete)


def key_of(store: Store) -> list[str]:
    return [name for name in store.table.key if name in store.columns]


def _write_table(session: Session, store: Store, relation: Relation, *, is_known: bool) -> None:
    is_new = not stored_columns(session, relation)
    if not is_new and not is_known:
        raise KmsError(
            f"The replica of {store.path} would be {relation.label}, which the hub's database has already. "
            "Drop that table, or give the hub a database of its own. Nothing was changed."
        )
    if is_new:
        create_schema(session, relation.schema)
        session.run(f"CREATE TABLE {relation} ()")
    fit_columns(session, relation, store.columns)
    _follow_key(session, relation, key_of(store))
    session.run(
        "INSERT INTO hub.replicas VALUES (:relation, :path) ON CONFLICT DO NOTHING",
        relation=str(relation),
        path=store.path,
    )


def _follow_key(session: Session, relation: Relation, key: list[str]) -> None:
    stored = session.rows(
        """
        SELECT conname, array_agg(attname::text) FROM pg_constraint
        JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
        WHERE conrelid = to_regclass(:name) AND contype = 'p' GROUP BY 1
        """,
        name=str(relation),
    )
    changes = []
    for name, old in stored:
        if set(old) == set(key):
            return
        changes += [f"DROP CONSTRAINT {quote(name)}", *(f"ALTER {quote(one)} DROP NOT NULL" for one in old)]
    if key:
        changes.append(f"ADD PRIMARY KEY ({listed(key)})")
    changes.append(f"REPLICA IDENTITY {'DEFAULT' if key else 'FULL'}")
    session.run(";".join(f"ALTER TABLE {relation} {change}" for change in changes))


def _write_trigger(session: Session, store: Store, relation: Relation, on_delete: dict[str, str]) -> None:
    insert, key = f"INSERT INTO {store.relation} ({listed(store.columns)}) VALUES", key_of(store)
    deletion = ""
    if on_delete:
        values = {name: f"OLD.{quote(name)}" for name in store.columns}
        values |= {name: literal(value) for name, value in on_delete.items()}
        moved = f"ROW({listed(key, 'OLD')}) IS DISTINCT FROM ROW({listed(key, 'NEW')})"
        deletion = f"IF TG_OP <> 'INSERT' AND {moved} THEN {insert} ({', '.join(values.values())}); END IF;"
        for name, value in on_delete.items():  # A wrong value must fail now, not in the subscription.
            session.run(f"SELECT {literal(value)}::{store.columns[name]}")
    function = store.beside("replicate")
    body = f"""
        BEGIN
            {deletion}
            IF TG_OP <> 'DELETE' THEN {insert} ({listed(store.columns, "NEW")}); END IF;
            RETURN NULL;
        END
    """
    # An ordinary trigger does not fire under replication.
    session.run(
        f"""
        CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS {literal(body)};
        CREATE TRIGGER to_hub AFTER INSERT OR UPDATE OR DELETE ON {relation}
            FOR EACH ROW EXECUTE FUNCTION {function}();
        ALTER TABLE {relation} ENABLE ALWAYS TRIGGER to_hub
        """
    )
