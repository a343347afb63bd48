"""A key's rows in the warehouse's tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Any

from kms_pipeline.erasure.reach import links_to
from kms_pipeline.erasure.values import Values
from kms_pipeline.parse.keys import Key
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relation, Relations, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql import citus
from kms_pipeline.sql.catalog import Columns, stored_columns
from kms_pipeline.sql.layouts import IS_REAL, Tracked, load_columns, main_table, period_column
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.erasures import count_as_deleted
from kms_pipeline.state.shapes import forgetting_staged
from kms_pipeline.tables.erased import is_among
from kms_pipeline.tables.form import form_of, is_portable
from kms_pipeline.tables.form_portable import drop_scratch_tables
from kms_pipeline.tables.user_objects import take_out

Sought = Sequence[tuple[tuple[str, ...], list[Key]]]
"""Columns, each with the keys that are sought in them."""


def texts_of(names: Iterable[str], alias: str = "_t") -> str:
    return ", ".join(f"{alias}.{quote(name)}::text" for name in names)


class TableRows:
    """The rows of one table that are sought, in all the relations that the table has."""

    def __init__(self, session: Session, project: Project, stage: Workflow, sought: Sought) -> None:
        self._session, self._project, self._stage, self._sought = session, project, stage, sought
        graph, self._names, self._table = project.graph(stage.topic.name), Relations.of(stage), stage.table
        self._raw = graph.layer("raw", stage)
        self._layers = [self._raw, *([graph.layer("refined", stage)] if stage.table.refined else [])]

    def condition(self, columns: Columns, *, real: bool = True) -> str:
        """That a row `_t` with these columns is sought."""
        tests = [
            is_among({name: columns[name] for name in names}, keys, "_t")
            for names, keys in self._sought
            if set(names) <= columns.keys()
        ]
        return f"({' OR '.join(tests) or 'false'})" + f" AND _t.{IS_REAL}" * (real and "_embryo" in columns)

    def relations(self) -> Iterator[tuple[Relation, Columns]]:
        for relation in self._names.all:
            if columns := stored_columns(self._session, relation):
                yield relation, columns

    def count(self) -> Counter[str]:
        """A placeholder and its number hold nothing but the key, and do not count."""
        counts: Counter[str] = Counter()
        for relation, columns in self.relations():
            sought = self.condition(columns)
            if relation == self._names.surrogates:
                sought += f" AND NOT {self._is_referenced()}"
            counts[relation.label] = self._session.value(
                f"SELECT count(*) FROM {relation} AS _t WHERE {sought}"
            )
        return +counts

    def select(self, names: Sequence[str], *, real: bool = True) -> set[tuple[str | None, ...]]:
        """These columns of the sought rows, as text, from wherever the table has them all."""
        return {
            row
            for relation, columns in self.relations()
            if names and set(names) <= columns.keys()
            for row in self._session.rows(
                f"SELECT DISTINCT {texts_of(names)} FROM {relation} AS _t WHERE {self.condition(columns, real=real)}"
            )
        }

    def belonging_to_others(self, keys: list[Key]) -> set[tuple[str, ...]]:
        """Those of the table's own keys whose current row is not sought."""
        raw, key = self._names.raw, self._table.key
        if not set(key) <= (columns := stored_columns(self._session, raw)).keys():
            return set()
        among = is_among({name: columns[name] for name in key}, keys, "_t") + f" AND {IS_REAL}" * (
            "_embryo" in columns
        )
        query = f"SELECT {texts_of(key)} FROM {raw} AS _t WHERE {among} AND ({self.condition(columns)}) IS NOT TRUE"
        return set(self._session.rows(query))

    def shared(self, values: Iterable[str]) -> set[str]:
        """Those of the values that other rows have too, such as a city."""
        columns = stored_columns(self._session, self._names.raw)
        if not (texts := [name for name, type_ in columns.items() if _is_text(type_) and name[0] != "_"]):
            return set()
        rows = self._session.rows(
            f"""
            SELECT DISTINCT _value FROM {self._names.raw} AS _t, unnest(ARRAY[{texts_of(texts)}]) AS _value
            WHERE _value = ANY(:values::text[]) AND ({self.condition(columns, real=False)}) IS NOT TRUE
            """,
            values=list(values),
        )
        return {value for (value,) in rows}

    def delete(self) -> None:
        """Inside a transaction. A key that other rows go on referencing keeps its number, and gets a placeholder."""
        session, names = self._session, self._names
        if self._stage.is_distributed:
            citus.use_one_connection_per_worker(session)
        placeholders = [self._placeholders(main_table(layer)) for layer in self._layers]
        for layer in self._layers:
            self._book(layer)
        for relation, columns in self.relations():
            if relation != names.surrogates:
                take_out(session, relation, self.condition(columns, real=False))
        for statement in filter(None, placeholders):
            session.run(statement)
        if columns := stored_columns(session, names.surrogates):
            take_out(session, names.surrogates, f"{self.condition(columns)} AND NOT {self._is_referenced()}")
        session.run(forgetting_staged(self._stage))
        if is_portable(self._stage):
            drop_scratch_tables(session)

    def _referring(self) -> list[tuple[Relation, dict[str, str]]]:
        """The relations whose rows stay and make embryos in this table, each with its columns for the key's."""
        referring = []
        for link in links_to(self._project, self._stage):
            names = Relations(link.topic.name, link.table)
            if (link.options.unknown, link.options.on_erase) == ("embryo", "keep"):
                referring += [
                    (relation, link.pairs)
                    for relation in (names.raw, names.images("raw"), names.history)
                    if set(link.pairs.values()) <= stored_columns(self._session, relation).keys()
                ]
        return referring

    def _is_referenced(self) -> str:
        """The condition that rows which stay make an embryo of the key of a row `_t`."""
        referring = self._referring()
        if referring and is_portable(self._stage):
            return self._is_named_in(referring)
        tests = []
        for relation, pairs in referring:
            match = " AND ".join(f"_r.{quote(own)} = _t.{quote(key)}" for key, own in pairs.items())
            tests.append(f"EXISTS (SELECT FROM {relation} AS _r WHERE {match})")
        return f"({' OR '.join(tests) or 'false'})"

    def _is_named_in(self, referring: list[tuple[Relation, dict[str, str]]]) -> str:
        """The same as a list of keys, since a statement on a copied table cannot look into shards."""
        types = {name: self._table.columns[name].type.sql for name in self._table.key}
        sought: list[Any] = list(self.select(self._table.key, real=False))
        named: set[Any] = set()
        for relation, pairs in referring if sought else ():
            own = {pairs[name]: type_ for name, type_ in types.items()}
            query = (
                f"SELECT DISTINCT {texts_of(own)} FROM {relation} AS _t WHERE {is_among(own, sought, '_t')}"
            )
            named.update(self._session.rows(query))
        return f"({is_among(types, list(named), '_t')})"

    def _placeholders(self, table: Tracked) -> str | None:
        """Sets them aside, and returns the statement that adds them. Each has its key's number."""
        session, options, topic = self._session, self._table, self._stage.topic
        if "_embryo" not in (columns := stored_columns(session, table.relation)) or not table.key:
            return None
        kept = [n for n in (*table.key, options.surrogate_key, *load_columns(topic)) if n and n in columns]
        defaults = {
            name: f"{literal(column.fallback)}::{column.type.sql}"
            for name, column in options.columns.items()
            if name not in kept and columns.get(name) == column.type.sql
        }
        held = form_of(session, self._stage).single_scratch(
            f"placeholders_{table.relation.schema[-3:]}", {n: columns[n] for n in kept}
        )
        rows = " UNION ALL ".join(
            f"SELECT {listed(kept)} FROM {relation} AS _t WHERE {self.condition(columns, real=False)}"
            for relation in (table.relation, table.images)
        )
        session.run(
            f"""
            INSERT INTO {held} SELECT DISTINCT ON ({listed(table.key)}) * FROM ({rows}) AS _t
            WHERE {self._is_referenced()} ORDER BY {listed(table.key)}, {period_column(topic)}
            """
        )
        self._date_placeholders(held, columns)
        values = ", ".join([listed(kept), *defaults.values(), "true"])
        names = listed([*kept, *defaults, "_embryo"])
        return f"INSERT INTO {table.relation} ({names}) SELECT {values} FROM {held} ON CONFLICT DO NOTHING"

    def _date_placeholders(self, held: Relation, columns: Columns) -> None:
        """Each dates from the first row that references it, so an undo keeps it for as long as that row."""
        session, topic, key = self._session, self._stage.topic, self._table.key
        types, loads, period = (
            {name: columns[name] for name in key},
            load_columns(topic),
            period_column(topic),
        )
        keys = session.rows(f"SELECT {texts_of(key)} FROM {held} AS _t")
        firsts = []
        for relation, pairs in self._referring() if keys else ():
            if period in stored_columns(session, relation):
                own = {pairs[name]: type_ for name, type_ in types.items()}
                firsts += session.rows(
                    f"SELECT DISTINCT ON ({listed(own)}) {period}, ARRAY[{texts_of(own)}], {listed(loads)} "
                    f"FROM {relation} AS _t WHERE {is_among(own, keys, '_t')} ORDER BY {listed(own)}, 1"
                )
        for _, referenced, *values in sorted(firsts, key=lambda first: first[0], reverse=True):
            session.run(
                f"UPDATE {held} AS _t SET ({listed(loads)}) = ({', '.join(map(literal, values))}) "
                f"WHERE {is_among(types, [referenced], '_t')}"
            )

    def _book(self, layer: Workflow) -> None:
        """Each row counts as deleted in the period that added it, so that a load or replay can go on from any."""
        session, table, period = self._session, main_table(layer), period_column(layer.topic)
        if not (columns := stored_columns(session, table.relation)):
            return
        sought, added = f"AS _t WHERE {self.condition(columns)} GROUP BY 1", Counter[date]()
        ends = [(table.relation, period, 1)]
        ends += [(table.images, period, 1), (table.images, "_changed_on", -1)] * bool(table.key)
        for relation, column, sign in ends:
            for start, rows in session.rows(f"SELECT {column}, count(*) FROM {relation} {sought}"):
                added[layer.topic.calendar.period(start)] += sign * rows
        for since in (since for since, rows in added.items() if rows):
            count_as_deleted(session, layer, since, added[since])


def _is_text(type_: str) -> bool:
    return type_.startswith(("text", "character", "json", "uuid"))


def tables_holding(session: Session, project: Project, values: Values) -> list[str]:
    """The tables in the topics' schemas in which a value stands."""
    schemas = [
        f"{topic}_{layer}" for topic in project.graphs for layer in ("stage", "raw", "refined", "state")
    ]
    tables = session.rows(
        """
        SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname = ANY(:schemas) AND (relkind = 'r' OR (relkind = 'm' AND relispopulated))
          AND has_table_privilege(pg_class.oid, 'SELECT')
        ORDER BY 1, 2
        """,
        schemas=schemas,
    )
    found = []
    for relation in (Relation(*name) for name in tables if values):
        texts = [name for name, type_ in stored_columns(session, relation).items() if _is_text(type_)]
        texts = [name for name in texts if name[0] != "_"]
        query = f"SELECT FROM {relation} AS _t WHERE ARRAY[{texts_of(texts)}] && :values::text[] LIMIT 1"
        if texts and session.rows(query, values=values.texts):
            found.append(relation.label)
    return found
