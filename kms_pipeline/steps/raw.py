"""A raw step: the row filter, the limits and the user's rules around the write."""

from collections.abc import Iterator

from kms_pipeline.quality.limits import check_deletes, check_rejects
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.quality import Rule
from kms_pipeline.spec.relations import joined, listed
from kms_pipeline.sql.values import enclosed, literal
from kms_pipeline.state.metrics import logged_rows
from kms_pipeline.steps.base import Runnable
from kms_pipeline.steps.findings import (
    DayRows,
    blamed_on,
    check_findings,
    note_findings,
    offenders,
    own_metrics,
)
from kms_pipeline.tables import references
from kms_pipeline.tables.raw import RawWriter, SideEffects, repoint_only
from kms_pipeline.tables.row_filter import DISPOSITIONS, RowFilter
from kms_pipeline.tables.snapshots import Snapshot
from kms_pipeline.tables.stage import Staging, held, lock_stage
from kms_pipeline.tables.stage_input import Staged
from kms_pipeline.tables.target import Target


class RawStep(Runnable):
    def run(self) -> None:
        task, workflow, raw = self.task, self.workflow, self._target()
        if task.version is None:
            # Nothing is delivered in this period, but the tables that it references may have changed.
            self._report(raw, repoint_only(raw), dict.fromkeys(DISPOSITIONS, 0), recount=False)
            return
        staged = self._staged()
        row_filter = RowFilter(raw, staged)
        with blamed_on("filter or delete_when"):
            row_filter.apply()
        self._reject(raw, row_filter)
        effects = self._write(raw, row_filter)
        self._check_balance(raw, row_filter)
        self._check_deletes(raw.counts.delete or effects.spared)
        task.notes += self._notes(staged, effects)
        self._report(
            raw, effects, {name: row_filter.counts[name] for name in DISPOSITIONS}, recount=task.recount
        )
        rows = self._rows(row_filter)
        task.metrics |= own_metrics(rows)
        rules = {name: rule for name, rule in workflow.rules.items() if rule.severity != "reject"}
        found = {name: note_findings(rows, name, rule, task.buffer) for name, rule in rules.items()}
        if not task.accepted and not task.skipped:
            check_findings(workflow, found)

    def _write(self, raw: Target, row_filter: RowFilter) -> SideEffects:
        writer = RawWriter(raw, row_filter, self._complete_within)
        snapshot = (
            Snapshot(raw, row_filter, row_filter.staged.snapshot) if row_filter.staged.snapshot else None
        )
        difference = snapshot.difference() if snapshot else None
        if self.task.on_foreseen and (foreseen := writer.foreseen(difference)):
            self.task.on_foreseen(foreseen)
        effects = writer.write(difference)
        if snapshot:
            snapshot.remember()
        return effects

    @property
    def _complete_within(self) -> tuple[str, ...] | None:
        """None for a delta, no columns for a full delivery, or those of `within`."""
        table, version = self.workflow.table, self.task.version
        if not version or self.task.skipped or not table.key:
            return None
        return () if version.full else table.within if table.delivery == "full" else None

    def _rows(self, row_filter: RowFilter) -> DayRows:
        return DayRows(self.session, self.workflow, self.day, self.workflow.subtopic, row_filter.rows)

    def _staged(self) -> Staged:
        """Stage is a cache of the archive: it may hold another period, or nothing after a crash."""
        session, day, version = self.session, self.day, self.task.version
        assert version
        begun, self.task.read_ahead = self.task.read_ahead, None  # A task lasts as long as the whole replay.
        stage = self.work.graph.layer("stage", self.workflow)
        lock_stage(session, stage)
        if staged := held(session, stage, day, version):
            return staged
        self.task.on_foreseen = None  # No other session sees the rows before the commit.
        with begun or Staging(session, stage, day, version, self.work.archive) as staging:
            return staging.load()

    def _reject(self, raw: Target, row_filter: RowFilter) -> None:
        task, staged, pointers = self.task, row_filter.staged, references.pointers_of(raw)
        rejecting = [pointer for pointer in pointers if pointer.options.unknown == "reject"]
        for pointer in rejecting:
            references.reject_unknown(row_filter, pointer)
        for name, rule in self.workflow.rules.items():
            if rule.severity == "reject":
                breaks = self._breaks(name, rule, raw, row_filter)
                row_filter.take("reject", breaks, reason=literal(f"breaks the rule {name}"))
        # Rows of the same delivery may have pointed to those that were rejected since.
        for pointer in (pointer for pointer in rejecting if pointer.link.is_to_itself):
            references.reject_unknown(row_filter, pointer)
        row_filter.write_rejects(task.buffer)
        task.metrics = {"raw_reject_count": (rejected := row_filter.counts["reject"])}
        if rejected and not task.accepted:
            total = staged.rejected + rejected
            check_rejects(self.workflow, total, staged.read, staged.identical, task.buffer.first_reject())

    def _breaks(self, name: str, rule: Rule, raw: Target, row_filter: RowFilter) -> str:
        """Notes a rejecting rule's findings, and returns the condition that a staged row is one of them."""
        session, rows = self.session, self._rows(row_filter)
        if rule.where:
            note_findings(rows, name, rule, self.task.buffer)
            return enclosed(rule.where)
        # The query reads the table as this period leaves it. So the period is written on trial, and rolled back.
        with session.transaction(keep=False), blamed_on(f"rule {name}"):
            RawWriter(self._target(), row_filter, self._complete_within).write()
            note_findings(rows, name, rule, self.task.buffer)
            keys = session.value(
                f"SELECT json_agg(_k)::text FROM (SELECT {listed(raw.key)} FROM {offenders(rows, rule)} AS _o) AS _k"
            )
        found = raw.form.scratch("offenders", {column: raw.columns[column] for column in raw.key})
        session.run(
            f"INSERT INTO {found} SELECT * FROM json_populate_recordset(NULL::{found}, :keys)", keys=keys
        )
        return f"EXISTS (SELECT FROM {found} AS _o WHERE {joined(raw.key, '_o', row_filter.alias)})"

    def _check_deletes(self, deletes: int) -> None:
        if deletes and not self.task.accepted:
            stored = logged_rows(self.session, self.workflow, self.day)
            check_deletes(self.workflow, deletes, stored, full=self._complete_within == ())

    def _check_balance(self, raw: Target, row_filter: RowFilter) -> None:
        staged, counts = row_filter.staged, raw.counts
        sent = staged.read - staged.rejected - staged.identical - staged.erased
        placed = counts.insert + counts.update + counts.unchanged + row_filter.counts.total()
        if placed != sent:
            raise KmsError(
                f"the counts do not add up: {sent:,} rows were to be loaded, and raw accounts for {placed:,}. "
                "Check the stage and raw tables for triggers that drop rows."
            )

    def _notes(self, staged: Staged, effects: SideEffects) -> Iterator[str]:
        table = self.workflow.table
        if effects.spared:
            yield (
                f"Nothing was deleted, though {effects.spared:,} keys are absent: "
                f"the keys of {staged.unreadable_keys:,} rejected rows cannot be read."
            )
        is_merged = (
            table.delivery == "full" and len(staged.files) > 1 and "parts" not in table.model_fields_set
        )
        if is_merged and staged.repeated_keys and not table.dated_by:
            yield (
                f"{len(staged.files)} files were merged into one snapshot, and keys repeat in them. "
                "If each file is a whole snapshot, set 'parts: last', or else 'parts: all'."
            )

    def _report(self, raw: Target, effects: SideEffects, taken: dict[str, int], *, recount: bool) -> None:
        repointed = {"repoint": effects.repointed} if self.workflow.table.repoints else {}
        self.task.metrics = raw.metrics(recount=recount, **taken, embryo=effects.embryos, **repointed)
