"""Does one step's work and logs it, inside a transaction that the caller owns.

A single day and a replay of many run this same code.
"""

from collections.abc import Callable
from time import monotonic

from kms_pipeline.layers import refined
from kms_pipeline.layers.stage import load_stage
from kms_pipeline.layers.target import Target, as_delivered
from kms_pipeline.quality.anomalies import judge
from kms_pipeline.quality.limits import check_bounds, check_rejects
from kms_pipeline.quality.rules import DayRows, check_findings, note_findings, own_metrics, written_rows
from kms_pipeline.runner.custom import run_custom
from kms_pipeline.runner.load import Load, Task
from kms_pipeline.runner.raw_step import lock_stage, run_raw
from kms_pipeline.runner.transform import call_transform
from kms_pipeline.spec.relations import relation_of
from kms_pipeline.warehouse.attempts import end_attempt
from kms_pipeline.warehouse.catalog import stored_columns
from kms_pipeline.warehouse.entries import clear_details, write_entry
from kms_pipeline.warehouse.log import Entry, Status
from kms_pipeline.warehouse.metrics import write_metrics
from kms_pipeline.warehouse.pins import IDLE
from kms_pipeline.warehouse.session import Session
from kms_pipeline.warehouse.shapes import fit_derived


def perform(load: Load, session: Session, task: Task) -> None:
    workflow, day = task.step
    status: Status = "skipped" if task.skipped else "success"
    seconds = 0.0
    if task.pin != IDLE:
        attempt, started = load.attempt(session, task), monotonic()
        with session.time_limit(workflow.timeout):
            _WORK[workflow.kind](load, session, task)
        seconds = monotonic() - started
        if not task.accepted and not task.skipped:
            check_bounds(workflow, task.metrics)
        end_attempt(session, attempt, status)
    clear_details(session, workflow, day)
    write_metrics(session, workflow, day, task.metrics)
    task.ledger.write(session, loaded=True)
    if not task.skipped:
        judge(session, workflow, day, task.metrics, seconds)
    status = "stale" if task.stays_stale else status
    entry = Entry(status, task.pin, task.look, task.accepted, run_id=load.run_id, notes=tuple(task.notes))
    write_entry(session, workflow, day, entry, seconds)


def make_tables(load: Load, session: Session, task: Task) -> None:
    """Before the load's transaction, so that DDL holds its locks only for a moment."""
    workflow, graph = task.workflow, load.graph
    if workflow.is_layer and (misfit := load.misfits.get(workflow.subtopic)):
        raise misfit
    if workflow.kind in ("stage", "raw") and not workflow.rules:
        return
    for other in graph.values():
        if other.kind not in ("refined", "sql"):
            continue
        # A table that has had only idle days so far must be there for those who join it.
        lacking = other.enabled and other.name in graph.upstream[workflow.name]
        lacking = lacking and not stored_columns(session, relation_of(other) or "")
        if (other is workflow or lacking) and (query := refined.derivation(other)):
            fit_derived(session, other, refined.derived_columns(session, other, query, task.day))


def _stage(load: Load, session: Session, task: Task) -> None:
    assert task.pin
    lock_stage(session, task.workflow)
    staged = load_stage(session, *task.step, task.pin, load.archive, task.ledger)
    load.listener.staged()
    task.metrics, task.notes = staged.metrics, staged.notes
    if not task.accepted:
        check_rejects(
            task.workflow, staged.rejected, staged.read, staged.identical, task.ledger.first_reject()
        )


def _refined(load: Load, session: Session, task: Task) -> None:
    workflow, day = task.step
    query, options = refined.derivation(workflow), refined.options(workflow)
    if query:
        columns = refined.derived_columns(session, workflow, query, day)
        rows = str(refined.materialize(session, query, columns, day)) if options.sql else query
    else:
        rows, columns = call_transform(load, session, task)
        fit_derived(session, workflow, columns)
    target = Target(session, workflow, day, load.run_id, undone=task.after_undo)
    complete = not options.sql and not options.python
    copies = refined.one_row_per_key(target, rows, columns) if target.key and not complete else 0
    refined.write_refined(target, rows, columns, complete=complete)
    day_rows = DayRows(session, workflow, day, workflow.subtopic, refined.delivered(target, rows))
    task.metrics = target.metrics(recount=task.recount, duplicate=copies) | own_metrics(day_rows)
    _apply_rules(task, lambda _: day_rows)


def _sql(load: Load, session: Session, task: Task) -> None:
    workflow, day = task.step
    query = refined.derivation(workflow) or ""
    target = Target(session, workflow, day, load.run_id)
    target.append(query, as_delivered(refined.derived_columns(session, workflow, query, day)))
    target.refresh_statistics()
    rows = DayRows(
        session, workflow, day, workflow.name, f"(SELECT * FROM {target.relation} WHERE _data_date = :day)"
    )
    task.metrics = {"sql_insert_count": target.counts.insert, **target.size(), **own_metrics(rows)}


def _topic_rules(_load: Load, session: Session, task: Task) -> None:
    workflow, day = task.step
    topic = workflow.topic

    def rows_of(rule: str) -> DayRows:
        table = topic.rules[rule].table
        return DayRows(session, workflow, day, table, written_rows(topic, table))

    _apply_rules(task, rows_of)


def _apply_rules(task: Task, rows_of: Callable[[str], DayRows]) -> None:
    found = {
        name: note_findings(rows_of(name), name, rule, task.ledger)
        for name, rule in task.workflow.rules.items()
    }
    if not task.accepted:
        check_findings(task.workflow, found)


_WORK: dict[str, Callable[[Load, Session, Task], None]] = {
    "stage": _stage,
    "raw": run_raw,
    "refined": _refined,
    "sql": _sql,
    "python": run_custom,
    "command": run_custom,
    "rules": _topic_rules,
}
