"""Decides which alerts the digest has yet to send."""

from collections.abc import Sequence

from kms_pipeline.alerts.alert import Alert
from kms_pipeline.alerts.warnings import warnings
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state import digests
from kms_pipeline.state.loaded_steps import LoadedSteps


def notify_urls(project: Project, graph: Graph) -> list[str]:
    own = graph.topic.notify
    return list(dict.fromkeys(project.settings.notify if own is None else own))


def follow_notify(session: Session, project: Project, graph: Graph) -> None:
    """Call it before a run. When `notify` is first set, the warnings of all earlier loads count as sent."""
    topic = graph.topic.name
    if not notify_urls(project, graph):
        digests.stop_reading(session, topic)
        return
    with session.transaction():
        if digests.start_reading(session, topic):
            remember(session, topic, warnings(LoadedSteps(session, graph)))


def not_yet_sent(session: Session, topic: str, alerts: Sequence[Alert]) -> list[Alert]:
    sent, new = digests.known_marks(session, topic, [mark for a in alerts for mark in a.marks]), []
    for alert in alerts:
        if alert.marks and sent.isdisjoint(alert.marks):
            new.append(alert)
            sent.update(alert.marks)
    return new


def remember(session: Session, topic: str, alerts: Sequence[Alert]) -> None:
    marks = {mark: ((a.workflow, a.day), a.is_error) for a in alerts for mark in a.marks}
    digests.write_marks(session, topic, marks)


def count_stuck(session: Session, project: Project, graph: Graph) -> int:
    """How many of the topic's digests a channel has not taken."""
    unsent = digests.read_unsent(session, graph.topic.name) if notify_urls(project, graph) else ()
    return sum(message.tried_at is not None for message in unsent)
