"""The tables that hold the rows, partitioned by the day of arrival in UTC."""

from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from kms_pipeline.hub.definition import Store
from kms_pipeline.spec.calendar import Calendar
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relation, listed, quote
from kms_pipeline.sql.catalog import holds, stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal

ARRIVAL_DAYS = Calendar("day", ZoneInfo("UTC"))
_DAYS_AHEAD = 7


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def stored_rows(store: Store) -> str:
    """The rows with their declared columns, as filters and masks see them."""
    values = (f"{_value(name, column)} AS {quote(name)}" for name, column in store.table.columns.items())
    hour = ", _hour" * store.is_hourly
    return f"""(
        SELECT _hub_id, _arrived_at, _push, _data_date{hour}, _kept, _reject, {", ".join(values)}
        FROM {_by_period(store)}
    )"""


def _by_period(store: Store) -> str:
    """The stored rows, with the first day of their period as `_data_date`. A writer may give any of its days."""
    calendar, zone = store.topic.calendar, literal(store.topic.timezone)
    if calendar.every == "day":
        return str(store.relation)
    columns = listed(["_hub_id", "_arrived_at", "_push", "_kept", "_reject", *store.columns])
    if calendar.every != "hour":
        first = f"date_trunc('{calendar.every}', _data_date::timestamp)::date"
        if calendar.every == "week":
            first = f"_data_date - (extract(isodow FROM _data_date)::integer + {6 - calendar.weekday}) % 7"
        return f"(SELECT {columns}, {first} AS _data_date FROM {store.relation}) AS _stored"
    return f"""(
        SELECT {columns}, _day AS _data_date,
               floor(date_part('epoch', _moment - hub.midnight(_day, {zone})) / 3600)::integer AS _hour
        FROM {store.relation}, LATERAL (
            SELECT coalesce(_period_start, CASE WHEN _data_date = (_arrived_at AT TIME ZONE {zone})::date
                                                THEN _arrived_at ELSE hub.midnight(_data_date, {zone}) END) AS _moment
        ) AS _m, LATERAL (SELECT (_moment AT TIME ZONE {zone})::date AS _day) AS _d
    ) AS _stored"""


def _value(name: str, column: Column) -> str:
    """No parser has seen an inserted text, so `strip` and `map` apply to it here."""
    if column.value:
        return "_data_date"
    if not column.type.is_text or not (column.strip or column.map):
        return quote(name)
    text = f"btrim({quote(name)}, {literal(column.strip + ' ')})"
    if cases := " ".join(f"WHEN {literal(old)} THEN {literal(new)}" for old, new in column.map.items()):
        text = f"CASE coalesce({text}, '') {cases} ELSE {text} END"
    return f"(CASE WHEN _push IS NULL THEN {text} ELSE {quote(name)} END)::{column.type.sql}"


def changed_types(session: Session, relation: Relation, columns: dict[str, str]) -> list[str]:
    stored = stored_columns(session, relation)
    return [name for name, type_ in columns.items() if stored.get(name, type_) != type_]


def write_store(session: Session, store: Store) -> None:
    if not stored_columns(session, store.relation):
        # A publication of all tables refuses deletes from a table that has no replica identity.
        # The default partition stays. It takes faulty rows, and those of a day that has no partition yet.
        session.run(
            f"""
            CREATE TABLE {store.relation} (
                _hub_id bigint NOT NULL DEFAULT nextval('hub.ids'),
                _arrived_at timestamptz NOT NULL DEFAULT now(),
                _push bigint,
                _data_date date NOT NULL CHECK (_data_date BETWEEN '0001-01-01' AND '9999-12-31'),
                _kept boolean NOT NULL DEFAULT false,
                _reject jsonb
            ) PARTITION BY RANGE (_arrived_at);
            CREATE TABLE {store.beside("rest")} PARTITION OF {store.relation} DEFAULT;
            ALTER TABLE {store.beside("rest")} REPLICA IDENTITY FULL;
            CREATE INDEX ON {store.relation} USING brin (_hub_id, _data_date) WITH (autosummarize = on);
            CREATE INDEX ON {store.relation} (_data_date) WHERE _push IS NULL
            """
        )
    session.run(
        f"ALTER TABLE {store.relation} ALTER _data_date SET DEFAULT (now() AT TIME ZONE :zone)::date",
        zone=store.topic.timezone,
    )
    if store.is_hourly and "_period_start" not in stored_columns(session, store.relation):
        session.run(
            f"ALTER TABLE {store.relation} ADD _period_start timestamptz "
            "CHECK (_period_start BETWEEN '0001-01-02' AND '9999-12-30')"
        )
    fit_columns(session, store.relation, store.columns)
    _follow_calendar(session, store)


