"""The tables that hold the rows, partitioned by the day of arrival in UTC."""

from datetime import UTC, date, datetime, time, timedelta

from kms_pipeline.hub.definition import Store
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relation, quote
from kms_pipeline.spec.topic import ONE_DAY, days_between
from kms_pipeline.sql.catalog import holds, stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal

_AHEAD = timedelta(days=7)


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def stored_rows(store: Store) -> str:
    """The rows with their declared columns, as filters and masks see them."""
    values = (f"{_value(name, column)} AS {quote(name)}" for name, column in store.table.columns.items())
    return f"""(
        SELECT _hub_id, _arrived_at, _push, _data_date, _kept, _reject, {", ".join(values)}
        FROM {store.relation}
    )"""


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
            CREATE INDEX ON {store.relation} USING brin (_hub_id, _data_date) WITH (autosummarize = on);
            CREATE INDEX ON {store.relation} (_data_date) WHERE _push IS NULL
            """
        )
    session.run(
        f"ALTER TABLE {store.relation} ALTER _data_date SET DEFAULT (now() AT TIME ZONE :zone)::date",
        zone=store.topic.timezone,
    )
    fit_columns(session, store.relation, store.columns)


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
    days = [day for day in days_between(today, today + _AHEAD) if day not in present]
    if not days:
        return
    session.run(f"LOCK {store.relation}")
    begun = session.rows(f"SELECT DISTINCT _arrived_at::date FROM {store.beside('rest')}")
    for day in days:
        if (day,) not in begun:
            session.run(
                f"CREATE TABLE {store.beside(f'{day:%Y%m%d}')} PARTITION OF {store.relation} "
                "FOR VALUES FROM (:start) TO (:end)",
                start=midnight(day),
                end=midnight(day + ONE_DAY),
            )
