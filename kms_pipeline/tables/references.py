"""References between tables: what a row points to, and the embryos and the singleton that it may need."""

from collections.abc import Mapping

from kms_pipeline.spec.links import DELIVERED_ON, Link
from kms_pipeline.spec.reference import Reference
from kms_pipeline.spec.relations import Relations, listed, quote
from kms_pipeline.spec.table import Table
from kms_pipeline.sql.layouts import IS_REAL, period_column
from kms_pipeline.sql.values import literal
from kms_pipeline.tables.erased import points_to_erased
from kms_pipeline.tables.numbers import SINGLETON, give_numbers, number_join
from kms_pipeline.tables.row_filter import RowFilter
from kms_pipeline.tables.target import Target

Row = Mapping[str, str]
"""A referring row, as the SQL expression of each of its columns."""


class Pointer:
    """One column's reference in one period, as pieces of SQL.

    It sees the referenced table as that was at the end of this period, even if another topic has gone on
    since. So a row points to the same place however far ahead that topic is.
    """

    def __init__(self, raw: Target, link: Link) -> None:
        self.raw, self.link, self.options = raw, link, link.options
        self.names = Relations(link.target_topic.name, link.target_name)
        own, theirs = link.topic.calendar, link.target_topic.calendar
        self.since, self.until = (
            literal(theirs.parameters(theirs.next(theirs.ended_by(own, period)))["period"])
            for period in (own.previous(raw.day), raw.day)
        )
        """The referenced table's periods that are new to this one: from the first, and before the second."""
        self.added_on = "_added_on" if link.target.dated_by else "valid_from"
        """The column of the referenced history that says which period added a version."""

    def row(self, alias: str) -> Row:
        names = [*self.link.pairs.values(), *filter(None, [self.link.time_column])]
        return {name: f"{alias}.{quote(name)}" for name in names}

    def matches(self, target: str, row: Row) -> str:
        return " AND ".join(f"{target}.{quote(key)} = {row[own]}" for key, own in self.link.pairs.items())

    def is_empty(self, row: Row) -> str:
        """The row names nothing: a value is missing, is the column's default, or is the singleton's key."""
        link, singleton = self.link, self.link.target.singleton_key
        tests = [f"{row[own]} IS NULL" for own in link.pairs.values()]
        if link.time_column not in (None, DELIVERED_ON):
            tests.append(f"{row[link.time_column or '']} IS NULL")
        if (default := link.topic.tables[link.table].columns[link.column].fallback) is not None:
            tests.append(f"{row[link.column]} = {literal(default)}")
        if None not in singleton.values():
            tests.append(
                " AND ".join(f"{row[own]} = {literal(singleton[key])}" for key, own in link.pairs.items())
            )
        return f"({' OR '.join(tests)})"

    def versions(self, alias: str, match: str) -> str:
        """The FROM and WHERE clauses for the referenced versions that meet a condition."""
        return (
            f"FROM {self.names.history} AS {alias} WHERE {match} AND {alias}.{self.added_on} < {self.until}"
        )

    def current_rows(self) -> str:
        """The delivered rows of a table of another topic: its key, `_sk` and `_period`."""
        topic, target = self.link.target_topic, self.link.target
        period, real = period_column(topic), f" AND {IS_REAL}" * topic.is_referenced(self.link.target_name)
        select = (
            f"SELECT {listed(target.key)}, {quote(target.surrogate_key or '')} AS _sk, {period} AS _period"
        )
        return f"""(
            {select} FROM {self.names.raw} WHERE {period} < {self.until}{real}
            UNION ALL
            {select} FROM {self.names.images("raw")}
            WHERE {period} < {self.until} AND _changed_on >= {self.until}{real}
        )"""

    def is_missing(self, alias: str, rows: str, *, embryos_too: bool) -> str:
        """The condition that a row names a key that neither the referenced table nor its own delivery has."""
        link, row = self.link, self.row(alias)
        match = self.matches("_r", row)
        real = f" AND _r.{IS_REAL}" * (embryos_too and link.target_topic.is_referenced(link.target_name))
        places = [f"FROM {self.names.raw} AS _r WHERE {match}{real}"]
        if self.options.at:
            places = [self.versions("_r", match), *([] if embryos_too else places)]
        if link.is_to_itself:
            places.append(f"FROM {rows} AS _r WHERE {match}")
        return " AND ".join(
            [f"NOT {self.is_empty(row)}", *(f"NOT EXISTS (SELECT {place})" for place in places)]
        )

    def lookup(self, alias: str, row: Row, rows: str) -> tuple[str, str]:
        """The value of the `as` column, and the joins that it needs. `rows` are all of the delivery."""
        link, match = self.link, self.matches(alias, row)
        number = f"{alias}._sk"
        if link.time_column:
            joins = f"LEFT JOIN LATERAL ({self._version_at(row, row[link.time_column])}) AS {alias} ON true"
            return (
                f"CASE WHEN {self.is_empty(row)} THEN {_for_empty(self.options)} ELSE {self._or_unknown(number)} END",
                joins,
            )
        if self.options.other_topic:
            is_known, joins = (
                f"{number} IS NOT NULL",
                f"LEFT JOIN {self.current_rows()} AS {alias} ON {match}",
            )
        else:
            is_known, joins = f"{alias}.{IS_REAL}", f"LEFT JOIN {self.names.raw} AS {alias} ON {match}"
            number = f"{alias}.{quote(link.target.surrogate_key or '')}"
        if link.is_to_itself:
            is_known, number = f"{is_known} OR {alias}d._is_delivered", f"{alias}m._sk"
            delivered = (
                f"(SELECT DISTINCT {listed(link.target.key)}, true AS _is_delivered FROM {rows} AS _s)"
            )
            joins += f"""
                LEFT JOIN {delivered} AS {alias}d ON {self.matches(f"{alias}d", row)}
                LEFT JOIN {self.names.surrogates} AS {alias}m ON {self.matches(f"{alias}m", row)}
            """
        unknown = number if self.options.unknown == "embryo" else self._or_unknown("NULL::bigint")
        empty = f"WHEN {self.is_empty(row)} THEN {_for_empty(self.options)}"
        return f"CASE WHEN {is_known} THEN {number} {empty} ELSE {unknown} END", joins

    def _version_at(self, row: Row, time: str) -> str:
        """The query for the version that was valid at that time, or else for the key's first."""
        number = quote(self.link.target.version_key or "")
        versions = f"SELECT {number} AS _sk {self.versions('_h', self.matches('_h', row))}"
        if self.raw.form.is_portable:
            # Citus cannot follow a shard's column into a query without FROM.
            valid = f"CASE WHEN _h.valid_from <= {time} THEN _h.valid_from END"
            return f"{versions} ORDER BY {valid} DESC NULLS LAST, _h.valid_from LIMIT 1"
        return f"""
            SELECT coalesce(({versions} AND _h.valid_from <= {time} ORDER BY _h.valid_from DESC LIMIT 1),
                            ({versions} ORDER BY _h.valid_from LIMIT 1)) AS _sk OFFSET 0
        """

    def _or_unknown(self, number: str) -> str:
        """With `reject`, the only unknown keys that get this far are erased ones."""
        return (
            f"coalesce({number}, {SINGLETON})" if self.options.unknown in ("singleton", "reject") else number
        )


