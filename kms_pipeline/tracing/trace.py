"""Follows one key through the archive, period by period, by the rules by which stage and raw load it.

The warehouse's own SQL decides each condition. The result is then compared with the row that raw holds.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby
from typing import Any, Literal
from zoneinfo import ZoneInfo

import pyarrow as pa

from kms_pipeline.parse.keys import Key, KeyFilter, KeySet
from kms_pipeline.sources.archived import ArchivedFile, FoundRow, Search, archived_files, reading_of, search
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relations, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import IS_REAL, period_column
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import enclosed
from kms_pipeline.state.erasures import name_of, read_erased, read_secret
from kms_pipeline.state.log import read_log
from kms_pipeline.state.quotations import raw_rejects
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.erased import erased_rows, is_among

Row = dict[str, Any]
Outcome = Literal[
    "baseline",
    "inserted",
    "updated",
    "unchanged",
    "deleted",
    "duplicate",
    "filtered",
    "rejected",
    "erased",
    "not loaded",
]


@dataclass
class Event:
    day: date
    file: str | None
    line: int | None
    outcome: Outcome
    reason: str | None = None
    changes: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """By column, the value before and after."""
    path: str | None = None

    def to_json(self) -> dict[str, Any]:
        changes = {name: {"old": old, "new": new} for name, (old, new) in self.changes.items()}
        place = {"data_date": str(self.day), "file": self.file, "line": self.line}
        return place | {"outcome": self.outcome, "reason": self.reason, "changes": changes, "path": self.path}


@dataclass
class Trace:
    events: list[Event] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class _Candidate:
    """A delivered row on its way to raw."""

    event: Event
    values: Row
    absent: frozenset[str]
    passes: bool
    deletes: bool
    rank: int
    """The row that `duplicates` prefers has the lowest."""


def trace(session: Session, project: Project, stage: Workflow, key: Key) -> Trace:
    with session.transaction(keep=False):
        session.run("SET LOCAL TimeZone = :zone", zone=stage.topic.timezone)
        return _Tracer(session, project, stage, key).run()


class _Tracer:
    def __init__(self, session: Session, project: Project, stage: Workflow, key: Key) -> None:
        self._session, self._project, self._stage, self._key = session, project, stage, key
        self._table, self._archive, self._names = stage.table, Archive(project), Relations.of(stage)
        self._raw = project.graph(stage.topic.name).layer("raw", stage)
        self._keys = KeySet(read_secret(session), {}).including([key])
        self._sought = KeyFilter(stage.table, ZoneInfo(stage.topic.timezone), [(stage.table.key, self._keys)])
        self._erased = erased_rows(session, stage)
        self._stored = [name for name, column in self._table.columns.items() if column.store]
        self._trace = Trace()
        self._versions: dict[Any, Row | None] = {}
        """The row as of each value of the column that dates it, or under None. A deletion is None."""
        self._sequences: dict[Any, Any] = {}

    def run(self) -> Trace:
        session, result = self._session, self._trace
        if self._keys.hashes.keys() & read_erased(session, name_of(self._stage)).keys():
            return Trace(notes=["This key has been erased. etl.erasures says when, and by whom."])
        files = {
            f.part.path: f for f in archived_files(session, self._project, self._stage) if not f.is_sidecar
        }
        entries = read_log(session, [self._raw], date.min).entries
        loaded = {
            day: e.version
            for (_, day), e in sorted(entries.items(), key=lambda one: one[0][1])
            if e.loaded and e.version and e.version.parts
        }
        gone = [
            day for day, version in loaded.items() if any(part.path not in files for part in version.parts)
        ]
        if gone:
            result.notes.append(
                f"The archive lacks deliveries up to {gone[-1]}, so the trace starts after that."
            )
        days = [day for day in loaded if not gone or day > gone[-1]]
        self._start_from(days[0] if days else None)
        for day in days:
            self._follow(day, loaded[day], [files[part.path] for part in loaded[day].parts])
        used = {part.path for day in days for part in loaded[day].parts}
        for file in (file for path, file in files.items() if path not in used):
            for row in self._search(file, set()).rows:
                reason = "an earlier period than the trace" if file.day in gone else None
                reason = "another version of this delivery has loaded" if file.day in days else reason
                result.events.append(self._event(file.day, file, row.line, "not loaded", reason))
        result.events.sort(key=lambda event: (event.day, event.outcome != "not loaded"))
        if _changes(self._current, stored := self._stored_row(None) or {}) or bool(stored) != bool(
            self._current
        ):
            result.notes.append(
                f"{self._names.raw.label} holds another row than these deliveries give. "
                "It was changed by hand, or loaded under another spec."
            )
        return result

    @property
    def _current(self) -> Row | None:
        return self._versions[max(self._versions, key=_first_if_none)] if self._versions else None

    def _stored_row(self, before: date | None) -> Row | None:
        """Raw's row as it is now, or as it was when a period began."""
        if not (columns := stored_columns(self._session, self._names.raw)):
            return None
        among = is_among({name: columns.get(name, "text") for name in self._table.key}, [self._key], "_t")
        select = ", ".join(quote(n) if n in columns else f"NULL AS {quote(n)}" for n in self._stored)
        where = f"AS _t WHERE {among}" + f" AND {IS_REAL}" * ("_embryo" in columns)
        query, parameters = f"SELECT {select} FROM {self._names.raw} {where}", {}
        if before:
            earlier, parameters = (
                f"{period_column(self._raw.topic)} < :period",
                self._raw.topic.calendar.parameters(before),
            )
            images = f"SELECT {select} FROM {self._names.images('raw')} {where} AND _changed_on >= :period"
            query = f"{query} AND {earlier} UNION ALL {images} AND {earlier}"
        return next(iter(self._session.records(query, **parameters)), None)

    def _start_from(self, first: date | None) -> None:
        """A row from before the archive's first delivery was adopted, or its delivery has been pruned."""
        if row := self._stored_row(first):
            calendar = self._raw.topic.calendar
            self._versions[row.get(self._table.dated_by or "")] = row
            day, reason = calendar.previous(first or self._raw.start), "the row is older than the archive"
            self._trace.events.append(Event(day, None, None, "baseline", reason, _changes(None, row)))

    def _search(self, file: ArchivedFile, covered: set[tuple[str | None, ...]]) -> Search:
        def note(rows: pa.Table) -> None:
            groups = rows.select(self._table.within).group_by(list(self._table.within)).aggregate([])
            covered.update(tuple(row.values()) for row in groups.to_pylist())

        try:
            with reading_of(self._archive, file) as reading:
                return search(reading, self._sought, note if self._table.within else None)
        except KmsError as error:
            self._trace.notes.append(f"{self._archive.locate(file.part)} could not be searched: {error}")
            return Search(spares_deletes=True)

    def _event(
        self, day: date, file: ArchivedFile, line: int | None, outcome: Outcome, reason: str | None
    ) -> Event:
        return Event(day, file.part.name, line, outcome, reason, path=self._archive.locate(file.part))

    def _follow(self, day: date, version: InputVersion, files: list[ArchivedFile]) -> None:
        covered: set[tuple[str | None, ...]] = set()
        searches = [(file, self._search(file, covered)) for file in files]
        rows = [(file, found, row) for file, found in searches for row in found.rows]
        candidates = list(self._candidates(day, rows)) if rows else []
        is_present = self._load(day, candidates) or any(row.reject for _, _, row in rows)
        is_full = version.full or self._table.delivery == "full"
        if not is_full or is_present or not (current := self._current):
            return
        if not any(found.spares_deletes for _, found in searches) and (
            version.full or self._is_covered(current, covered)
        ):
            reason = "the full delivery does not have the key"
            self._trace.events.append(self._event(day, files[0], None, "deleted", reason))
            self._versions = {None: None}

    def _is_covered(self, row: Row, covered: set[tuple[str | None, ...]]) -> bool:
        within = self._table.within
        sent = self._typed([dict(zip(within, values, strict=True)) for values in covered], date.min, "")
        return not within or any(all(one[name] == row[name] for name in within) for one in sent)

    def _typed(self, rows: list[dict[str, str | None]], day: date, more: str) -> list[Row]:
        columns = self._table.columns
        typed = ", ".join(f"(_r ->> '{name}')::{c.type.sql} AS {quote(name)}" for name, c in columns.items())
        return (
            self._session.records(
                f"""
            SELECT {listed(columns)}{more} FROM (
                SELECT {typed}, _place FROM jsonb_array_elements(:rows::jsonb) WITH ORDINALITY AS _rows (_r, _place)
            ) AS {quote(self._stage.subtopic)} ORDER BY _place
            """,
                **(self._raw.topic.calendar.parameters(day) if more else {}),
                rows=json.dumps(rows),
            )
            if rows
            else []
        )

    def _candidates(
        self, day: date, rows: list[tuple[ArchivedFile, Search, FoundRow]]
    ) -> Iterator[_Candidate]:
        """Adds an event for each row, and yields those that stage takes."""
        table = self._table
        direction = "ASC" if table.duplicates.keep == "first" else "DESC"
        order = ", ".join(
            f"{quote(name)} {direction} NULLS LAST" for name in (*table.duplicates.order_by, "_place")
        )
        deletes = f"{enclosed(table.delete_when or 'false')} IS TRUE"
        more = f", {enclosed(table.filter or 'true')} AS _passes, {deletes} AS _deletes"
        typed = self._typed(
            [row.literals for _, _, row in rows],
            day,
            f"{more}, row_number() OVER (ORDER BY {order}) AS _rank",
        )
        for (file, found, row), values in zip(rows, typed, strict=True):
            passes, is_deletion, rank = (values.pop(name) for name in ("_passes", "_deletes", "_rank"))
            self._trace.events.append(event := self._event(day, file, row.line, "rejected", None))
            if self._erased and any(
                self._erased.key_of(row.literals, names) in keys for names, keys in self._erased.rules
            ):
                event.outcome, event.reason = "erased", "it references an erased key"
            elif row.reject and not (row.reject.values and is_deletion):
                event.reason = ": ".join(filter(None, (row.reject.column, row.reject.reason)))
            else:
                # A deletion passes a filter that cannot be decided for the values that it lacks.
                yield _Candidate(
                    event, values, found.absent, passes or (is_deletion and passes is None), is_deletion, rank
                )

    def _load(self, day: date, candidates: list[_Candidate]) -> bool:
        """Settles each candidate's event. Returns whether the key counts as present in a full delivery."""
        table = self._table
        rejected = (
            raw_rejects(self._session, self._raw, (one.event.line or 0 for one in candidates))
            if candidates
            else {}
        )
        kept: list[_Candidate] = []
        for one in sorted(candidates, key=lambda one: one.rank):
            if first := next((other for other in kept if other.values == one.values), None):
                one.event.outcome, one.event.reason = (
                    "duplicate",
                    f"it is the same as line {first.event.line}",
                )
            else:
                kept.append(one)
        for one in kept:
            if not one.passes:
                one.event.outcome, one.event.reason = "filtered", "it does not meet 'filter'"
        kept = [one for one in kept if one.passes]

        def dated(one: _Candidate) -> tuple[bool, Any]:
            return (time := one.values.get(table.dated_by or "")) is None, time

        for (_, time), same in groupby(sorted(kept, key=dated), dated):
            self._choose(
                time,
                list(same),
                {one: rejected.get((day, one.event.file or "", one.event.line or 0)) for one in kept},
            )
        return bool(kept)

    def _choose(self, time: Any, same: list[_Candidate], rejected: dict[_Candidate, str | None]) -> None:
        """Of the rows with one key and one time, in the order of their rank, one is written."""
        name, chosen = self._table.sequence or "", None
        numbers = (self._sequences.get(time), *(one.values.get(name) for one in same))
        highest = max((number for number in numbers if number is not None), default=None)
        for one in same:
            event, number = one.event, one.values.get(name)
            if rejected[one]:
                event.reason = rejected[one]
                chosen = chosen or (one if number is not None or not name else None)
            elif number is not None and number < highest:
                event.outcome, event.reason = "duplicate", f"'{name}' has been higher: {highest}"
            elif chosen:
                event.outcome, event.reason = "duplicate", f"line {chosen.event.line} was chosen for the key"
            else:
                chosen, self._sequences[time] = one, highest
                self._write(time, one)

    def _write(self, time: Any, one: _Candidate) -> None:
        event, times = one.event, sorted(self._versions, key=_first_if_none)
        earlier = [other for other in times if time is None or other is None or other <= time]
        old = self._versions[earlier[-1]] if earlier else None
        if one.deletes:
            event.outcome, event.reason = (
                "deleted",
                "it meets 'delete_when'" + ", but no row had the key" * (not old),
            )
            self._versions = {None: None} if time is None else self._versions | {time: None}
            return
        keeps = one.absent if old and self._table.delivery == "delta" else ()
        new = {name: old[name] if old and name in keeps else one.values[name] for name in self._stored}
        event.changes = _changes(old, new)
        event.outcome = "inserted" if not old else "updated" if event.changes else "unchanged"
        if time is not None and len(earlier) < len(times):
            event.reason = "it is dated before the current version"
        self._versions[time] = new


def _first_if_none(time: Any) -> tuple[bool, Any]:
    return time is not None, time


def _changes(old: Row | None, new: Row) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (old[name] if old else None, value) for name, value in new.items()}
    # Two NaN are the same value in the warehouse.
    return {name: (a, b) for name, (a, b) in pairs.items() if a != b and repr(a) != repr(b)}
