"""A raw step: the row filter, the limits and the user's rules around the write."""

from kms_pipeline.quality.limits import check_deletes, check_rejects
from kms_pipeline.spec.relations import joined, listed
from kms_pipeline.sql.catalog import scratch_table
from kms_pipeline.sql.values import enclosed, literal
from kms_pipeline.state.metrics import logged_rows
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.steps.base import Runnable, Task, Work
from kms_pipeline.steps.findings import (
    DayRows,
    blamed_on,
    check_findings,
    note_findings,
    offenders,
    own_metrics,
)
from kms_pipeline.tables import references
from kms_pipeline.tables.raw import absent_rows, tombstoned_rows, write_raw
from kms_pipeline.tables.row_filter import RowFilter
from kms_pipeline.tables.stage import held, load_stage, lock_stage
from kms_pipeline.tables.stage_input import Staged
from kms_pipeline.tables.target import Target


class RawStep(Runnable):
    def run(self) -> None:
        run_raw(self.work, self.task)


def run_raw(work: Work, task: Task) -> None:
    session = work.session
    workflow, day = task.step
    staged = _staged(work, task)
    raw = Target(session, workflow, day, work.run_id, undone=task.after_undo)
    row_filter = RowFilter(session, workflow, day, staged)
    with blamed_on("filter or delete_when"):
        row_filter.apply()
    _reject(task, raw, row_filter, staged)
    row_filter.write_rejects(task.buffer)
    task.metrics = {"raw_reject_count": row_filter.counts["reject"]}
    if row_filter.counts["reject"] and not task.accepted:
        check_rejects(
            workflow,
            staged.rejected + row_filter.counts["reject"],
            staged.read,
            staged.identical,
            task.buffer.first_reject(),
        )
    _delete(task, raw, row_filter, staged)
    embryos = write_raw(raw, row_filter.rows, staged)
    rows = _day_rows(task, raw, row_filter)
    dispositions = {
        disposition: row_filter.counts[disposition]
        for disposition in ("duplicate", "filter", "reject", "tombstone")
    }
    task.metrics = raw.metrics(recount=task.recount, **dispositions, embryo=embryos) | own_metrics(rows)
    rules = {name: rule for name, rule in workflow.rules.items() if rule.severity != "reject"}
    found = {name: note_findings(rows, name, rule, task.buffer) for name, rule in rules.items()}
    if not task.accepted and not task.skipped:
        check_findings(workflow, found)


def _staged(work: Work, task: Task) -> Staged:
    """Stage is a cache of the archive: it may hold another day, or nothing after a crash."""
    session = work.session
    assert task.version
    stage = work.graph.layer("stage", task.workflow)
    lock_stage(session, stage)
    logged_already = RejectBuffer(stage, task.day)
    return held(session, stage, task.day, task.version) or load_stage(
        session, stage, task.day, task.version, work.archive, logged_already
    )


def _day_rows(task: Task, raw: Target, row_filter: RowFilter) -> DayRows:
    return DayRows(raw.session, *task.step, task.workflow.subtopic, row_filter.rows)


def _reject(task: Task, raw: Target, row_filter: RowFilter, staged: Staged) -> None:
    for link in references.links_of(raw):
        if link.options.unknown == "reject":
            references.reject_unknown(row_filter, link)
    for name, rule in task.workflow.rules.items():
        if rule.severity != "reject":
            continue
        rows = _day_rows(task, raw, row_filter)
        if rule.where:
            note_findings(rows, name, rule, task.buffer)
            condition = enclosed(rule.where)
        else:
            # The query reads the table with the day in it. So the day goes in on trial, and out again.
            with raw.session.transaction(keep=False), blamed_on(f"rule {name}"):
                write_raw(Target(raw.session, *task.step, raw.run_id), row_filter.rows, staged)
                note_findings(rows, name, rule, task.buffer)
                query = offenders(rows, rule)
                keys = raw.session.value(
                    f"SELECT json_agg(_k)::text FROM (SELECT {listed(raw.key)} FROM {query} AS _o) AS _k",
                    day=task.day,
                )
            found = scratch_table(raw.session, "offenders", {name: raw.columns[name] for name in raw.key})
            raw.session.run(
                f"INSERT INTO {found} SELECT * FROM json_populate_recordset(NULL::{found}, :keys)", keys=keys
            )
            condition = f"EXISTS (SELECT FROM {found} AS _o WHERE {joined(raw.key, '_o', row_filter.alias)})"
        row_filter.take("reject", condition, reason=literal(f"breaks the rule {name}"))


def _delete(task: Task, raw: Target, row_filter: RowFilter, staged: Staged) -> None:
    assert task.version
    full = (
        not task.skipped and bool(raw.key) and (task.version.full or task.workflow.table.delivery == "full")
    )
    if full:
        # A rejected row whose key cannot be read may be any of the absent ones.
        with raw.session.transaction(keep=not staged.unreadable_keys):
            raw.delete(absent_rows(raw, row_filter))
    elif row_filter.counts["tombstone"]:
        raw.delete(tombstoned_rows(raw, row_filter))
    if raw.counts.delete and not task.accepted:
        check_deletes(task.workflow, raw.counts.delete, logged_rows(raw.session, *task.step), full=full)
    if full and staged.unreadable_keys and raw.counts.delete:
        task.notes.append(
            f"Nothing was deleted, though {raw.counts.delete:,} keys are absent: "
            f"the keys of {staged.unreadable_keys:,} rejected rows cannot be read."
        )
        raw.counts.delete = 0
