"""A key's rows in one table of a hub."""

from collections import Counter
from collections.abc import Callable

from kms_pipeline.erasure.rows import Sought
from kms_pipeline.hub.definition import Store
from kms_pipeline.hub.stores import stored_rows
from kms_pipeline.spec.relations import quote
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.tables.erased import is_among


def _condition(store: Store, sought: Sought) -> str:
    columns = store.table.columns
    tests = (is_among({name: columns[name].type.sql for name in names}, keys, "_t") for names, keys in sought)
    return f"({' OR '.join(tests) or 'false'})"


def select_rows(session: Session, store: Store, sought: Sought) -> list[dict[str, str | None]]:
    """The sought rows, as text."""
    if not stored_columns(session, store.relation):
        return []
    texts = ", ".join(f"{quote(name)}::text" for name in store.table.columns)
    return session.records(
        f"SELECT {texts} FROM {stored_rows(store)} AS _t WHERE {_condition(store, sought)}"
    )


def delete_rows(
    session: Session, store: Store, sought: Sought, is_sought: Callable[[str], bool]
) -> Counter[str]:
    """Inside a transaction. `is_sought` decides about the rejected records whose key could not be read."""
    if not stored_columns(session, store.relation):
        return Counter()
    lock(session, f"hub/push/{store.path}")
    has_no_key = (
        f" AND {quote(store.table.key[0])} IS NULL"
        if store.table.key and store.table.key[0] in store.columns
        else ""
    )
    broken = session.rows(
        f"SELECT _hub_id, _reject ->> 'record' FROM {store.relation} WHERE _reject IS NOT NULL{has_no_key}"
    )
    ids = [hub_id for hub_id, record in broken if is_sought(record or "")]
    found = session.rows(f"SELECT _hub_id FROM {stored_rows(store)} AS _t WHERE {_condition(store, sought)}")
    among = f"= ANY({literal([*ids, *(hub_id for (hub_id,) in found)])}::bigint[])"
    keys = [key for names, keys in sought if names == store.table.key for key in keys]
    spelled = [literal(key[0]) if len(key) == 1 else f"{literal(key)}::text" for key in keys]
    statements = {
        store.relation.label: f"DELETE FROM {store.relation} WHERE _hub_id {among}",
        "hub.faults": f"DELETE FROM hub.faults WHERE hub_id {among}",
        "hub.verdicts": f"DELETE FROM hub.verdicts WHERE table_name = {literal(store.path)} "
        f"AND key IN ({', '.join(spelled) or 'NULL'})",
    }
    return +Counter({table: session.run(statement) for table, statement in statements.items()})
