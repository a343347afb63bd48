"""Makes a hub's tables, views and grants follow the spec, inside the caller's transaction."""

from datetime import date

from kms_pipeline.hub import stores, views
from kms_pipeline.hub.definition import Feed, HubDefinition, is_snapshot
from kms_pipeline.hub.exposure import note_changes, record_disclosure
from kms_pipeline.hub.filters import filter_query
from kms_pipeline.hub.masks import SEEDS
from kms_pipeline.hub.migrations import HUB
from kms_pipeline.hub.replicas import write_replicas
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.hub import Instance
from kms_pipeline.spec.options import OptionError
from kms_pipeline.sql.session import Session, StatementError
from kms_pipeline.state.migrations import create_schema


def set_up(session: Session, hub: HubDefinition, today: date) -> None:
    options = hub.options
    _check_roles(session, hub)
    HUB.migrate(session)
    # Filters run with this path later, so it is the one to try them with.
    session.run("SET LOCAL search_path = pg_catalog, pg_temp")
    _retire(session, hub)
    for feed in hub.feeds:
        note_changes(session, feed)
    for store in hub.stores.values():
        if stores.changed_types(session, store.relation, store.columns):
            for name in options.instances:
                views.drop_views(session, name, store.path)
        stores.write_store(session, store)
        stores.add_partitions(session, store, today)
    write_replicas(session, hub)
    for name, instance in options.instances.items():
        _write_instance(session, name, instance)
    for feed in hub.feeds:
        _write_feed(session, feed)
        record_disclosure(session, feed)
        views.write_views(session, feed)
    views.grant(session, hub)
    for name, instance in options.instances.items():
        if instance.access == "masked":
            views.check_confined(session, name, instance.role)


def _check_roles(session: Session, hub: HubDefinition) -> None:
    for role in (*hub.options.writers, *(one.role for one in hub.options.instances.values())):
        if not session.value("SELECT true FROM pg_roles WHERE rolname = :role", role=role):
            raise KmsError(
                f"The hub's server has no role '{role}'. Create it there: "
                f"CREATE ROLE {role} LOGIN PASSWORD '...'"
            )


def _retire(session: Session, hub: HubDefinition) -> None:
    """Revokes all access. A feed that has left the spec keeps its batches, so that it can return."""
    wanted = {(feed.instance, feed.store.path) for feed in hub.feeds}
    for feed, instance, path in session.rows(
        "SELECT feed, instance, table_name FROM hub.feeds WHERE active ORDER BY feed FOR UPDATE"
    ):
        if (instance, path) not in wanted:
            views.drop_views(session, instance, path)
            session.run("UPDATE hub.feeds SET active = false WHERE feed = :feed", feed=feed)
    views.revoke_all(session)
    session.run("DELETE FROM hub.instances")


def _write_instance(session: Session, name: str, instance: Instance) -> None:
    create_schema(session, f"hub_{name}")
    session.run(
        """
        INSERT INTO hub.instances VALUES (:name, :role, :on_demand, :masked);
        INSERT INTO hub.secrets (instance, seeds)
        SELECT :name, array_agg(('x' || encode(sha256(uuid_send(gen_random_uuid())), 'hex'))::bit(64)::bigint)
        FROM generate_series(1, :seeds)
        ON CONFLICT DO NOTHING
        """,
        name=name,
        role=instance.role,
        on_demand=instance.on_demand,
        masked=instance.access == "masked",
        seeds=SEEDS,
    )


def _write_feed(session: Session, feed: Feed) -> None:
    query, store = filter_query(feed), feed.store
    try:
        session.run(f"{query} LIMIT 0")
    except StatementError as error:
        raise OptionError(
            f"{feed.instance}: a 'where' that {store.path} is filtered by fails: {error}",
            *feed.place,
            "where",
        ) from None
    # A batch that is open was made with the old filter. Its pull fails, and is tried again.
    session.run(
        """
        DELETE FROM hub.batches AS b USING hub.feeds AS f
        WHERE b.feed = f.feed AND (instance, table_name) = (:instance, :path)
          AND parts IS NULL AND judge <> :judge;
        INSERT INTO hub.feeds
            (instance, table_name, is_full, is_partial, takes_last, is_replicated, zone, judge, needs_start)
        SELECT :instance, :path, :is_full, :is_partial, :takes_last, :is_replicated, :zone, :judge, cleaned
        FROM hub.tables WHERE table_name = :path
        ON CONFLICT (instance, table_name) DO UPDATE
        SET (active, is_full, is_partial, takes_last, is_replicated, zone, judge)
          = (true, :is_full, :is_partial, :takes_last, :is_replicated, :zone, :judge)
        """,
        instance=feed.instance,
        path=store.path,
        is_full=is_snapshot(store.table),
        is_partial=bool(store.table.within),
        takes_last=store.table.parts == "last",
        is_replicated=store.replica is not None,
        zone=store.topic.timezone,
        judge=query,
    )
