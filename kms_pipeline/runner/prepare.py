"""Housekeeping around a run, under the topic's lock."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kms_pipeline.alerts.outbox import follow_notify
from kms_pipeline.erasure.arrivals import clear_new_files
from kms_pipeline.hub.load_report import report_to_hubs
from kms_pipeline.hub.membership import check_instance
from kms_pipeline.planning.request import Report
from kms_pipeline.runner.attempts import Attempts
from kms_pipeline.runner.pruning import prune
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import topic_lock
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import close_killed
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.readers import grant_readers
from kms_pipeline.state.topics import register
from kms_pipeline.steps.base import Listener
from kms_pipeline.tables import shapes
from kms_pipeline.tables.renames import pending_renames, rename_in_logs, rename_in_readers


@contextmanager
def holding_topic(warehouse: Warehouse, graph: Graph, listener: Listener) -> Iterator[Session]:
    """Waits for the topic's lock, and clears up after whoever died with it."""
    name = graph.topic.name
    with warehouse.session() as session:
        migrate(session)
        check_instance(session, warehouse.project, graph)
        with topic_lock(session, name, lambda: listener.say(f"Waiting for another run of {name}.")):
            _rename(session, warehouse.project, graph, listener)
            register(session, graph)
            follow_notify(session, warehouse.project, graph)
            close_killed(session, name)
            for role in grant_readers(session, name, warehouse.project.settings.readers):
                listener.say(
                    f"The reader '{role}' in kms.yaml is no role of the warehouse, and was given nothing."
                )
            yield session


def follow_spec(
    session: Session, project: Project, graph: Graph, tables: Iterable[str]
) -> dict[str, KmsError]:
    """Creates and alters the tables. Returns the error of each that cannot follow its spec, which stops only itself."""
    mismatches = {}
    for name in tables:
        try:
            raw = graph[f"raw/{name}"]
            changes = shapes.pending_changes(session, raw, project.settings.undo_days)
            if changes.problems:
                raise shapes.ShapeError(raw, changes.problems)
            shapes.apply(session, changes.statements)
        except KmsError as error:
            mismatches[name] = error
    return mismatches


def clean_up(
    warehouse: Warehouse,
    graph: Graph,
    attempts: Attempts,
    report: Report,
    listener: Listener,
    *,
    prunes: bool,
) -> None:
    """The run's outcome stands whether or not this gets through, and the next run makes up for it."""
    try:
        with warehouse.session() as session:
            attempts.withdraw(session)
            for warning in clear_new_files(session, warehouse.project, report.outcomes, report):
                listener.say(warning)
            for warning in tell_sources(session, warehouse.project, graph):
                listener.say(warning)
            if prunes:
                prune(session, warehouse.project, graph)
    except KmsError as error:
        report.has_failed_clean_up = True
        listener.say(f"{graph.topic.name}: the clean-up after the run is left to the next one: {error}")


def tell_sources(session: Session, project: Project, graph: Graph) -> list[str]:
    """Returns a warning for each source that could not be told what has loaded."""
    return report_to_hubs(session, project, graph)


def _rename(session: Session, project: Project, graph: Graph, listener: Listener) -> None:
    renames = pending_renames(session, graph)
    if renames.statements:
        with session.transaction():
            shapes.apply(session, renames.statements)
            rename_in_logs(session, graph, renames)
            rename_in_readers(session, project, graph, renames)
        for names in (renames.tables, *renames.columns.values()):
            for new, old in names.items():
                listener.say(f"{graph.topic.name}: renamed {old} to {new}.")
