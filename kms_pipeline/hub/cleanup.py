"""Drops the days of arrival that every regular instance is done with, inside the caller's transaction."""

from dataclasses import dataclass
from datetime import date

from kms_pipeline.hub.definition import Feed, Store
from kms_pipeline.hub.filters import filter_results, keeps_results, rank_column
from kms_pipeline.hub.stores import midnight, partitions_of, stored_rows
from kms_pipeline.spec.relations import listed
from kms_pipeline.sql.session import Session

_OF_STORE = "SELECT batch FROM hub.batches JOIN hub.feeds USING (feed) WHERE table_name = :path"
_FAULTY = f"SELECT hub_id FROM hub.faults WHERE batch IN ({_OF_STORE} AND active)"


@dataclass(frozen=True)
class Cleaned:
    table: str
    dropped: int
    kept: int
    """The number of faulty rows that stay, including those that earlier cleanups kept."""
    held: dict[date, list[str]]
    """Days of arrival that are old enough, with the instances that are not done with them."""
    note: str | None = None


def clean(session: Session, store: Store, feeds: list[Feed], before: date) -> Cleaned:
    """`before` is the first day of arrival that stays."""
    session.run("SELECT FROM hub.feeds WHERE table_name = :path ORDER BY feed FOR UPDATE", path=store.path)
    partitions = {day: name for day, name in partitions_of(session, store).items() if day < before}
    if partitions:  # A writer whose transaction began on one of these days may still be at work.
        session.run(f"LOCK {', '.join(partitions.values())} IN SHARE MODE")
    held = _gather(session, store, before)
    _tally(session, list(held))
    for feed in filter(keeps_results, feeds):
        _remember_results(session, feed, compact=not held)
    _close_batches(session, store)
    _forget_replaced_rows(session, store)
    dropped, kept = _drop(session, store, [name for day, name in partitions.items() if day not in held])
    session.run(
        f"""
        DELETE FROM hub.marks WHERE batch IN ({_OF_STORE})
          AND block IN (SELECT hub.block(hub_id) FROM leaving
                        EXCEPT SELECT hub.block(_hub_id) FROM {store.relation});
        UPDATE hub.tables SET cleaned = true WHERE table_name = :path AND :dropped > 0
        """,
        path=store.path,
        dropped=dropped,
    )
    return Cleaned(store.path, dropped, kept, held)


def _gather(session: Session, store: Store, before: date) -> dict[date, list[str]]:
    """Fills `leaving` with the rows to go, and `counted` with their statuses. Returns the held days."""
    session.run(
        f"""
        CREATE TEMP TABLE leaving ON COMMIT DROP AS
        SELECT _hub_id AS hub_id, _push AS push, _arrived_at::date AS arrived_on, _kept AS kept
        FROM {store.relation} WHERE _arrived_at < :before;
        CREATE TEMP TABLE counted ON COMMIT DROP AS
        SELECT feed, arrived_at::date AS arrived_on, data_date, hour, status,
               done OR on_demand AS done, count(*)
        FROM hub.feeds JOIN hub.instances USING (instance), hub.statuses(feed, :before)
        WHERE table_name = :path AND active AND NOT kept GROUP BY 1, 2, 3, 4, 5, 6
        """,
        before=midnight(before),
        path=store.path,
    )
    held = dict(
        session.rows(
            """
            SELECT arrived_on, array_agg(DISTINCT instance) FROM counted JOIN hub.feeds USING (feed)
            WHERE NOT done GROUP BY 1 ORDER BY 1
            """
        )
    )
    session.run(
        "DELETE FROM leaving WHERE arrived_on = ANY(:held) AND NOT kept; ANALYZE leaving", held=list(held)
    )
    return held


def _tally(session: Session, held: list[date]) -> None:
    session.run(
        """
        INSERT INTO hub.tallies AS t (feed, data_date, hour, status, row_count)
        SELECT feed, data_date, hour, replace(status, 'received', 'missed'), sum(count)
        FROM counted WHERE arrived_on <> ALL(:held) GROUP BY 1, 2, 3, 4
        ON CONFLICT (feed, data_date, hour, status) DO UPDATE SET row_count = t.row_count + excluded.row_count
        """,
        held=held,
    )


