"""Housekeeping around a run, under the topic's lock."""

from collections.abc import Iterator
from contextlib import contextmanager

from kms_pipeline.alerts.outbox import follow_notify
from kms_pipeline.runner.load import Load
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import topic_lock
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import close_killed
from kms_pipeline.state.log import newest_loaded
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.readers import grant_readers
from kms_pipeline.state.topics import prune_rejects, register, set_undo_reach, undo_reach
from kms_pipeline.steps.base import Listener
from kms_pipeline.tables import shapes
from kms_pipeline.tables.undo import prune_images


@contextmanager
def holding_topic(warehouse: Warehouse, graph: Graph, listener: Listener) -> Iterator[Session]:
    """Waits for the topic's lock, and clears up after whoever died with it."""
    name = graph.topic.name
    with warehouse.session() as session:
        migrate(session)
        with topic_lock(session, name, lambda: listener.say(f"Waiting for another run of {name}.")):
            register(session, graph)
            follow_notify(session, warehouse.project, graph)
            close_killed(session, name)
            for role in grant_readers(session, name, warehouse.project.settings.readers):
                listener.say(
                    f"The reader '{role}' in kms.yaml is no role of the warehouse, and was given nothing."
                )
            yield session


def follow_spec(load: Load, session: Session) -> None:
    """Creates and alters the tables. One that cannot follow its spec stops only itself."""
    for raw in load.graph.values():
        if raw.kind == "raw":
            try:
                changes = shapes.pending_changes(session, raw, load.project.settings.undo_days)
                if changes.problems:
                    raise shapes.ShapeError(raw, changes.problems)
                shapes.apply(session, changes.statements)
            except KmsError as error:
                load.mismatches[raw.subtopic] = error


def prune(load: Load, session: Session) -> None:
    """Both limits count back from the newest loaded day, so that a pause of the feed loses nothing."""
    settings, graph = load.project.settings, load.graph
    newest = newest_loaded(session, graph.values())
    for group in graph.groups:
        if last := max((newest[workflow] for workflow in group if workflow in newest), default=None):
            with load.transaction(session, list(group)):
                reach = undo_reach(session, group, last, settings.undo_days)
                set_undo_reach(session, group, reach)
                for workflow in group:
                    prune_images(session, workflow, reach)
    if last := max(newest.values(), default=None):
        prune_rejects(
            session, graph.topic.name, graph.topic.calendar.days_before(last, settings.keep_rejects_days)
        )
