"""Decides when a topic's alerts go out as a digest.

Alerts come from the warehouse, and a message is stored before it is sent, so a killed process loses none.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta

from kms_pipeline.alerts import outbox
from kms_pipeline.alerts.alert import Alert, without_repeats
from kms_pipeline.alerts.channels import deliver, recipients_of
from kms_pipeline.alerts.diagnosis import Diagnosis, diagnose_not_repeated
from kms_pipeline.alerts.digest_text import write_digest
from kms_pipeline.alerts.situation import Situation, not_repeated, not_repeated_alerts
from kms_pipeline.alerts.warnings import warnings
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.planner import Planner
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, digest
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import topic_is_busy, topic_lock
from kms_pipeline.sql.session import Session
from kms_pipeline.state import digests
from kms_pipeline.state.loaded_steps import LoadedSteps
from kms_pipeline.state.log import newest_loaded
from kms_pipeline.state.migrations import migrate

_NEXT_RUN_COMES_WITHIN = timedelta(minutes=10)
_RETRIES_AWAITED = 3
_HELD_WITHOUT_DEADLINE = timedelta(hours=6)
_PAUSE_BETWEEN_TRIES = timedelta(minutes=5)


def send_digests(
    warehouse: Warehouse,
    graphs: Sequence[Graph],
    *,
    unattended: bool = False,
    on_error: Callable[[KmsError], None] = lambda _: None,
) -> list[str]:
    """Returns sentences for the console, also for each error that it passes to `on_error`.

    An `unattended` caller, the sensor, will call again soon. So it lets a catch-up and its retries end first.
    """
    project, lines = warehouse.project, []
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
                lines += _send(session, topic, urls, down, unattended)
        except KmsError as error:
            on_error(error)
            lines.append(f"The digest of {topic} has to wait: {error}")
    return lines


def _collect(session: Session, project: Project, graph: Graph, unattended: bool) -> None:
    """Stores a new message if there are new alerts, and if it is time to send them."""
    topic = graph.topic.name
    # The time comes first: if the topic is idle after it, all that was written before it is committed.
    progress = digests.read_progress(session, topic)
    now, newest_write = progress.now, progress.newest_write
    due = digest([graph.fingerprint, graph.topic.last_due_day(now)])
    is_new = bool(newest_write) or not unattended or progress.complete_for not in (None, due)
    if not is_new and not progress.has_open_matters and progress.complete_for:
        return
    if topic_is_busy(session, topic):
        return
    situation = Situation(Planner(session, project, [graph]))
    steps, errors = situation.planned, _errors(situation, graph)
    digests.forget_fixed_errors(session, topic, [mark for alert in errors for mark in alert.marks])
    # A tick that only waits must not list the archive and the sources each time.
    alerts = [*errors, *(situation.notices() if is_new else situation.changed_deliveries())]
    alerts += warnings(LoadedSteps(session, graph, since=progress.read_until)) if newest_write else []
    alerts += _not_repeated(session, project, graph) if is_new else []
    if new := outbox.not_yet_sent(session, topic, without_repeats(alerts)):
        retrying = any(_is_being_retried(situation.planner, cause) for cause in errors.values())
        catching_up = newest_write and now < newest_write + _NEXT_RUN_COMES_WITHIN
        if unattended and (retrying or (catching_up and any(step.can_run for step in steps))):
            return
        held = now - (progress.oldest_write or now)
        if _awaits_more(graph, new, steps, held) or topic_is_busy(session, topic):
            return
    complete_for = None if steps else due
    if new or newest_write or complete_for != progress.complete_for:
        with session.transaction():
            outbox.remember(session, topic, alerts)
            digests.write_progress(session, topic, now, complete_for)
            if new:
                digests.post(session, topic, write_digest(topic, new))


def _not_repeated(session: Session, project: Project, graph: Graph) -> list[Alert]:
    if all(workflow.repeats or not workflow.traits.is_external for workflow in graph.values()):
        return []
    last = max(newest_loaded(session, graph.values()).values(), default=graph.topic.start)
    first = graph.topic.calendar.undo_limit(last, project.settings.undo_days)
    steps = not_repeated(session, project, graph, first, last)
    return not_repeated_alerts(diagnose_not_repeated(*step) for step in steps)


def _errors(situation: Situation, graph: Graph) -> dict[Alert, Diagnosis]:
    """Another topic's error is left out if all of this topic's channels get that topic's digest too."""
    project = situation.planner.project
    own_urls = set(outbox.notify_urls(project, graph))
    return {
        situation.alert_for(cause): cause
        for cause in situation.causes
        if cause.needs_attention
        if cause.workflow.topic is graph.topic
        or own_urls - set(outbox.notify_urls(project, project.graphs[cause.workflow.topic.name]))
    }


def _is_being_retried(planner: Planner, cause: Diagnosis) -> bool:
    """An outage that ends within minutes should wake nobody."""
    retry_state = planner.retry_states.get(cause.step)
    return (
        retry_state is not None
        and retry_state.retryable
        and retry_state.tries <= min(cause.workflow.topic.retries, _RETRIES_AWAITED)
        and planner.now < retry_state.at + _NEXT_RUN_COMES_WITHIN
    )


def _awaits_more(graph: Graph, alerts: Sequence[Alert], steps: Sequence[Planned], held: timedelta) -> bool:
    """Warnings wait for the period's other deliveries, to share one message with them. Errors never wait."""
    if not graph.topic.deadline and held > _HELD_WITHOUT_DEADLINE:
        return False
    awaited = {step.day for step in steps if step.state == "waiting"}
    return all(not alert.is_error and alert.day in awaited for alert in alerts)


def _send(session: Session, topic: str, urls: list[str], down: dict[str, str], unattended: bool) -> list[str]:
    """`down` has the recipients that did not answer for an earlier topic. They are not tried again."""
    if not (messages := digests.read_unsent(session, topic)):
        return []
    tried_at = messages[-1].tried_at
    if unattended and tried_at and session.value("SELECT now()") < tried_at + _PAUSE_BETWEEN_TRIES:
        return []
    recipients = [one for position, url in enumerate(urls, 1) for one in recipients_of(url, position)]
    deliver([one for one in recipients if one.url + one.id not in down], messages)
    lines, lacking = [], dict.fromkeys(recipients, 0)
    for message in messages:
        reached = message.reached | {one.id for one in recipients if message.id in one.taken}
        missed = [one for one in recipients if not one.has(reached)]
        digests.log_try(session, message, reached, sent=not missed)
        lacking |= {one: lacking[one] + 1 for one in missed}
        if reached != message.reached:
            lines.append(f"Sent the digest: {message.digest.subject}")
    for one, count in lacking.items():
        if count:
            problem = down.setdefault(one.url + one.id, one.problem)
            kept = "1 digest is" if count == 1 else f"{count} digests are"
            lines.append(f"{topic}: {one.label} {problem}. {kept} kept for the next try.")
    return lines
