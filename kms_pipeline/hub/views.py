"""An instance's views, and the grants that keep each role to its own."""

from kms_pipeline.hub.definition import Feed, HubDefinition, batch_view_of, view_of
from kms_pipeline.hub.disclosure import seen_value
from kms_pipeline.hub.filters import addressed, is_filtered
from kms_pipeline.hub.stores import stored_rows
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relation, listed, quote
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal

_BOOKKEEPING = {"_hub_id": "_hub_id", "_data_date": "_data_date", "_arrived_at": "_arrived_at"}
_SCHEMAS = "(nspname = 'hub' OR nspname IN (SELECT 'hub_' || instance FROM hub.instances))"


def write_views(session: Session, feed: Feed) -> None:
    values = _BOOKKEEPING | {
        name: seen_value(feed, name, f"_r.{quote(name)}") for name in feed.store.table.columns
    }
    hour, start = {}, {}
    if feed.store.is_hourly:
        midnight = f"hub.midnight(_data_date, {literal(feed.store.topic.timezone)})"
        hour, start = {"_hour": "_hour"}, {"_period_start": f"{midnight} + _hour * interval '1 hour'"}
    path, rows = feed.store.path, f"{stored_rows(feed.store)} AS _r"
    passing = f"_hub_id IN (SELECT hub.passing({literal(feed.instance)}, {literal(path)}))"
    condition = passing if is_filtered(feed) else addressed(feed)
    _replace(
        session,
        view_of(feed.instance, path),
        values | start,
        f"{rows} WHERE _reject IS NULL AND NOT _kept AND {condition}",
    )
    reject = "_reject"
    if feed.options.access == "masked":  # The reason and the record quote what was delivered.
        reject = """CASE WHEN _reject IS NOT NULL THEN jsonb_build_object(
            'column', _reject -> 'column', 'reason', 'was rejected when it was pushed', 'record', '') END"""
    marks = f"""
        FROM hub.marks JOIN hub.batches USING (batch) JOIN hub.feeds USING (feed)
        WHERE (instance, table_name) = ({literal(feed.instance)}, {literal(path)}) AND parts IS NULL
    """
    _replace(
        session,
        batch_view_of(feed.instance, path),
        {"_push": "_push", "_reject": reject} | values | hour,
        f"""{rows} JOIN (SELECT block, shown {marks}) AS _m ON _m.block = hub.block(_r._hub_id)
        WHERE hub.has(_m.shown, _r._hub_id)
          AND _hub_id >= (SELECT min(block) << 10 {marks})
          AND _hub_id < (SELECT (max(block) + 1) << 10 {marks})""",
    )


def _replace(session: Session, view: Relation, values: dict[str, str], rows: str) -> None:
    """Replaces a view in place, so that views built on it survive. A column that has left the spec is null.

    OFFSET 0 keeps a reader's conditions out of the scan, whose row counts EXPLAIN would show.
    """
    stored = {name: f"NULL::{type_}" for name, type_ in stored_columns(session, view).items()}
    select = ", ".join(f"{value} AS {quote(name)}" for name, value in (stored | values).items())
    session.run(
        f"CREATE OR REPLACE VIEW {view} WITH (security_barrier) AS SELECT {select} FROM {rows} OFFSET 0"
    )


def drop_views(session: Session, instance: str, path: str) -> None:
    session.run(f"DROP VIEW IF EXISTS {view_of(instance, path)}, {batch_view_of(instance, path)}")


def revoke_all(session: Session) -> None:
    """Takes back what `grant` gave to the last spec's roles, which are those that may read `hub.format`."""
    roles = session.rows(
        """
        SELECT DISTINCT grantee::regrole::text FROM pg_class, aclexplode(relacl)
        WHERE oid = 'hub.format'::regclass AND grantee NOT IN (0, relowner)
        """
    )
    if roles:
        schemas = listed(
            name for (name,) in session.rows(f"SELECT nspname FROM pg_namespace WHERE {_SCHEMAS}")
        )
        names = ", ".join(name for (name,) in roles)
        session.run(
            f"""
            REVOKE ALL ON ALL TABLES IN SCHEMA {schemas} FROM {names};
            REVOKE ALL ON SEQUENCE hub.ids FROM {names};
            REVOKE ALL ON SCHEMA {schemas} FROM {names}
            """
        )


def grant(session: Session, hub: HubDefinition) -> None:
    options = hub.options
    for role in {*options.writers, *(instance.role for instance in options.instances.values())}:
        session.run(
            f"GRANT USAGE ON SCHEMA hub TO {quote(role)}; GRANT SELECT ON hub.format TO {quote(role)}"
        )
    for name, instance in options.instances.items():
        schema, role = quote(f"hub_{name}"), quote(instance.role)
        session.run(
            f"GRANT USAGE ON SCHEMA {schema} TO {role};"
            f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}"
        )
    if not options.writers:
        return
    writers = listed(options.writers)
    session.run(
        f"GRANT USAGE ON SEQUENCE hub.ids TO {writers}; GRANT SELECT, INSERT ON hub.pushes TO {writers}"
    )
    for store in hub.stores.values():
        columns = listed([*store.columns, *store.period_columns, "_push", "_reject"])
        session.run(f"GRANT INSERT ({columns}) ON {store.relation} TO {writers}")


def check_confined(session: Session, instance: str, role: str) -> None:
    """Refuses a masked role that can read past its views, through any membership or default grant."""
    reachable = session.value(
        f"""
        SELECT c.oid::regclass::text
        FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace, pg_roles AS r
        WHERE ({_SCHEMAS} OR c.oid IN (SELECT to_regclass(relation) FROM hub.replicas))
          AND relkind IN ('r', 'p', 'v') AND nspname <> :own AND c.oid <> 'hub.format'::regclass
          AND pg_has_role(:role, r.oid, 'MEMBER') AND has_any_column_privilege(r.oid, c.oid, 'SELECT')
        ORDER BY 1 LIMIT 1
        """,
        own=f"hub_{instance}",
        role=role,
    )
    if reachable:
        raise KmsError(
            f"The instance '{instance}' is masked, but its role {role} could read {reachable}. "
            "Give it a role of its own: no superuser, no writer, no member of another's role."
        )
