"""References between tables: embryos, the singleton and surrogate keys."""

from collections.abc import Mapping
from dataclasses import dataclass

from kms_pipeline.spec.reference import Reference
from kms_pipeline.spec.relations import Relations, joined, listed, quote
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic
from kms_pipeline.sql.layouts import IS_REAL
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.tables.row_filter import RowFilter
from kms_pipeline.tables.target import STAMP_COLUMNS, STAMP_VALUES, Target

SINGLETON = -1


@dataclass(frozen=True)
class Link:
    """One column's reference, as pieces of SQL over a fact's row."""

    topic: Topic
    table: str
    column: str

    @property
    def options(self) -> Reference:
        return self.topic.tables[self.table].references[self.column]

    @property
    def target(self) -> Table:
        return self.topic.tables[self.options.table]

    @property
    def names(self) -> Relations:
        return Relations(self.topic.name, self.options.table)

    @property
    def pairs(self) -> dict[str, str]:
        return self.topic.referring_columns(self.table, self.column)

    def matches(self, target: str, fact: str) -> str:
        return " AND ".join(f"{target}.{quote(key)} = {fact}.{quote(own)}" for key, own in self.pairs.items())

    def is_empty(self, fact: str) -> str:
        """The row names nothing: a value is missing, is the column's default, or is the singleton's key."""
        tests = [f"{fact}.{quote(own)} IS NULL" for own in self.pairs.values()]
        if (default := self.topic.tables[self.table].columns[self.column].fallback) is not None:
            tests.append(f"{fact}.{quote(self.column)} = {literal(default)}")
        singleton = self.target.singleton_key
        tests.append(
            " AND ".join(
                f"{fact}.{quote(own)} = {literal(singleton[key])}" for key, own in self.pairs.items()
            )
        )
        return f"({' OR '.join(tests)})"

    def is_missing(self, fact: str, *, embryos_too: bool) -> str:
        real = f" AND _r.{IS_REAL}" * embryos_too
        found = f"SELECT FROM {self.names.raw} AS _r WHERE {self.matches('_r', fact)}{real}"
        return f"NOT {self.is_empty(fact)} AND NOT EXISTS ({found})"

    def surrogate(self, target: str, fact: str) -> str:
        """The value of the `as` column, where `target` is the joined row, if there is one."""
        number = f"{target}.{quote(self.target.surrogate_key or '')}"
        unknown = {"embryo": number, "singleton": SINGLETON}.get(self.options.unknown, "NULL")
        return f"""
            CASE WHEN {target}.{IS_REAL} THEN {number}
                 WHEN {self.is_empty(fact)} THEN {_for_empty(self.options)}
                 ELSE {unknown} END
        """


def links_of(raw: Target) -> list[Link]:
    return [
        Link(raw.workflow.topic, raw.workflow.subtopic, column) for column in raw.workflow.table.references
    ]


def reject_unknown(row_filter: RowFilter, link: Link) -> None:
    code = f"concat_ws(', ', {listed(link.pairs.values())})"
    reason = (
        f"format('unknown reference: %s has no row with the key %s', {literal(link.options.table)}, {code})"
    )
    row_filter.take("reject", link.is_missing(row_filter.alias, embryos_too=True), link.column, reason)


def make_embryos(raw: Target, rows: str, link: Link) -> int:
    """Adds a placeholder for each key that the rows name and the referenced table lacks."""
    keys = f"""(
        SELECT DISTINCT {", ".join(f"_s.{quote(own)} AS {quote(key)}" for key, own in link.pairs.items())}
        FROM {rows} AS _s WHERE {link.is_missing("_s", embryos_too=False)}
    )"""
    if link.target.surrogate_key:
        number_keys(raw.session, link.names, link.target, keys)
    return _add_placeholders(raw, link.names, link.target, keys, embryo=True)


def make_singleton(raw: Target) -> None:
    """Unless a row has its key. A source may deliver one, which then takes the singleton's number."""
    names, table = Relations.of(raw.workflow), raw.workflow.table
    keys = f"(SELECT * FROM ({_singleton_key(table)}) AS _t WHERE NOT {raw.among(str(names.raw))})"
    _add_placeholders(raw, names, table, keys, embryo=None)


def number_singleton(session: Session, names: Relations, table: Table) -> None:
    session.run(
        f"INSERT INTO {names.surrogates} ({listed(table.key)}, _sk) {_singleton_key(table)}, {SINGLETON} "
        "ON CONFLICT DO NOTHING"
    )


def number_keys(session: Session, names: Relations, table: Table, keys: str) -> None:
    """A key gets its number once, in a map that undo and rebuild leave alone."""
    session.run(
        f"""
        INSERT INTO {names.surrogates} ({listed(table.key)})
        SELECT {listed(table.key)} FROM {keys} AS _s
        WHERE NOT EXISTS (SELECT FROM {names.surrogates} AS _m WHERE {joined(table.key, "_m", "_s")})
        ORDER BY {listed(table.key)}
        """
    )


def surrogate_join(names: Relations, table: Table) -> str:
    """Adds `_m._sk` to rows `_s`."""
    return (
        f"LEFT JOIN {names.surrogates} AS _m ON {joined(table.key, '_m', '_s')}"
        if table.surrogate_key
        else ""
    )


def _add_placeholders(raw: Target, names: Relations, table: Table, keys: str, *, embryo: bool | None) -> int:
    values = _placeholder_values(table)
    return raw.session.run(
        f"""
        INSERT INTO {names.raw} ({listed(values)}, _embryo, {STAMP_COLUMNS})
        SELECT {", ".join(values.values())}, :embryo, {STAMP_VALUES} FROM {keys} AS _s {surrogate_join(names, table)}
        """,
        embryo=embryo,
        day=raw.day,
        run_id=raw.run_id,
    )


def _placeholder_values(table: Table) -> Mapping[str, str]:
    stored = {name: column for name, column in table.columns.items() if column.store}
    values = {name: ":day" if c.value else _typed(table, name, c.fallback) for name, c in stored.items()}
    values |= {
        reference.as_: _for_empty(reference) for reference in table.references.values() if reference.as_
    }
    values |= {name: f"_s.{quote(name)}" for name in table.key}
    return values | ({table.surrogate_key: "_m._sk"} if table.surrogate_key else {})


def _typed(table: Table, name: str, value: str | None) -> str:
    return f"{literal(value)}::{table.columns[name].type.sql}"


def _for_empty(reference: Reference) -> str:
    return f"{SINGLETON if reference.empty == 'singleton' else 'NULL::bigint'}"


def _singleton_key(table: Table) -> str:
    values = (f"{_typed(table, name, value)} AS {quote(name)}" for name, value in table.singleton_key.items())
    return f"SELECT {', '.join(values)}"