def pointers_of(raw: Target) -> list[Pointer]:
    return [Pointer(raw, link) for link in raw.workflow.links]


def reject_unknown(row_filter: RowFilter, pointer: Pointer) -> None:
    link = pointer.link
    code = f"concat_ws(', ', {listed(link.pairs.values())})"
    reason = (
        f"format('unknown reference: %s has no row with the key %s', {literal(link.options.table)}, {code})"
    )
    while True:
        missing = pointer.is_missing(row_filter.alias, row_filter.rows, embryos_too=True)
        erased = points_to_erased(pointer.raw.session, link, row_filter.rows, row_filter.alias, missing)
        missing += f" AND NOT {erased}"
        # In its own table, a rejected row may be the one that others of the delivery point to.
        if not row_filter.take("reject", missing, link.column, reason) or not link.is_to_itself:
            return


def make_embryos(pointer: Pointer, rows: str) -> int:
    """Adds a placeholder for each key that the rows name and the referenced table lacks."""
    link = pointer.link
    keys = f"""(
        SELECT DISTINCT {", ".join(f"_s.{quote(own)} AS {quote(key)}" for key, own in link.pairs.items())}
        FROM {rows} AS _s WHERE {pointer.is_missing("_s", rows, embryos_too=False)}
    )"""
    names, target = pointer.names, link.target
    if target.surrogate_key:
        give_numbers(pointer.raw, names.surrogates, target.key, keys, is_copied=target.is_copied)
    numbers = number_join(names.surrogates, target.key, "_m") if target.surrogate_key else ""
    return _add_placeholders(pointer.raw, names, target, f"{keys} AS _s {numbers}", embryo="true")


def make_singleton(raw: Target) -> None:
    """Adds the singleton unless a row has its key. A delivered row with that key takes its number."""
    names, table = Relations.of(raw.workflow), raw.workflow.table
    key = ", ".join(f"{value} AS {quote(name)}" for name, value in _singleton_key(table).items())
    number = f", (SELECT (SELECT _sk FROM {names.surrogates} WHERE {_is_singleton(table)})) AS _m (_sk)"
    is_new = f"NOT EXISTS (SELECT FROM {names.raw} WHERE {_is_singleton(table)})"
    source = f"(SELECT {key}) AS _s {number * bool(table.surrogate_key)} WHERE {is_new}"
    _add_placeholders(raw, names, table, source, embryo="NULL::boolean")


def number_singleton(raw: Target) -> None:
    """The key may have had another number before the table was referenced, which it keeps while it is stored."""
    key, table, numbers = listed(raw.key), raw.workflow.table, Relations.of(raw.workflow).surrogates
    raw.run(
        f"""
        INSERT INTO {numbers} AS _t ({key}, _sk) SELECT {", ".join(_singleton_key(table).values())}, {SINGLETON}
        WHERE NOT EXISTS (SELECT FROM {numbers} JOIN {raw.relation} USING ({key}) WHERE {_is_singleton(table)})
        ON CONFLICT ({key}) DO UPDATE SET _sk = {SINGLETON} WHERE _t._sk <> {SINGLETON}
        """
    )


def _add_placeholders(raw: Target, names: Relations, table: Table, source: str, *, embryo: str) -> int:
    """`source` is what follows FROM: the keys `_s`, and their numbers `_m`."""
    values = {**_placeholder_values(table), "_embryo": embryo, **raw.load_values}
    return raw.run(
        f"INSERT INTO {names.raw} ({listed(values)}) SELECT {', '.join(values.values())} FROM {source}"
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


def _singleton_key(table: Table) -> dict[str, str]:
    return {name: _typed(table, name, value) for name, value in table.singleton_key.items()}


def _is_singleton(table: Table) -> str:
    return " AND ".join(f"{quote(name)} = {value}" for name, value in _singleton_key(table).items())
