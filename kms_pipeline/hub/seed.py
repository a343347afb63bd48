"""Gives an instance its starting state: the current rows of a full instance, pushed for that instance alone."""

import tempfile
from dataclasses import dataclass
from datetime import date

from kms_pipeline.hub.definition import Feed
from kms_pipeline.hub.filters import is_filtered
from kms_pipeline.hub.pushes import Push, record_push
from kms_pipeline.spec.calendar import Hour, first_day, hour_of
from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.spec.relations import Relations, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.hub_instance import memberships, newest_complete

_FEED = "(SELECT feed FROM hub.feeds WHERE (instance, table_name) = (:instance, :path))"


@dataclass(frozen=True)
class Seeded:
    table: str
    period: date | None = None
    """The state is that at the end of this period. None if the table was left out."""
    rows: int = 0
    reason: str = ""


def seed(session: Session, source: Session, feed: Feed, *, afresh: bool) -> Seeded:
    """Runs inside a transaction of the hub, and inside one snapshot of the source's warehouse.

    With `afresh`, the hub forgets what the instance has pulled, because its warehouse has been made anew.
    """
    store, values = feed.store, {"instance": feed.instance, "path": feed.store.path}
    origin, raw = _instance_of(source, feed), store.graph.layer("raw", store.stage)
    period = newest_complete(source, raw) if origin else None
    if not origin or not period:
        return Seeded(
            store.path, reason="that warehouse has not loaded it from the hub, or has it stale. Run it first"
        )
    if afresh:
        session.run(f"DELETE FROM hub.batches WHERE feed = {_FEED}", **values)
    pulled, is_ahead = session.rows(
        f"""
        SELECT hub.newest_pulled(f) > 0, hub.newest_pulled(f) > hub.period(:day, :hour)
        FROM hub.feeds AS f WHERE feed = {_FEED} FOR UPDATE
        """,
        **values,
        day=first_day(period),
        hour=hour_of(period),
    )[0]
    if is_ahead:
        raise KmsError(
            f"{feed.instance} has pulled {store.path} beyond {period}, which is as far as {origin} has loaded it. "
            f"Run {origin} first. Nothing was changed."
        )
    if pulled and not store.table.key:
        return Seeded(store.path, reason=f"it has no key, so {feed.instance} would get its rows twice")
    _drop_earlier_states(session, feed, is_new=not pulled)
    number = session.value("SELECT nextval('hub.ids')")
    rows = _copy(session, source, feed, raw, number, period)
    push = Push(store, period, feed.instance, is_seed=True)
    record_push(session, push, number, f"the rows of {origin}", list(store.table.columns), rows)
    if not pulled:
        _start_from_seed(session, feed, origin, period)
    return Seeded(store.path, period, rows)


def _instance_of(source: Session, feed: Feed) -> str | None:
    """The instance that the source's warehouse is."""
    store = feed.store
    member = memberships(source).get((store.topic.name, store.name))
    if not member:
        return None
    origin = next(
        (one for one in feed.hub.feeds if (one.instance, one.store) == (member.instance, store)), None
    )
    if not origin or member.masked or origin.options.access != "full" or is_filtered(origin):
        raise UsageError(
            f"That warehouse is the instance '{member.instance}', which does not see all of {store.path}. "
            "--from takes an instance of this hub with 'access: full' and no 'where' or 'sample'."
        )
    return member.instance


def _drop_earlier_states(session: Session, feed: Feed, *, is_new: bool) -> None:
    """A seed replaces those that were not pulled and, for a new instance, every other starting state."""
    session.run(
        f"""
        DELETE FROM hub.batches WHERE feed = {_FEED} AND parts IS NULL;
        WITH gone AS (
            DELETE FROM hub.pushes WHERE (is_seed OR (:is_new AND only_for IS NOT NULL)) AND push IN (
                SELECT push FROM hub.feeds AS f, hub.unpulled(f) WHERE feed = {_FEED}) RETURNING push)
        DELETE FROM {feed.store.relation} WHERE _push IN (SELECT push FROM gone)
        """,
        instance=feed.instance,
        path=feed.store.path,
        is_new=is_new,
    )


def _copy(session: Session, source: Session, feed: Feed, raw: Workflow, number: int, period: date) -> int:
    store, relation = feed.store, Relations.of(raw).raw
    stored = stored_columns(source, relation)
    for name, column in store.table.columns.items():
        if name not in stored and (
            (column.required and column.fallback is None) or name == store.table.sequence
        ):
            raise KmsError(
                f"{store.path}: '{name}' is needed, and {relation.label} does not hold it. Push a file with "
                f"all rows: kms hub push {store.path} FILE --day {period} --only {feed.instance}"
            )
    values = {name: quote(name) for name in store.columns if name in stored}
    values |= {"_push": str(number), "_data_date": literal(first_day(period))}
    if isinstance(period, Hour):
        values["_period_start"] = literal(period.start)
    # A column with `value: day` is read from the row's period, so such a row keeps its own.
    if dated := [name for name, column in store.table.columns.items() if column.value and name in stored]:
        values["_data_date"] = f"coalesce({quote(dated[0])}::date, {values['_data_date']})"
        values.pop("_period_start", None)
    delivered = "WHERE _embryo IS FALSE" if "_embryo" in stored else ""
    with tempfile.TemporaryFile() as file:
        query = f"SELECT {', '.join(values.values())} FROM {relation} {delivered}"
        rows = source.copy(f"COPY ({query}) TO STDOUT", file)
        file.seek(0)
        session.copy(f"COPY {store.relation} ({listed(values)}) FROM STDIN", file)
    return rows


def _start_from_seed(session: Session, feed: Feed, origin: str, period: date) -> None:
    """A new instance skips the earlier periods, and the rows that the seed stands for count as taken."""
    included = """
        SELECT b.* FROM hub.batches AS b JOIN hub.feeds USING (feed)
        WHERE (instance, table_name) = (:origin, :path) AND parts IS NOT NULL
          AND (period <= hub.period(:day, :hour)) IS NOT FALSE
    """
    session.run(
        f"""
        DELETE FROM hub.batches WHERE feed = {_FEED};
        DELETE FROM hub.tallies WHERE feed = {_FEED} AND status = 'missed';
        UPDATE hub.feeds
        SET (needs_start, refreshed_id, refreshed_period) = (true, nextval('hub.ids'), hub.period(:day, :hour))
        WHERE feed = {_FEED};
        WITH included AS ({included}), made AS (
            INSERT INTO hub.batches (feed, pushes, parts, loaded)
            VALUES ({_FEED}, ARRAY(SELECT unnest(pushes) FROM included), '{{}}', true) RETURNING batch)
        INSERT INTO hub.marks
        SELECT (SELECT batch FROM made), block, bit_or(taken), B'0'::bit(1024)
        FROM hub.marks JOIN included USING (batch) GROUP BY block
        """,
        instance=feed.instance,
        path=feed.store.path,
        origin=origin,
        day=first_day(period),
        hour=hour_of(period),
    )
