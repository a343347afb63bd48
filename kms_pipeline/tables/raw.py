"""Raw: the rows that passed the row filter become the table's current rows."""

from dataclasses import dataclass

from kms_pipeline.spec.links import DELIVERED_ON
from kms_pipeline.spec.relations import Relations, joined, listed, quote
from kms_pipeline.sql.layouts import row_columns, sequence_table
from kms_pipeline.sql.values import bound, literal
from kms_pipeline.tables import references
from kms_pipeline.tables.history import write_history
from kms_pipeline.tables.numbers import give_numbers, number_join
from kms_pipeline.tables.repointing import repoint
from kms_pipeline.tables.row_filter import RowFilter
from kms_pipeline.tables.shortcuts import MAX_POSITIONS, is_among, pays
from kms_pipeline.tables.snapshots import Difference
from kms_pipeline.tables.target import Target, as_delivered
from kms_pipeline.tables.unchanged import is_worth_a_join, without_unchanged
from kms_pipeline.tables.user_objects import triggers_of
from kms_pipeline.tables.versions import Versions


@dataclass
class SideEffects:
    embryos: int = 0
    """The placeholders that the rows gave to the tables that they reference."""
    repointed: int = 0
    spared: int = 0
    """The absent keys that were not deleted, because a rejected row's key cannot be read."""


@dataclass(frozen=True)
class Foreseen:
    """What raw is about to upsert."""

    rows: str
    """As raw would store them, in a query that another session can run."""
    left_out: int
    """The number of further rows, which are known to be unchanged."""
    is_ordered: bool


