"""Users' own foreign keys, triggers, views and publications on the tables that we write."""

import re

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relation, quote
from kms_pipeline.sql.catalog import identifying
from kms_pipeline.sql.session import Session

_ACTIONS = {"c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}


def triggers_of(session: Session, relation: Relation) -> list[str]:
    """The names of the triggers and rewrite rules that can change what a statement does to the table."""
    rows = session.rows(
        """
        SELECT tgname FROM pg_trigger WHERE tgrelid = to_regclass(:name) AND NOT tgisinternal AND tgenabled <> 'D'
        UNION ALL SELECT rulename FROM pg_rewrite WHERE ev_class = to_regclass(:name) ORDER BY 1
        """,
        name=str(relation),
    )
    return [name for (name,) in rows]


def is_constrained(session: Session, relation: Relation) -> bool:
    """Whether anything but its key ties a row to other rows: a foreign key, a unique index or an exclusion."""
    return bool(
        session.rows(
            """
            SELECT FROM pg_constraint WHERE contype = 'f' AND to_regclass(:name) IN (conrelid, confrelid)
            UNION ALL
            SELECT FROM pg_index
            WHERE indrelid = to_regclass(:name) AND (indisunique OR indisexclusion) AND NOT indisprimary
            """,
            name=str(relation),
        )
    )


def has_query(sql: str) -> bool:
    return bool(re.search(r"(?i)\b(select|table)\b", sql))


def names_in(sql: str) -> set[str]:
    return {*re.findall(r"\w+", sql.lower()), *re.findall(r'"([^"]+)"', sql)}


def may_read_tables(session: Session, sql: str) -> bool:
    """Whether a user's SQL has a query, or names a function that is neither PostgreSQL's own nor immutable."""
    functions = """
        SELECT FROM pg_proc
        WHERE proname = ANY(:names::name[]) AND pronamespace <> 'pg_catalog'::regnamespace AND provolatile <> 'i'
    """
    return has_query(sql) or bool(sql.strip() and session.rows(functions, names=names_in(sql)))


def tables_behind_views(session: Session, names: set[str]) -> list[tuple[str, str]]:
    """For the views that have one of these names, each table that they read, also through other views."""
    return session.rows(
        """
        WITH RECURSIVE reads (view, relation) AS (
            SELECT oid, oid FROM pg_class WHERE relname = ANY(:names::name[]) AND relkind = 'v'
            UNION
            SELECT view, refobjid FROM reads
            JOIN pg_rewrite ON ev_class = relation
            JOIN pg_depend ON (classid, objid, refclassid)
                            = ('pg_rewrite'::regclass, pg_rewrite.oid, 'pg_class'::regclass)
        )
        SELECT view::regclass::text, relnamespace::regnamespace || '.' || relname
        FROM reads JOIN pg_class ON oid = relation AND relkind = 'r' ORDER BY 1, 2
        """,
        names=names,
    )


def suppressed(session: Session, relation: Relation, rows: int, verb: str) -> KmsError:
    """The error for a statement that has left out rows that it had to write."""
    names = triggers_of(session, relation)
    remedy = (
        f"Check its triggers ({', '.join(names)}): one that runs BEFORE a change must return the row."
        if names
        else "Check whether a row security policy or another writer is in the way."
    )
    return KmsError(
        f"the counts do not add up: {rows:,} {'row was' if rows == 1 else 'rows were'} not {verb} "
        f"in {relation.label}. {remedy}"
    )


def allow_deletes(session: Session, relation: Relation) -> None:
    """A table without a key needs a replica identity once it is published. Older tables have none."""
    if session.value(
        """
        SELECT true FROM pg_class WHERE oid = to_regclass(:name) AND relreplident = 'd'
          AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
          AND EXISTS (SELECT FROM pg_publication)
        """,
        name=str(relation),
    ):
        session.run(identifying(relation))


def take_out(session: Session, relation: Relation, condition: str, /, **values: object) -> None:
    """Deletes the rows `_t` that a replay is to write again. A user's rows must not go with them."""
    allow_deletes(session, relation)
    for name, table, action, pairs in session.rows(
        """
        SELECT conname, conrelid::regclass::text, confdeltype,
               ARRAY(SELECT ARRAY[theirs.attname::text, ours.attname::text]
                     FROM unnest(conkey, confkey) AS pair (referring, referred)
                     JOIN pg_attribute AS theirs ON (theirs.attrelid, theirs.attnum) = (conrelid, referring)
                     JOIN pg_attribute AS ours ON (ours.attrelid, ours.attnum) = (confrelid, referred))
        FROM pg_constraint
        WHERE contype = 'f' AND confrelid = to_regclass(:name) AND conparentid = 0
          AND NOT (condeferrable AND confdeltype = 'a')
        ORDER BY conname
        """,
        name=str(relation),
    ):
        match = " AND ".join(f"_u.{quote(theirs)} = _t.{quote(ours)}" for theirs, ours in pairs)
        is_referred = f"EXISTS (SELECT FROM {table} AS _u WHERE {match})"
        referred = f"SELECT FROM {relation} AS _t WHERE {condition} AND {is_referred}"
        # Where our role cannot see the referring rows, there may be some.
        hidden = "SELECT NOT has_table_privilege(:name, 'SELECT') OR row_security_active(:name)"
        if session.value(hidden, name=table) or session.rows(f"{referred} LIMIT 1", **values):
            effect = (
                f"would change rows of {table} (ON DELETE {_ACTIONS[action]})"
                if action in _ACTIONS
                else "forbids that"
            )
            raise KmsError(
                f"rows of {relation.label} have to be taken out and loaded again, and the foreign key {name} "
                f"on {table} {effect}. Drop it, or make it ON DELETE NO ACTION DEFERRABLE, which is checked "
                "only once the rows are back."
            )
    session.run(f"SET CONSTRAINTS ALL DEFERRED; DELETE FROM {relation} AS _t WHERE {condition}", **values)
    if triggers_of(session, relation) and (
        left := session.value(f"SELECT count(*) FROM {relation} AS _t WHERE {condition}", **values)
    ):
        raise suppressed(session, relation, left, "deleted")
