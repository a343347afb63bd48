"""Decides when a topic's news goes out as a digest.

News comes from the warehouse, and a message is stored before it is sent, so a killed process loses none.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from kms_pipeline.alerts import outbox
from kms_pipeline.alerts.channels import Channel, deliver
from kms_pipeline.alerts.digest_text import write_digest
from kms_pipeline.alerts.failures import faults
from kms_pipeline.alerts.warnings import Alert, changed_deliveries, warnings
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.planner import Planner
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, digest
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import topic_is_busy, topic_lock
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import migrate

_NEXT_RUN_COMES_WITHIN = timedelta(minutes=10)
_RETRIES_AWAITED = 3
_HELD_WITHOUT_DEADLINE = timedelta(hours=6)
_CHANNEL_REST = timedelta(minutes=5)


def send_digests(warehouse: Warehouse, graphs: Sequence[Graph], *, unattended: bool = False) -> list[str]:
    """Returns sentences for the console.

    An `unattended` caller, the sensor, will call again soon. So it lets a catch-up and its retries end first.
    """
    project, said = warehouse.project, []
    down: dict[str, str] = {}
    for graph in graphs:
        if not (urls := outbox.notify_urls(project, graph)):
            continue
        topic = graph.topic.name
        try:
            with warehouse.session() as session, topic_lock(session, f"{topic}/digest"):
                migrate(session)
                outbox.follow_notify(session, project, graph)
                _collect(session, project, graph, unattended)
                said += _send(session, topic, urls, down, unattended)
        except KmsError as error:
            said.append(f"The digest of {topic} has to wait: {error}")
    return said


def _collect(session: Session, project: Project, graph: Graph, unattended: bool) -> None:
    topic = graph.topic.name
    bookmark = outbox.read_bookmark(session, topic)
    # The time comes first: if the topic is idle after it, all that was written before it is committed.
    now, oldest_write, newest_write, has_retry_states = session.rows(
        """
        SELECT now(), min(update_date), max(update_date),
               EXISTS (SELECT FROM etl.setbacks WHERE topic = :topic)
        FROM etl.etl_log WHERE topic = :topic AND update_date > :since
        """,
        topic=topic,
        since=bookmark.read_until,
    )[0]
    if topic_is_busy(session, topic):
        return
    due = digest([graph.fingerprint, graph.topic.last_due_day(now)])
    news, steps, retrying = changed_deliveries(session, graph), [], False
    if newest_write:
        news += warnings(session, graph, since=bookmark.read_until)
    if newest_write or has_retry_states or bookmark.settled != due:
        planner = Planner(session, project, [graph])
        steps = list(planner.steps())
        own_urls = set(outbox.notify_urls(project, graph))
        for item, cause in faults(planner, graph, steps):
            upstream = project.graphs[cause.workflow.topic.name]
            # Whoever reads the other topic's digest has heard of it there.
            if upstream is graph or own_urls - set(outbox.notify_urls(project, upstream)):
                news.append(item)
                retrying |= _is_being_retried(planner, cause)
        outbox.forget_fixed(session, topic, news)
    fresh = outbox.untold(session, topic, news) if news else []
    if fresh:
        catching_up = newest_write and now < newest_write + _NEXT_RUN_COMES_WITHIN
        if unattended and (retrying or (catching_up and any(step.can_run for step in steps))):
            return
        if _awaits_more(graph, fresh, steps, now - (oldest_write or now)) or topic_is_busy(session, topic):
            return
    settled = None if steps else due
    if fresh or newest_write or settled != bookmark.settled:
        with session.transaction():
            outbox.remember(session, topic, news)
            outbox.move_bookmark(session, topic, outbox.Bookmark(now, settled))
            if fresh:
                outbox.post(session, topic, write_digest(topic, fresh))


def _is_being_retried(planner: Planner, cause: Planned) -> bool:
    """An outage that passes within minutes wakes nobody."""
    retry_state = planner.retry_states.get(cause.step)
    return (
        retry_state is not None
        and retry_state.retryable
        and retry_state.tries <= min(cause.workflow.topic.retries, _RETRIES_AWAITED)
        and planner.now < retry_state.at + _NEXT_RUN_COMES_WITHIN
    )


def _awaits_more(graph: Graph, news: Sequence[Alert], steps: Sequence[Planned], held: timedelta) -> bool:
    """Warnings wait for the day's other deliveries, to share one message with them. A fault never waits."""
    if not graph.topic.deadline and held > _HELD_WITHOUT_DEADLINE:
        return False
    awaited = {step.day for step in steps if step.state == "waiting"}
    return all(not item.is_fault and item.day in awaited for item in news)


def _send(session: Session, topic: str, urls: list[str], down: dict[str, str], unattended: bool) -> list[str]:
    """`down` has the channels that earlier topics have waited for in vain."""
    messages = outbox.read_unsent(session, topic)
    if not messages or (unattended and _is_resting(session, messages[-1].tried_at)):
        return []
    channels = [Channel(url, position) for position, url in enumerate(urls, 1)]
    deliver([channel for channel in channels if channel.id not in down], messages)
    said, lacking = [], dict.fromkeys(channels, 0)
    for message in messages:
        reached = message.reached | {channel.id for channel in channels if message.id in channel.taken}
        missed = [channel for channel in channels if channel.id not in reached]
        outbox.log_try(session, message, reached, sent=not missed)
        lacking |= {channel: lacking[channel] + 1 for channel in missed}
        if reached != message.reached:
            said.append(f"Sent the digest: {message.digest.subject}")
    for channel, count in lacking.items():
        if count:
            trouble = down.setdefault(channel.id, channel.trouble)
            kept = "1 digest is" if count == 1 else f"{count} digests are"
            said.append(f"{topic}: {channel.label} {trouble}. {kept} kept for the next try.")
    return said


def _is_resting(session: Session, tried_at: datetime | None) -> bool:
    return tried_at is not None and session.value("SELECT now()") < tried_at + _CHANNEL_REST