def _follow_calendar(session: Session, store: Store) -> None:
    """The periods of pushes and batches would change their meaning with the calendar."""
    values = {"path": store.path, "calendar": store.topic.calendar.identity}
    used = session.value(
        """
        SELECT calendar FROM hub.tables WHERE table_name = :path AND calendar <> :calendar
          AND table_name IN (SELECT table_name FROM hub.pushes
                             UNION SELECT table_name FROM hub.batches JOIN hub.feeds USING (feed))
        """,
        **values,
    )
    if used:
        raise KmsError(
            f"The hub has deliveries of {store.path} for every {used}, which cannot become every "
            f"{values['calendar']}. Change the spec back, or give the topic a new name. Nothing was changed."
        )
    session.run(
        """
        INSERT INTO hub.tables VALUES (:path, :calendar)
        ON CONFLICT (table_name) DO UPDATE SET calendar = :calendar
        """,
        **values,
    )


def fit_columns(session: Session, relation: Relation, columns: dict[str, str]) -> None:
    """Adds columns and changes types. A column that has left the spec stays, so that its writers go on."""
    stored = stored_columns(session, relation)
    for name, type_ in columns.items():
        column = quote(name)
        if name not in stored:
            session.run(f"ALTER TABLE {relation} ADD COLUMN {column} {type_}")
        elif type_ == stored[name]:
            continue
        elif holds(type_, stored[name]):
            session.run(f"ALTER TABLE {relation} ALTER COLUMN {column} TYPE {type_}")
        elif session.value(f"SELECT true FROM {relation} WHERE {column} IS NOT NULL LIMIT 1"):
            raise KmsError(
                f"{relation.label}: '{name}' is stored as {stored[name]} and would become {type_}. "
                "Change the spec back, or wait until cleanup has taken its values. Nothing was changed."
            )
        else:
            session.run(f"ALTER TABLE {relation} ALTER COLUMN {column} TYPE {type_} USING NULL")


def partitions_of(session: Session, store: Store) -> dict[date, str]:
    return dict(
        session.rows(
            r"""
            SELECT substring(pg_get_expr(relpartbound, oid) FROM '\d{4}-\d\d-\d\d')::date, oid::regclass::text
            FROM pg_class JOIN pg_inherits ON inhrelid = oid
            WHERE inhparent = :store::regclass AND pg_get_expr(relpartbound, oid) <> 'DEFAULT'
            """,
            store=str(store.relation),
        )
    )


def add_partitions(session: Session, store: Store, today: date) -> None:
    """Adds the coming days, except those that already have rows in the default partition."""
    present = partitions_of(session, store)
    days = [
        day
        for day in ARRIVAL_DAYS.between(today, ARRIVAL_DAYS.next(today, _DAYS_AHEAD))
        if day not in present
    ]
    if not days:
        return
    session.run(f"LOCK {store.relation}")
    begun = session.rows(f"SELECT DISTINCT _arrived_at::date FROM {store.beside('rest')}")
    for day in days:
        if (day,) not in begun:
            partition = store.beside(f"{day:%Y%m%d}")
            session.run(
                f"CREATE TABLE {partition} PARTITION OF {store.relation} FOR VALUES FROM (:start) TO (:end);"
                f"ALTER TABLE {partition} REPLICA IDENTITY FULL",
                start=midnight(day),
                end=midnight(ARRIVAL_DAYS.next(day)),
            )
