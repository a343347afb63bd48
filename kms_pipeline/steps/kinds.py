"""The work of each kind of workflow."""

from collections.abc import Callable

from kms_pipeline.quality.limits import check_rejects
from kms_pipeline.quality.rules import DayRows, check_findings, note_findings, own_metrics, written_rows
from kms_pipeline.spec.relations import relation_of
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.steps.base import Task, Work
from kms_pipeline.steps.custom import run_custom
from kms_pipeline.steps.raw import lock_stage, run_raw
from kms_pipeline.steps.transform import call_transform
from kms_pipeline.tables import refined
from kms_pipeline.tables.shapes import fit_derived
from kms_pipeline.tables.stage import load_stage
from kms_pipeline.tables.target import Target, as_delivered


def run(work: Work, task: Task) -> None:
    """Does a step's work, inside the runner's transaction."""
    _WORK[task.workflow.kind](work, task)


def prepare(work: Work, task: Task) -> None:
    """Before the load's transaction, so that DDL holds its locks only for a moment."""
    session = work.session
    workflow, graph = task.workflow, work.graph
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


def _stage(work: Work, task: Task) -> None:
    session = work.session
    assert task.version
    lock_stage(session, task.workflow)
    staged = load_stage(session, *task.step, task.version, work.archive, task.buffer)
    work.listener.staged()
    task.metrics, task.notes = staged.metrics, staged.notes
    if not task.accepted:
        check_rejects(
            task.workflow, staged.rejected, staged.read, staged.identical, task.buffer.first_reject()
        )


def _refined(work: Work, task: Task) -> None:
    session = work.session
    workflow, day = task.step
    query, options = refined.derivation(workflow), refined.options(workflow)
    if query:
        columns = refined.derived_columns(session, workflow, query, day)
        rows = str(refined.materialize(session, query, columns, day)) if options.sql else query
    else:
        rows, columns = call_transform(work, task)
        fit_derived(session, workflow, columns)
    target = Target(session, workflow, day, work.run_id, undone=task.after_undo)
    complete = not options.sql and not options.python
    copies = refined.one_row_per_key(target, rows, columns) if target.key and not complete else 0
    refined.write_refined(target, rows, columns, complete=complete)
    day_rows = DayRows(session, workflow, day, workflow.subtopic, refined.delivered(target, rows))
    task.metrics = target.metrics(recount=task.recount, duplicate=copies) | own_metrics(day_rows)
    _apply_rules(task, lambda _: day_rows)


def _sql(work: Work, task: Task) -> None:
    session = work.session
    workflow, day = task.step
    query = refined.derivation(workflow) or ""
    target = Target(session, workflow, day, work.run_id)
    target.append(query, as_delivered(refined.derived_columns(session, workflow, query, day)))
    target.refresh_statistics()
    rows = DayRows(
        session, workflow, day, workflow.name, f"(SELECT * FROM {target.relation} WHERE _data_date = :day)"
    )
    task.metrics = {"sql_insert_count": target.counts.insert, **target.size(), **own_metrics(rows)}


def _topic_rules(work: Work, task: Task) -> None:
    session = work.session
    workflow, day = task.step
    topic = workflow.topic

    def rows_of(rule: str) -> DayRows:
        table = topic.rules[rule].table
        return DayRows(session, workflow, day, table, written_rows(topic, table))

    _apply_rules(task, rows_of)


def _apply_rules(task: Task, rows_of: Callable[[str], DayRows]) -> None:
    found = {
        name: note_findings(rows_of(name), name, rule, task.buffer)
        for name, rule in task.workflow.rules.items()
    }
    if not task.accepted:
        check_findings(task.workflow, found)


_WORK: dict[str, Callable[[Work, Task], None]] = {
    "stage": _stage,
    "raw": run_raw,
    "refined": _refined,
    "sql": _sql,
    "python": run_custom,
    "command": run_custom,
    "rules": _topic_rules,
}
