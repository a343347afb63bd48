"""Finds a topic's runs in flight, and fails those whose process has died."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from kms_pipeline.defs.specs import job_name
from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session

TRIGGER = "kms/trigger"
PARTITION = "dagster/partition"
WORKER_TASK = "dagster-celery/task_id"  # Not imported: dagster-celery is an extra.

Status = dg.DagsterRunStatus
_IN_FLIGHT = [Status.QUEUED, Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
_KEY = "hashtextextended('kms run ' || :run_id, 0)"

# For how many seconds a run may have neither its lock nor an event. It has no lock just before and after its op.
QUIET = 20
_TO_START = 300
_TO_FIND_A_WORKER = 3600


@contextmanager
def alive(warehouse: Warehouse, run_id: str) -> Iterator[None]:
    """Holds a lock that shows that the run is alive. The server frees it when the process dies."""
    with warehouse.session() as session:
        session.run(f"SELECT pg_advisory_lock_shared({_KEY})", run_id=run_id)
        try:
            yield
        finally:
            with suppress(TransientError):  # A lost connection has lost the lock with it.
                session.run(f"SELECT pg_advisory_unlock_shared({_KEY})", run_id=run_id)


def is_from(trigger: str, run: dg.DagsterRun) -> bool:
    """A re-execution has the same tags, but it counts as a run that someone has asked for in the UI."""
    return run.tags.get(TRIGGER) == trigger and not run.parent_run_id


def runs_in_flight(instance: dg.DagsterInstance, session: Session, project: Project, topic: str) -> list[str]:
    """Returns their ids. It fails the runs that were killed, which frees the topic's slot in the queue."""
    living = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=_IN_FLIGHT)):
        run = record.dagster_run
        topics = topics_of(run, project)
        if topic not in topics:
            continue
        # Other people's assets in the same run hold no lock, and may be quiet for hours.
        if topics <= project.graphs.keys() and _is_dead(instance, session, record):
            _clear(instance, run.run_id)
        else:
            living.append(run.run_id)
    return living


def topics_of(run: dg.DagsterRun, project: Project) -> set[str]:
    keys = {*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())}
    return {key.path[0] for key in keys} | {name for name in project.graphs if job_name(name) == run.job_name}


def _is_dead(instance: dg.DagsterInstance, session: Session, record: dg.RunRecord) -> bool:
    run = record.dagster_run
    if run.status == Status.QUEUED:
        return False
    if not session.value(f"SELECT pg_try_advisory_xact_lock({_KEY})", run_id=run.run_id):
        return False
    if is_from("cli", run):
        return True  # It holds its lock from before it exists until after it has ended.
    patience = QUIET
    if run.status in (Status.NOT_STARTED, Status.STARTING):
        patience = _TO_FIND_A_WORKER if WORKER_TASK in run.tags else _TO_START
    events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    last = max([record.create_timestamp.timestamp(), *(event.timestamp for event in events)])
    return time.time() - last > patience


def _clear(instance: dg.DagsterInstance, run_id: str) -> None:
    """Reads the run again, since it may have ended by itself and given up its lock meanwhile."""
    run = instance.get_run_by_id(run_id)
    if run and run.status == Status.CANCELING:
        instance.report_run_canceled(run)
    elif run and not run.is_finished:
        instance.report_run_failed(run, "Its process is gone. What it had committed stays loaded.")
