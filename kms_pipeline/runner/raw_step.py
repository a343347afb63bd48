"""A raw step: the sieve, the limits and the user's rules around the write."""

from kms_pipeline.layers import references
from kms_pipeline.layers.raw import absent_rows, tombstoned_rows, write_raw
from kms_pipeline.layers.sieve import Sieve
from kms_pipeline.layers.stage import Staged, held, load_stage
from kms_pipeline.layers.target import Target
from kms_pipeline.quality.limits import check_deletes, check_rejects
from kms_pipeline.quality.rules import (
    DayRows,
    blamed_on,
    check_findings,
    note_findings,
    offenders,
    own_metrics,
)
from kms_pipeline.runner.load import Load, Task
from kms_pipeline.spec.relations import joined, listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.warehouse.catalog import scratch_table
from kms_pipeline.warehouse.ledger import Ledger
from kms_pipeline.warehouse.locks import lock
from kms_pipeline.warehouse.metrics import logged_rows
from kms_pipeline.warehouse.session import Session
from kms_pipeline.warehouse.sql import enclosed, literal


def lock_stage(session: Session, workflow: Workflow) -> None:
    lock(session, f"stage/{workflow.topic.name}/{workflow.subtopic}")


def run_raw(load: Load, session: Session, task: Task) -> None:
    workflow, day = task.step
    staged = _staged(load, session, task)
    raw = Target(session, workflow, day, load.run_id, undone=task.after_undo)
    sieve = Sieve(session, workflow, day, staged)
    with blamed_on("filter or delete_when"):
        sieve.sift()
    _reject(task, raw, sieve, staged)
    sieve.write_rejects(task.ledger)
    task.metrics = {"raw_reject_count": sieve.counts["reject"]}
    if sieve.counts["reject"] and not task.accepted:
        check_rejects(
            workflow,
            staged.rejected + sieve.counts["reject"],
            staged.read,
            staged.identical,
            task.ledger.first_reject(),
        )
    _delete(task, raw, sieve, staged)
    embryos = write_raw(raw, sieve.rows, staged)
    rows = _day_rows(task, raw, sieve)
    fates = {fate: sieve.counts[fate] for fate in ("duplicate", "filter", "reject", "tombstone")}
    task.metrics = raw.metrics(recount=task.recount, **fates, embryo=embryos) | own_metrics(rows)
    rules = {name: rule for name, rule in workflow.rules.items() if rule.severity != "reject"}
    found = {name: note_findings(rows, name, rule, task.ledger) for name, rule in rules.items()}
    if not task.accepted and not task.skipped:
        check_findings(workflow, found)


def _staged(load: Load, session: Session, task: Task) -> Staged:
    """Stage is a cache of the archive: it may hold another day, or nothing after a crash."""
    assert task.pin
    stage = load.graph.layer("stage", task.workflow)
    lock_stage(session, stage)
    logged_already = Ledger(stage, task.day)
    return held(session, stage, task.day, task.pin) or load_stage(
        session, stage, task.day, task.pin, load.archive, logged_already
    )


def _day_rows(task: Task, raw: Target, sieve: Sieve) -> DayRows:
    return DayRows(raw.session, *task.step, task.workflow.subtopic, sieve.rows)


def _reject(task: Task, raw: Target, sieve: Sieve, staged: Staged) -> None:
    for link in references.links_of(raw):
        if link.options.unknown == "reject":
            references.reject_unknown(sieve, link)
    for name, rule in task.workflow.rules.items():
        if rule.severity != "reject":
            continue
        rows = _day_rows(task, raw, sieve)
        if rule.where:
            note_findings(rows, name, rule, task.ledger)
            condition = enclosed(rule.where)
        else:
            # The query reads the table with the day in it. So the day goes in on trial, and out again.
            with raw.session.transaction(keep=False), blamed_on(f"rule {name}"):
                write_raw(Target(raw.session, *task.step, raw.run_id), sieve.rows, staged)
                note_findings(rows, name, rule, task.ledger)
                query = offenders(rows, rule)
                keys = raw.session.value(
                    f"SELECT json_agg(_k)::text FROM (SELECT {listed(raw.key)} FROM {query} AS _o) AS _k",
                    day=task.day,
                )
            found = scratch_table(raw.session, "offenders", {name: raw.columns[name] for name in raw.key})
            raw.session.run(
                f"INSERT INTO {found} SELECT * FROM json_populate_recordset(NULL::{found}, :keys)", keys=keys
            )
            condition = f"EXISTS (SELECT FROM {found} AS _o WHERE {joined(raw.key, '_o', sieve.alias)})"
        sieve.take("reject", condition, reason=literal(f"breaks the rule {name}"))


def _delete(task: Task, raw: Target, sieve: Sieve, staged: Staged) -> None:
    assert task.pin
    full = not task.skipped and bool(raw.key) and (task.pin.full or task.workflow.table.delivery == "full")
    if full:
        # A rejected row whose key cannot be read may be any of the absent ones.
        with raw.session.transaction(keep=not staged.unreadable_keys):
            raw.delete(absent_rows(raw, sieve))
    elif sieve.counts["tombstone"]:
        raw.delete(tombstoned_rows(raw, sieve))
    if raw.counts.delete and not task.accepted:
        check_deletes(task.workflow, raw.counts.delete, logged_rows(raw.session, *task.step), full=full)
    if full and staged.unreadable_keys and raw.counts.delete:
        task.notes.append(
            f"Nothing was deleted, though {raw.counts.delete:,} keys are absent: "
            f"the keys of {staged.unreadable_keys:,} rejected rows cannot be read."
        )
        raw.counts.delete = 0
