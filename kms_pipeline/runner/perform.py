"""Does one step's work and logs it, inside a transaction that the caller owns.

A single day and a replay of many run this same code.
"""

from time import monotonic

from kms_pipeline import steps
from kms_pipeline.quality.anomalies import judge
from kms_pipeline.quality.limits import check_bounds
from kms_pipeline.runner.load import Load
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import end_attempt
from kms_pipeline.state.entries import clear_details, write_entry
from kms_pipeline.state.log import Entry, Status
from kms_pipeline.state.metrics import write_metrics
from kms_pipeline.state.versions import IDLE
from kms_pipeline.steps.base import Task


def perform(load: Load, session: Session, task: Task) -> None:
    workflow, day = task.step
    status: Status = "skipped" if task.skipped else "success"
    seconds = 0.0
    if task.version != IDLE:
        attempt, started = load.attempt(session, task), monotonic()
        with session.time_limit(workflow.timeout):
            steps.run(load.work(session), task)
        seconds = monotonic() - started
        if not task.accepted and not task.skipped:
            check_bounds(workflow, task.metrics)
        end_attempt(session, attempt, status)
    clear_details(session, workflow, day)
    write_metrics(session, workflow, day, task.metrics)
    task.buffer.write(session, loaded=True)
    if not task.skipped:
        judge(session, workflow, day, task.metrics, seconds)
    status = "stale" if task.stays_stale else status
    entry = Entry(
        status, task.version, task.observed, task.accepted, run_id=load.run_id, notes=tuple(task.notes)
    )
    write_entry(session, workflow, day, entry, seconds)


def make_tables(load: Load, session: Session, task: Task) -> None:
    workflow = task.workflow
    if workflow.is_layer and (mismatch := load.mismatches.get(workflow.subtopic)):
        raise mismatch
    steps.prepare(load.work(session), task)
