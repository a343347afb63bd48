"""Dagster's state is a view of the log: what it has missed is added from there."""

import time
from contextlib import suppress

import dagster as dg
from sqlalchemy.exc import IntegrityError

from kms_pipeline.defs.events import evaluations, logged_outcome, materialization
from kms_pipeline.defs.specs import asset_key
from kms_pipeline.quality.checks import run_checks
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import mark_shown
from kms_pipeline.state.log import HAS_WORKED, Step, read_log, unshown_steps


def missed_steps(instance: dg.DagsterInstance, session: Session, graph: Graph) -> list[Step]:
    """Also those that another instance has recorded, or that were wiped. It reads all days."""
    missed = set(unshown_steps(session, graph))
    for name, days in session.rows(
        f"""
        SELECT workflow, array_agg(data_date) FROM etl.etl_log
        WHERE topic = :topic AND {HAS_WORKED} GROUP BY workflow
        """,
        topic=graph.topic.name,
    ):
        if name in graph:
            known = instance.get_materialized_partitions(asset_key(graph[name]))
            missed.update((graph[name], day) for day in days if str(day) not in known)
    return sorted(missed, key=lambda step: (step[1], graph.position[step[0].name]))


def show_steps(
    instance: dg.DagsterInstance,
    session: Session,
    project: Project,
    graph: Graph,
    steps: list[Step],
    seconds: float = float("inf"),
) -> bool:
    """Returns whether the time was enough for all."""
    deadline = time.monotonic() + seconds
    for workflow, day in steps:
        if time.monotonic() > deadline:
            return False
        entry = read_log(session, [workflow], day, day)[workflow, day]
        if entry.loaded and not entry.idle:
            outcome = logged_outcome(workflow, day, entry)
            instance.report_runless_asset_event(materialization(instance, session, project, outcome, entry))
            for event in evaluations(instance, workflow, day, run_checks(session, graph, workflow, day)):
                # Dagster's own storages, as a team's instance has them, take one runless result per check and day.
                with suppress(IntegrityError):
                    instance.report_runless_asset_event(event)
        mark_shown(session, workflow, day, entry)
    return True
