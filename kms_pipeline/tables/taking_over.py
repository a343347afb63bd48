"""Writes existing rows and their history into raw: those of a user's table, or a baseline that changes shape.

They go through stage and raw's own writer, so that they get surrogate keys, references and versions like any row.
"""

from dataclasses import dataclass
from datetime import date

from kms_pipeline.spec.errors import KmsError, suggestion
from kms_pipeline.spec.links import DELIVERED_ON
from kms_pipeline.spec.relations import Relation, Relations, joined, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import IS_REAL, period_column, period_type
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.shapes import forgetting_staged
from kms_pipeline.tables.numbers import give_numbers, number_join
from kms_pipeline.tables.raw import RawWriter
from kms_pipeline.tables.references import pointers_of
from kms_pipeline.tables.row_filter import RowFilter
from kms_pipeline.tables.stage import lock_stage
from kms_pipeline.tables.stage_input import Staged
from kms_pipeline.tables.target import Target, as_delivered
from kms_pipeline.tables.versions import Versions

_NEVER = "'2999-01-01'"  # Many tables end their current versions on 9999-12-31 or the like.


@dataclass(frozen=True)
class Existing:
    rows: Relation
    history: Relation | None = None
    is_own: bool = False
    """It is a copy of raw. Its rows keep their periods, and it may lack columns that are new."""


