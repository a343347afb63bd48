"""Surrogate keys and version keys. A number is given once, in a map that undo and rebuild leave alone."""

from kms_pipeline.spec.relations import Relation, joined, listed, quote
from kms_pipeline.sql.catalog import Layout, create, stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.target import Target

SINGLETON = -1


def give_numbers(writer: Target, numbers: Relation, key: tuple[str, ...], rows: str) -> None:
    """`rows` has each key once."""
    writer.run(
        f"""
        INSERT INTO {numbers} ({listed(key)})
        SELECT {listed(key)} FROM {rows} AS _s
        WHERE NOT EXISTS (SELECT FROM {numbers} AS _m WHERE {joined(key, "_m", "_s")})
        ORDER BY {listed(key)}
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