def _remember_results(session: Session, feed: Feed, *, compact: bool) -> None:
    """Stores whether each leaving row passed the filter, for the rows that will refer to its key.

    A result that repeats the one before is dropped, unless a day is held: its rows may lie between the two.
    A key's highest rank stays.
    """
    values = {"instance": feed.instance, "path": feed.store.path}
    columns = "key, data_date, hub_id, passes" + ", hour" * feed.store.is_hourly
    columns += ", rank" * bool(rank_column(feed.store))
    session.run("SET LOCAL TimeZone = :zone", zone=feed.store.topic.timezone)
    added = session.run(
        f"""
        INSERT INTO hub.verdicts (instance, table_name, {columns})
        SELECT :instance, :path, {columns}
        FROM {filter_results(feed)} AS v JOIN leaving USING (hub_id) WHERE key IS NOT NULL AND NOT kept
        """,
        **values,
    )
    session.run("SET LOCAL TimeZone = 'UTC'")
    if added and compact:
        session.run(
            """
            DELETE FROM hub.verdicts WHERE ctid = ANY(ARRAY(
                SELECT place FROM (
                    SELECT ctid AS place,
                           passes = lag(passes) OVER versions
                               AND (rank IS NULL OR lead(true) OVER versions) AS repeats
                    FROM hub.verdicts WHERE (instance, table_name) = (:instance, :path)
                    WINDOW versions AS (PARTITION BY key ORDER BY data_date, hour, hub_id)
                ) AS v WHERE repeats))
            """,
            **values,
        )


def _close_batches(session: Session, store: Store) -> None:
    """Marks the batches that lose rows, so that they are not pulled again, and withdraws those that are open."""
    session.run(
        f"""
        UPDATE hub.pushes SET dropped = true WHERE push IN (SELECT push FROM leaving) AND NOT dropped;
        UPDATE hub.batches SET cleaned = true
        WHERE NOT cleaned AND batch IN ({_OF_STORE}) AND batch IN (
            SELECT batch FROM hub.marks
            JOIN (SELECT hub.block(hub_id) AS block, bit_or(hub.mark(hub_id)) AS gone
                  FROM leaving GROUP BY 1) AS l USING (block)
            WHERE bit_count(taken & gone) > 0);
        DELETE FROM hub.batches WHERE cleaned AND parts IS NULL
        """,
        path=store.path,
    )


def _forget_replaced_rows(session: Session, store: Store) -> None:
    """A faulty row has served its purpose once a later row of its key is not faulty.

    Its error goes too, since that quotes its values. With its mark cleared, no later report brings it back.
    """
    if not store.table.key or not session.value(
        f"SELECT true FROM leaving WHERE hub_id IN ({_FAULTY}) LIMIT 1", path=store.path
    ):
        return
    rows, key = stored_rows(store), store.table.key
    order = ["_data_date", *["_hour"] * store.is_hourly, "_hub_id"]
    session.run(
        f"""
        CREATE TEMP TABLE replaced ON COMMIT DROP AS
        SELECT _hub_id AS hub_id FROM {rows} AS bad
        WHERE _hub_id IN (SELECT hub_id FROM leaving) AND _hub_id IN ({_FAULTY}) AND EXISTS (
            SELECT FROM {rows} AS good
            WHERE ({listed(key, "good")}) = ({listed(key, "bad")}) AND good._reject IS NULL
              AND ({listed(order, "good")}) > ({listed(order, "bad")}) AND good._hub_id NOT IN ({_FAULTY})
              AND (good._push IN (SELECT push FROM hub.pushes WHERE only_for IS NOT NULL)) IS NOT TRUE);
        DELETE FROM hub.faults WHERE hub_id IN (SELECT hub_id FROM replaced);
        UPDATE hub.marks AS m SET shown = shown & ~gone
        FROM (SELECT hub.block(hub_id) AS block, bit_or(hub.mark(hub_id)) AS gone FROM replaced GROUP BY 1) AS r
        WHERE m.block = r.block AND bit_count(shown & gone) > 0
        """,
        path=store.path,
    )


def _drop(session: Session, store: Store, partitions: list[str]) -> tuple[int, int]:
    """Returns how many rows went, and how many faulty ones stay."""
    kept = session.run(
        f"""
        CREATE TEMP TABLE staying ON COMMIT DROP AS
        SELECT * FROM {store.relation}
        WHERE _hub_id IN (SELECT hub_id FROM leaving) AND _hub_id IN ({_FAULTY});
        UPDATE staying SET _kept = true
        """,
        path=store.path,
    )
    session.run(f"DELETE FROM {store.beside('rest')} USING leaving WHERE _hub_id = hub_id")
    if partitions:
        session.run(f"DROP TABLE {', '.join(partitions)}")
    session.run(f"INSERT INTO {store.relation} SELECT * FROM staying")
    return session.value("SELECT count(*) FROM leaving") - kept, kept