class RawWriter:
    """Writes one delivery. The target's `counts` say what became of the rows."""

    def __init__(self, raw: Target, row_filter: RowFilter, complete_within: tuple[str, ...] | None) -> None:
        """`complete_within` is None for a delta. If it is empty, the delivery has all rows of the table."""
        self._raw, self._filter, self._within = raw, row_filter, complete_within
        self._table, self._names = raw.workflow.table, Relations.of(raw.workflow)
        self._pointers, self._effects = references.pointers_of(raw), SideEffects()

    def write(self, difference: Difference | None = None) -> SideEffects:
        """With a `difference`, only its rows and keys are looked at."""
        raw, table = self._raw, self._table
        if raw.pending and (self._within is not None or self._lacking()):
            raw.pending.finish()  # This delivery's effect depends on all stored rows.
        absent = self._absent(difference)
        if table.dated_by:
            self._write_versions(absent)
        else:
            self._write_rows(absent, difference)
        if raw.workflow.topic.is_referenced(self._names.name):
            references.make_singleton(raw)
        raw.refresh_statistics()
        if table.history and not table.dated_by:
            write_history(raw)
        if table.sequence:
            self._remember_sequence(quote(table.sequence))
        return self._effects

    def foreseen(self, difference: Difference | None) -> Foreseen | None:
        """None unless the rows are many, and are stored as they were delivered."""
        raw, row_filter, stage = self._raw, self._filter, self._names.stage
        if (self._within is not None and not difference) or self._table.dated_by or raw.form.is_portable:
            return None
        if not pays(row_filter.staged.rows) or row_filter.counts.total() > MAX_POSITIONS:
            return None
        values, _ = self._values("_t")
        is_plain = values == as_delivered(values) and {*values, *raw.load_values} == {*raw.columns}
        if not is_plain or triggers_of(raw.session, raw.relation):
            return None
        values |= raw.load_values | {"_loaded_at": literal(raw.session.now())}
        select = ", ".join(f"{values[name]}::{type_} AS {quote(name)}" for name, type_ in raw.columns.items())
        is_given = difference.is_changed if difference else f"NOT {is_among(row_filter.positions())}"
        rows = bound(f"(SELECT {select} FROM {stage} AS _s WHERE {is_given})", raw.parameters)
        return Foreseen(rows, difference.unchanged if difference else 0, row_filter.staged.is_ordered)

    def _write_rows(self, absent: str | None, difference: Difference | None) -> None:
        raw, rows = self._raw, difference.rows if difference else self._filter.rows
        if absent:
            raw.delete(absent)
        elif self._within is None and self._filter.counts["tombstone"]:
            raw.delete_keys(self._filter.taken("tombstone"), raw.is_real("_t"))
        # First, so that a row that comes again as it was counts as unchanged.
        self._effects.repointed = repoint(raw, [one for one in self._pointers if one.options.repoints])
        self._add_keys(rows)
        values, joins = self._values("_t", raw.is_real("_t"))
        if difference:
            raw.counts.unchanged += difference.unchanged
        elif self._within is not None and is_worth_a_join(raw, self._filter.staged.rows):
            rows = without_unchanged(raw, rows, values, joins)
        if raw.key:
            raw.upsert(rows, values, joins, ordered=self._filter.staged.is_ordered)
        else:
            raw.append(rows, values, joins)

    def _write_versions(self, absent: str | None) -> None:
        raw, versions = self._raw, Versions(self._raw)
        repointing = [one for one in self._pointers if one.options.repoints]
        self._effects.repointed = repoint(
            versions.history, [p for p in repointing if not p.link.is_to_itself]
        )
        self._add_keys(f"(SELECT DISTINCT {listed(raw.key)} FROM {self._filter.rows} AS _s)")
        values, joins = self._values("_p")
        joins = versions.predecessor_join * bool(self._lacking()) + joins
        versions.add(self._filter.rows, values, joins, full=self._within is not None)
        if self._filter.counts["tombstone"]:
            tombstones, time = self._filter.taken("tombstone"), quote(self._table.dated_by or "")
            versions.delete_dated(tombstones)
            versions.delete_undated(f"(SELECT * FROM {tombstones} AS _s WHERE {time} IS NULL)")
        if absent:
            versions.delete_undated(f"(SELECT * FROM {raw.relation} AS _t WHERE {absent})")
        self._effects.repointed += repoint(versions.history, [p for p in repointing if p.link.is_to_itself])
        versions.settle()

    def _absent(self, difference: Difference | None) -> str | None:
        """The condition that a full delivery lacks a row `_t`. A rejected or outdated row's key counts as present."""
        raw, row_filter, key = self._raw, self._filter, listed(self._raw.key)
        if self._within is None:
            return None
        rows, suspects = row_filter.rows, []
        if difference and difference.gone:
            rows, suspects = difference.rows, [raw.among(difference.gone)]
        present = [
            f"SELECT {key} FROM {rows} AS _s",
            f"SELECT {key} FROM {self._names.noted_keys} WHERE _repeated IS NULL",
        ]
        if row_filter.counts["reject"]:
            present.append(f"SELECT {key} FROM {row_filter.taken('reject')} AS _s")
        if row_filter.counts["duplicate"] and self._table.sequence and self._table.delivery == "full":
            present.append(f"SELECT {key} FROM {row_filter.taken('duplicate')} AS _s")
        conditions = [raw.is_real("_t"), *suspects, *(f"NOT {raw.among(f'({keys})')}" for keys in present)]
        absent = " AND ".join([*conditions, *([self._is_covered(self._within)] if self._within else [])])
        if row_filter.staged.unreadable_keys:
            # A rejected row whose key cannot be read may be any of the absent ones.
            self._effects.spared = raw.value(f"SELECT count(*) FROM {raw.relation} AS _t WHERE {absent}")
            return None
        return absent

    def _is_covered(self, within: tuple[str, ...]) -> str:
        """The condition that the delivery holds the values of these columns that a row `_t` has."""
        raw = self._raw
        sent = raw.gather(
            "within",
            {name: raw.columns[name] for name in within},
            f"SELECT DISTINCT {listed(within)} FROM {self._names.stage}",
        )
        # Arrays make null equal to null, but no index serves them.
        has_nulls = raw.rows(f"SELECT FROM {sent} AS _w WHERE num_nulls({listed(within)}) > 0 LIMIT 1")
        tests = (
            f"ARRAY[_w.{quote(name)}] = ARRAY[_t.{quote(name)}]"
            if has_nulls and name not in raw.key
            else joined([name], "_w", "_t")
            for name in within
        )
        return f"EXISTS (SELECT FROM {sent} AS _w WHERE {' AND '.join(tests)})"

    def _add_keys(self, keys: str) -> None:
        """Numbers the delivered keys, and makes the embryos that the rows need."""
        raw = self._raw
        if self._table.surrogate_key:
            if raw.workflow.topic.is_referenced(self._names.name):
                references.number_singleton(raw)
            give_numbers(raw, self._names.surrogates, raw.key, keys)
        for pointer in self._pointers:
            if pointer.options.unknown == "embryo":
                self._effects.embryos += references.make_embryos(pointer, self._filter.rows)

    def _lacking(self) -> dict[str, str]:
        """For each optional column that files of a delta lack, the condition that a row `_s` is from one."""
        table, lacking = self._table, {}
        for name, column in table.columns.items():
            parts = [str(part) for part, absent in enumerate(self._filter.staged.absent, 1) if name in absent]
            if (
                parts
                and table.key
                and table.delivery == "delta"
                and name not in table.identity
                and column.store
            ):
                lacking[name] = f"_s._part IN ({', '.join(parts)})"
        return lacking

    def _values(self, stored: str, is_real: str = "true") -> tuple[dict[str, str], str]:
        """The expression of each column, and the joins that they need.

        A column that a delta lacks keeps the value of the row `stored`.
        """
        table, lacking = self._table, self._lacking()

        def keeping(delivered: str, name: str, value: str) -> str:
            if delivered not in lacking:
                return value
            keeps = f"{lacking[delivered]} AND {self._raw.is_stored(stored)} AND {is_real}"
            return f"CASE WHEN {keeps} THEN {stored}.{quote(name)} ELSE {value} END"

        delivered = as_delivered(name for name, column in table.columns.items() if column.store)
        values, joins = {name: keeping(name, name, value) for name, value in delivered.items()}, []
        if DELIVERED_ON in row_columns(self._raw.workflow):
            same = " AND ".join(
                f"_t.{quote(name)} IS NOT DISTINCT FROM {value}" for name, value in values.items()
            )
            values[DELIVERED_ON] = f"coalesce(CASE WHEN {same} THEN _t.{DELIVERED_ON} END, :period)"
        for number, pointer in enumerate(self._pointers):
            if name := pointer.options.as_:
                is_late = pointer.options.repoints
                value, join = pointer.lookup(
                    f"_r{number}", values if is_late else pointer.row("_s"), self._filter.rows
                )
                values[name] = value if is_late else keeping(pointer.link.column, name, value)
                joins.append(join)
        if table.surrogate_key:
            values[table.surrogate_key] = "_m._sk"
            joins.append(number_join(self._names.surrogates, table.key, "_m"))
        return values, " ".join(joins)

    def _remember_sequence(self, sequence: str) -> None:
        highest = self._raw.beside(sequence_table(self._raw.workflow))
        columns, applied = f"{listed(highest.key)}, {sequence}", self._filter.rows_and_tombstones
        rows = f"SELECT {columns} AS _sequence FROM {applied} AS _s WHERE num_nulls({columns}) = 0"
        highest.upsert(f"({rows})", as_delivered([*highest.key, "_sequence"]))


def repoint_only(raw: Target) -> SideEffects:
    """For a period in which the table has no delivery, while the tables that it references may have."""
    pointers = [
        one for one in references.pointers_of(raw) if one.options.repoints and not one.link.is_to_itself
    ]
    versions = Versions(raw) if raw.workflow.table.dated_by else None
    repointed = repoint(versions.history if versions else raw, pointers)
    if repointed and versions:
        versions.settle()
    elif repointed and raw.workflow.table.history:
        write_history(raw)
    return SideEffects(repointed=repointed)
