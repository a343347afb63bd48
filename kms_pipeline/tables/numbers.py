"""Surrogate keys and version keys. A number is given once, in a map that undo and rebuild leave alone."""

from kms_pipeline.spec.relations import Relation, joined, listed, quote
from kms_pipeline.sql.catalog import Layout, create, stored_columns
from kms_pipeline.sql.citus import OWN_SHARDS
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.target import Target

SINGLETON = -1
_BUCKETS = 256


def give_numbers(
    writer: Target, numbers: Relation, key: tuple[str, ...], rows: str, *, is_copied: bool = False
) -> None:
    """`rows` has each key once. `is_copied` says that the map is whole on each node, even if the writer is not."""
    new = f"FROM {rows} AS _s WHERE NOT EXISTS (SELECT FROM {numbers} AS _m WHERE {joined(key, '_m', '_s')})"
    if not writer.form.is_portable and not is_copied:
        writer.run(f"INSERT INTO {numbers} ({listed(key)}) SELECT {listed(key)} {new} ORDER BY {listed(key)}")
    elif writer.form.shard_column and not is_copied:
        _give_in_buckets(writer, numbers, key, new)
    elif count := writer.value(f"SELECT count(*) {new}"):
        number = (
            f"{_reserve(writer.session, numbers, count) - 1} + row_number() OVER (ORDER BY {listed(key)})"
        )
        writer.run(f"INSERT INTO {numbers} ({listed(key)}, _sk) SELECT {listed(key)}, {number} {new}")


def _reserve(session: Session, numbers: Relation, count: int) -> int:
    """Returns the first of that many numbers. A sequence counts on the coordinator alone, so it only gives a range."""
    last = session.value(
        "SELECT setval(name, nextval(name) + :count - 1) FROM pg_get_serial_sequence(:map, '_sk') AS name",
        count=count,
        map=str(numbers),
    )
    return int(last) - count + 1


def _give_in_buckets(writer: Target, numbers: Relation, key: tuple[str, ...], new: str) -> None:
    """No shard knows of another's keys. So they are dealt into buckets, whose n-th keys share a block of numbers."""
    if not writer.rows(f"SELECT {new} LIMIT 1"):
        return
    types = stored_columns(writer.session, numbers)
    columns = {OWN_SHARDS: "integer"} | {name: types[name] for name in key}
    dealt = writer.form.scratch("dealt", columns, by=OWN_SHARDS)
    bucket = f"hashtext(concat({listed(key)})) & {_BUCKETS - 1}"
    writer.run(f"INSERT INTO {dealt} SELECT {bucket}, {listed(key)} {new}")
    blocks = writer.value(f"SELECT count(*) FROM {dealt} GROUP BY {OWN_SHARDS} ORDER BY 1 DESC LIMIT 1")
    first = _reserve(writer.session, numbers, blocks * _BUCKETS)
    block = f"row_number() OVER (PARTITION BY {OWN_SHARDS} ORDER BY {listed(key)}) - 1"
    writer.run(
        f"""
        INSERT INTO {numbers} ({listed(key)}, _sk)
        SELECT {listed(key)}, {first} + ({block}) * {_BUCKETS} + {OWN_SHARDS} FROM {dealt}
        """
    )


def number_join(numbers: Relation, key: tuple[str, ...], alias: str) -> str:
    """Adds `<alias>._sk` to the rows `_s`."""
    return f"LEFT JOIN {numbers} AS {alias} ON {joined(key, alias, '_s')}"


def remapping(session: Session, layout: Layout) -> list[str]:
    """The statements that make a map follow its key's types in a rebuild. Another key starts a new map.

    A key that is no value of its new type loses its number. Of keys that become the same, one keeps it.
    """
    numbers, stored = layout.relation, stored_columns(session, layout.relation)
    if stored.keys() != layout.columns.keys():
        return [f"DROP TABLE IF EXISTS {numbers}", *create(layout)]
    # The singleton's key may be another one now. The replay enters it again.
    statements = [f"DELETE FROM {numbers} WHERE _sk = {SINGLETON}"]
    changed = {quote(name): type_ for name, type_ in layout.columns.items() if stored[name] != type_}
    if not changed:
        return statements
    for name, type_ in changed.items():
        statements += [
            f"""
            CREATE OR REPLACE FUNCTION pg_temp.converts(value text) RETURNS boolean LANGUAGE plpgsql AS $$
            BEGIN RETURN value::{type_} IS NOT NULL; EXCEPTION WHEN data_exception THEN RETURN false; END $$
            """,
            f"DELETE FROM {numbers} WHERE NOT pg_temp.converts({name}::text)",
        ]
    new = {
        name: f"{name}::text::{changed[name]}" if name in changed else name for name in map(quote, layout.key)
    }
    is_exact = " AND ".join(f"{name}::text = {new[name]}::text" for name in changed)
    return [
        *statements,
        f"""
        DELETE FROM {numbers} WHERE _sk IN (
            SELECT _sk FROM (
                SELECT _sk, row_number() OVER (PARTITION BY {", ".join(new.values())} ORDER BY {is_exact} DESC, _sk)
                FROM {numbers}
            ) AS _m (_sk, _rank) WHERE _rank > 1)
        """,
        f"ALTER TABLE {numbers} "
        + ", ".join(f"ALTER COLUMN {name} TYPE {type_} USING {new[name]}" for name, type_ in changed.items()),
    ]