class TakeOver:
    def __init__(self, session: Session, raw: Workflow, first: date, run_id: str, existing: Existing) -> None:
        """`first` is the first period that loads afterwards."""
        self._session, self._raw, self._first, self._run_id, self._existing = (
            session,
            raw,
            first,
            run_id,
            existing,
        )
        self._table, self._names, self._key = raw.table, Relations.of(raw), listed(raw.key)
        self._last = self._target(raw.topic.calendar.previous(first))

    def write(self) -> int:
        """Returns the number of embryos that the rows have given to other tables."""
        existing, table, calendar = self._existing, self._table, self._raw.topic.calendar
        rows = self._typed(existing.rows)
        self._check_key(rows, existing.rows, self._raw.key)
        history = self._typed(existing.history, is_history=True) if existing.history else None
        if existing.history and history:
            self._check_history(rows, history, existing.history)
        rows, history = (
            self._beside_raw("adopted", rows),
            history and self._beside_raw("adopted_hist", history),
        )
        for source, typed in ((existing.rows, rows), (existing.history, history)):
            if source and typed and not existing.is_own:
                self._keep_numbers(source, typed)
        if table.dated_by:
            return self._write_versions(rows, history)
        if existing.is_own:
            periods = self._session.rows(f"SELECT DISTINCT _period FROM {rows} AS _s ORDER BY 1")
            own = f"(SELECT * FROM {rows} AS _s WHERE _period = :period)"
            embryos = sum(self._load(self._target(calendar.period(period)), own) for (period,) in periods)
        else:
            embryos = self._load(self._last, rows)
        if history:
            self._replace_history(history)
        return embryos

    def _beside_raw(self, name: str, rows: str) -> str:
        """Citus cannot look for the keys of a table on the coordinator in the shards."""
        form = self._last.form
        return (
            self._last.gather(
                name, form.describe(f"SELECT * FROM {rows} AS _s"), f"SELECT * FROM {rows} AS _s"
            )
            if form.is_portable
            else rows
        )

    def _target(self, day: date) -> Target:
        return Target(self._session, self._raw, day, self._run_id)

    def _load(self, raw: Target, rows: str) -> int:
        stage, columns = self._names.stage, listed(self._table.columns)
        lock_stage(self._session, self._raw)
        raw.run(
            f"""
            {forgetting_staged(self._raw)}; DELETE FROM {stage};
            INSERT INTO {stage} ({columns}, _part, _line) SELECT {columns}, 1, row_number() OVER () FROM {rows} AS _s;
            {raw.form.analyzing(stage)}
            """
        )
        return RawWriter(raw, RowFilter(raw, Staged(files=[""], absent=[[]])), None).write().embryos

    def _typed(self, source: Relation, *, is_history: bool = False) -> str:
        """The source's rows with the declared columns and types. No value may change on the way."""
        stored, table, values = stored_columns(self._session, source), self._table, {}
        by_spelling = {name.lower(): name for name in stored}
        for name, column in table.columns.items():
            spellings = (name, column.was, *column.from_)
            found = next(
                (by_spelling[one.lower()] for one in spellings if one and one.lower() in by_spelling), None
            )
            found = "valid_from" if is_history and name == table.dated_by and not found else found
            if found:
                values[name] = self._converted(source, found, stored, column.type.sql)
            elif self._existing.is_own or column.optional or column.start or column.value or not column.store:
                values[name] = f"{literal(self._last.day if column.value else None)}::{column.type.sql}"
            else:
                raise KmsError(
                    f"{source.label} has no column '{name}'.{suggestion(name, stored)} Name it under 'from'."
                )
            if column.fallback is not None:
                values[name] = f"coalesce({values[name]}, {literal(column.fallback)})"
        if is_history:
            dating = (
                table.columns[table.dated_by].type.sql if table.dated_by else period_type(self._raw.topic)
            )
            if not {"valid_from", "valid_to"} <= stored.keys():
                raise KmsError(
                    f"{source.label} needs the columns valid_from and valid_to. A view can rename them."
                )
            values["valid_from"] = self._converted(source, "valid_from", stored, dating)
            values["valid_to"] = f"CASE WHEN valid_to::date < {_NEVER} THEN valid_to::{dating} END"
        if self._existing.is_own and not is_history:
            values["_period"] = period_column(self._raw.topic)
        numbers = (name for name in (table.surrogate_key, table.version_key) if name and name in stored)
        values |= {name: f"{quote(name)}::bigint" for name in numbers}
        real = f" WHERE {IS_REAL}" * ("_embryo" in stored)
        select = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
        return f"(SELECT {select} FROM {source}{real})"

    def _converted(self, source: Relation, name: str, stored: dict[str, str], type_: str) -> str:
        value, old = f"{quote(name)}::{type_}", stored.get(name, type_)
        is_text = old.startswith(("text", "character"))
        if is_text and type_.startswith("numeric"):
            changes = f"{value} <> {quote(name)}::numeric"
        elif (
            old == type_
            or old == "json"
            or type_ == "text"
            or (is_text and not type_.startswith("character"))
        ):
            return value
        else:
            changes = f"{value}::{old} <> {quote(name)}"
        for (example,) in self._session.rows(
            f"SELECT {quote(name)}::text FROM {source} WHERE {changes} LIMIT 1"
        ):
            raise KmsError(
                f"{source.label}: the value {example[:80]} of '{name}' does not fit {type_}. Declare a wider type."
            )
        return value

    def _check_key(self, rows: str, source: Relation, key: tuple[str, ...]) -> None:
        empty = " OR ".join(f"{quote(name)} IS NULL" for name in key)
        query = f"SELECT concat_ws(', ', {listed(key)}), {empty} FROM {rows} AS _s GROUP BY {listed(key)}"
        for value, is_empty in (
            self._session.rows(f"{query} HAVING count(*) > 1 OR {empty} LIMIT 1") if key else ()
        ):
            problem = "a row without a key" if is_empty else f"the key {value} twice"
            raise KmsError(f"{source.label} has {problem}. It needs one row for each {', '.join(key)}.")

    def _check_history(self, rows: str, history: str, source: Relation) -> None:
        self._check_key(history, source, (*self._raw.key, "valid_from"))
        table, same_key = self._table, joined(self._raw.key, "_r", "_h")
        tracked = [name for name, one in table.columns.items() if one.track and one.store and not one.value]
        following = f"lead(valid_from) OVER (PARTITION BY {self._key} ORDER BY valid_from)"
        is_too_late = "false" if table.dated_by else "greatest(valid_from, valid_to) >= :period"
        problems = {
            "overlaps the next one": "valid_to <= valid_from OR _next < coalesce(valid_to, 'infinity')",
            "is current, and the table has no such row": f"""
                valid_to IS NULL AND NOT EXISTS (
                    SELECT FROM {rows} AS _r WHERE {same_key}
                    AND ({listed(tracked, "_r")}) IS NOT DISTINCT FROM ({listed(tracked, "_h")}))
            """,
            f"reaches into {self._first}, the table's start": is_too_late,
        }
        for problem, condition in () if self._existing.is_own else problems.items():
            if example := self._target(self._first).value(
                f"""
                SELECT concat_ws(', ', {self._key}) || ' from ' || valid_from
                FROM (SELECT *, {following} AS _next FROM {history} AS _h) AS _h WHERE {condition} LIMIT 1
                """
            ):
                raise KmsError(
                    f"{source.label}: the version of {example} {problem}. 'valid_to' is exclusive."
                )

    def _keep_numbers(self, source: Relation, rows: str) -> None:
        """Other tables may hold the surrogate keys and version keys that the source has given."""
        names, table, stored = self._names, self._table, stored_columns(self._session, source)
        for column, numbers, key in (
            (table.surrogate_key, names.surrogates, self._raw.key),
            (table.version_key, names.version_keys, (*self._raw.key, "valid_from")),
        ):
            if (
                not column
                or column not in stored
                or (key[-1] == "valid_from" and source != self._existing.history)
            ):
                continue
            self._session.run(
                f"""
                INSERT INTO {numbers} ({listed(key)}, _sk) SELECT DISTINCT {listed(key)}, {quote(column)}
                FROM {rows} AS _s WHERE {quote(column)} IS NOT NULL ON CONFLICT DO NOTHING;
                SELECT setval(pg_get_serial_sequence(:name, '_sk'), greatest(max(_sk), 1)) FROM {numbers}
                """,
                name=str(numbers),
            )
            if self._session.rows(
                f"""
                SELECT _sk FROM {rows} AS _s JOIN {numbers} AS _m ON {joined(key, "_m", "_s")}
                WHERE _sk <> {quote(column)}
                UNION ALL SELECT _sk FROM {numbers} GROUP BY _sk HAVING count(*) > 1 LIMIT 1
                """
            ):
                raise KmsError(
                    f"the numbers in {source.label}.{column} are not unique, or differ from those that keys have "
                    "already. Adopt a table before the tables that reference it."
                )

    def _write_versions(self, rows: str, history: str | None) -> int:
        """Each version is delivered with its time, and one that ends with no successor is a deletion."""
        table, time = self._table, quote(self._table.dated_by or "")
        if not history:
            return self._load(self._last, rows)
        dated = ", ".join("valid_from" if name == table.dated_by else quote(name) for name in table.columns)
        current = (
            f"SELECT FROM {history} AS _h WHERE valid_to IS NULL AND {joined(self._raw.key, '_h', '_s')}"
        )
        embryos = self._load(
            self._last,
            f"""(
                SELECT {listed(table.columns)} FROM {rows} AS _s WHERE NOT EXISTS ({current})
                UNION ALL SELECT {dated} FROM {history} AS _h
            )""",
        )
        versions = Versions(self._target(self._last.day))
        versions.delete_dated(
            f"""(
                SELECT {self._key}, valid_to AS {time} FROM {history} AS _s WHERE NOT EXISTS (
                    SELECT FROM {self._names.history} AS _h
                    WHERE {joined(self._raw.key, "_h", "_s")} AND _h.valid_from = _s.valid_to)
            )"""
        )
        versions.settle()
        return embryos

    def _replace_history(self, history: str) -> None:
        """The given versions take the place of those that raw has just opened for their keys."""
        raw, names, table, key = self._last, self._names, self._table, self._raw.key
        values = as_delivered(
            [*(name for name, one in table.columns.items() if one.store), "valid_from", "valid_to"]
        )
        joins: list[str] = []
        for column, numbers, own in (
            (table.surrogate_key, names.surrogates, key),
            (table.version_key, names.version_keys, (*key, "valid_from")),
        ):
            if column:
                give_numbers(raw, numbers, own, f"(SELECT DISTINCT {listed(own)} FROM {history} AS _s)")
                values[column] = f"_m{len(joins)}._sk"
                joins.append(number_join(numbers, own, f"_m{len(joins)}"))
        for pointer in (pointer for pointer in pointers_of(raw) if pointer.options.as_):
            values[pointer.options.as_ or ""], more = pointer.lookup(
                f"_r{len(joins)}", pointer.row("_s"), history
            )
            joins.append(more)
        if DELIVERED_ON in raw.columns:
            history = f"(SELECT *, valid_from AS {DELIVERED_ON} FROM {history} AS _s)"
        current = f"(SELECT * FROM {history} AS _s WHERE valid_to IS NULL)"
        raw.run(
            f"""
            DELETE FROM {names.history} AS _t WHERE {raw.among(current)};
            INSERT INTO {names.history} ({listed(values)})
            SELECT {", ".join(values.values())} FROM {history} AS _s {" ".join(joins)}
            """
        )
