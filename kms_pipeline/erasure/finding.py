"""Finds all that an erasure concerns. It changes nothing."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from kms_pipeline.erasure.files import may_name, quoted_in_errors, sharing_files
from kms_pipeline.erasure.reach import erased_along
from kms_pipeline.erasure.rows import Sought, TableRows
from kms_pipeline.erasure.values import Values, is_telling, values_of
from kms_pipeline.parse import Reject
from kms_pipeline.parse.keys import Key, KeyFilter, KeySet
from kms_pipeline.sources.archived import ArchivedFile, FoundRow, Search, archived_files, reading_of, search
from kms_pipeline.spec.errors import DeliveryError, KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.types import INTEGER_BITS
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.erasures import TableName, name_of, read_erased, read_secret
from kms_pipeline.state.quotations import stored_rejects
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.erased import erasing_columns, filter_of


@dataclass
class TableFindings:
    stage: Workflow
    files: dict[ArchivedFile, Search] = field(default_factory=dict)
    """All the files that can be read, apart from sidecars."""
    unreadable: dict[ArchivedFile, KmsError] = field(default_factory=dict)
    """Those that cannot, unless they are text in which neither a key nor a value stands."""
    sidecars: list[ArchivedFile] = field(default_factory=list)

    @property
    def naming(self) -> list[ArchivedFile]:
        return [file for file, found in self.files.items() if found.rows]

    @property
    def rows(self) -> Iterator[FoundRow]:
        return (row for found in self.files.values() for row in found.rows)


class Findings:
    def __init__(
        self,
        session: Session,
        project: Project,
        stage: Workflow,
        keys: list[Key],
        progress: Callable[[str, int, int], None],
        in_hub: Callable[[Workflow, Sought], list[dict[str, str | None]]],
    ) -> None:
        self._in_hub = in_hub
        self._session, self._project, self._progress = session, project, progress
        self._archive, self._secret = Archive(project), read_secret(session)
        self.keys: dict[TableName, list[Key]] = {name_of(stage): keys}
        """Those that were asked for, and those of the rows that go with them."""
        self.tables: dict[Workflow, TableFindings] = {}
        stages = erased_along(project, stage)
        self.unfinished = {
            name_of(one): read_erased(session, name_of(one), only_unfinished=True) for one in stages
        }
        """The hashes of the keys whose erasure was killed, and is finished along with this one."""
        # The keys that one table adds can reach further rows, also in a table that was searched before.
        searched: dict[Workflow, object] = {}
        while pending := [one for one in stages if searched.get(one) != self._referenced(one)]:
            searched[pending[0]] = self._referenced(pending[0])
            self._search(pending[0])
        self.values = Values(self._own_values())
        """What is the person's alone."""
        for table in self.tables.values():
            self._widen(table)
        self.values = Values(self._own_values())
        self.copies = [
            file
            for other in dict.fromkeys(other for one in stages for other in sharing_files(project, one))
            for file in archived_files(session, project, other)
            if not file.is_sidecar
        ]
        """The files of other tables that may hold the same records."""

    def key_set(self, table: TableName) -> KeySet:
        return KeySet(self._secret, self.unfinished.get(table, {})).including(self.keys.get(table, ()))

    def filter(self, stage: Workflow, *, by_values: bool = True) -> KeyFilter:
        found = filter_of(stage, {name: self.key_set(name) for _, name in erasing_columns(stage)})
        return replace(found, values=self.values.pattern) if by_values and self.values else found

    def sought_in(self, stage: Workflow) -> Sought:
        return [(names, self.keys.get(name, [])) for names, name in erasing_columns(stage)]

    def rows_of(self, stage: Workflow) -> TableRows:
        return TableRows(self._session, self._project, stage, self.sought_in(stage))

    def quotations(self) -> Values:
        """The person's values and keys, and whatever the errors quote that a file with the person has caused."""
        keys = [", ".join(key) for keys in self.keys.values() for key in keys]
        quoted = {
            text
            for table in self.tables.values()
            for file in (*table.naming, *table.unreadable)
            for text in quoted_in_errors(self._session, file)
        }
        phrases = (f"{word}{key}{end}" for key in keys for word, end in (("key ", ""), ("=(", ")")))
        return Values([*self.values.texts, *filter(is_telling, keys), *phrases, *quoted])

    def rejects(self, stage: Workflow) -> list[str]:
        """The places of the person's rows in `etl.rejects`."""
        sought, table = self.filter(stage), self.tables[stage]
        lines = {
            (file.day, file.part.name, row.line) for file, found in table.files.items() for row in found.rows
        }
        loaded = {
            (file.day, file.part.name, row.line)
            for file in table.naming
            if file.used_by
            for row in table.files[file].rows
        }
        searched, lost = (
            {file.day for file in table.files if file.used_by},
            {file.day for file in table.unreadable},
        )

        def is_theirs(row: dict[str, Any]) -> bool:
            place = row["day"], row["file"], row["line"]
            if row["loaded"] and row["day"] in searched:
                return place in loaded
            # The file that a failed load has read is not known, and a period's file may have been pruned.
            return (
                place in lines
                or (row["day"] in lost and not row["loaded"])
                or sought.is_in(row["record"] or "")
            )

        return [row["place"] for row in stored_rejects(self._session, stage) if is_theirs(row)]

    def _referenced(self, stage: Workflow) -> list[int]:
        """How many keys are sought in each of the table's erasing references."""
        return [len(self.keys.get(name, ())) for _, name in erasing_columns(stage)[bool(stage.table.key) :]]

    def _search(self, stage: Workflow) -> None:
        files = archived_files(self._session, self._project, stage)
        table = self.tables[stage] = TableFindings(
            stage, sidecars=[file for file in files if file.is_sidecar]
        )
        # Most keys are known from the warehouse, so the archive seldom has to be read twice.
        self._add_keys(table)
        while True:
            sought = self.filter(stage, by_values=False)
            for number, file in enumerate(files, 1):
                self._progress(f"searching {stage.topic.name}/{stage.subtopic}", number, len(files))
                if not file.is_sidecar and file not in table.unreadable:
                    self._search_file(table, file, sought)
            if not self._add_keys(table):
                return

    def _search_file(self, table: TableFindings, file: ArchivedFile, sought: KeyFilter) -> None:
        try:
            with reading_of(self._archive, file) as reading:
                table.files[file] = search(reading, sought)
        except KmsError as error:
            if not isinstance(error, DeliveryError) and not file.stage.table.convert and file.used_by:
                raise  # The archive is damaged or out of reach, so the table could not be loaded again either.
            table.unreadable[file] = error

    def _add_keys(self, table: TableFindings) -> bool:
        """Adds the keys of the rows that reference an erased key, unless they have passed to somebody else since."""
        stage, key = table.stage, table.stage.table.key
        if not key or not stage.erased_with:
            return False
        rows, spelling = self.rows_of(stage), self.filter(stage, by_values=False)
        stored = [dict(zip(key, values, strict=True)) for values in rows.select(key)]
        stored += self._in_hub(stage, self.sought_in(stage))
        found = {
            spelling.key_of(literals, key) for literals in (*stored, *(row.literals for row in table.rows))
        }
        new = found - {(), *self.keys.get(name_of(stage), ())}
        others = rows.belonging_to_others(sorted(new))
        new -= {spelling.key_of(dict(zip(key, values, strict=True)), key) for values in others}
        self.keys[name_of(stage)] = [*self.keys.get(name_of(stage), ()), *sorted(new)]
        return bool(new)

    def _own_values(self) -> set[str]:
        """The texts in the person's rows that no other row of the same table has."""
        own = set()
        for stage, table in self.tables.items():
            rows, options = self.rows_of(stage), stage.table
            names = [name for name, column in options.columns.items() if column.type.is_text and column.store]
            found = {text for row in table.rows for text in values_of(options, row)}
            found |= {text for row in rows.select(names) for text in row if text}
            found |= {row[name] or "" for row in self._in_hub(stage, self.sought_in(stage)) for name in names}
            usual = {text for column in options.columns.values() for text in (column.default, *column.values)}
            found = set(filter(is_telling, found - usual - {"null", "true", "false"}))
            own |= found - rows.shared(found)
        # A key that other rows go on referencing is listed as such.
        return own - {value for keys in self.keys.values() for key in keys for value in key}

    def _widen(self, table: TableFindings) -> None:
        """Now that the person's values are known, they show whose a record or a file is that cannot be read."""
        sought = self.filter(table.stage)
        for found in table.files.values():
            theirs: list[Reject] = [one for one in found.without_key if sought.is_in(one.record)]
            found.rows += [FoundRow(one.line, {}, one) for one in theirs]
            found.without_key = [one for one in found.without_key if one not in theirs]
        columns = [table.stage.table.columns[name] for names, _ in sought.rules for name in names]
        if any(c.map or c.overpunch or not (c.type.is_text or c.type.kind in INTEGER_BITS) for c in columns):
            return  # The key may be spelled in a way that a search would miss.
        parts = {
            part
            for _, name in erasing_columns(table.stage)
            for key in self.keys.get(name, ())
            for part in key
        }
        spellings = {re.escape(form) for part in parts for form in (part, json.dumps(part)[1:-1])}
        pattern = re.compile("|".join([*spellings, self.values.pattern.pattern]))
        for file, error in list(table.unreadable.items()):
            is_text_search = isinstance(error, DeliveryError) and all(part.isascii() for part in parts)
            if (
                is_text_search
                and may_name(self._archive, file, lambda line: bool(pattern.search(line))) is False
            ):
                del table.unreadable[file]
