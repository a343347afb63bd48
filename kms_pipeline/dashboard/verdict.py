"""Whether last night was fine, in one line."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from kms_pipeline.alerts.digest_text import by_urgency, tally
from kms_pipeline.alerts.outbox import notify_urls, read_unsent
from kms_pipeline.alerts.warnings import Alert, warnings
from kms_pipeline.dashboard.standing import Standing, news_record
from kms_pipeline.planning.plan import Planned
from kms_pipeline.spec.project import Project
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.sql.session import Session
from kms_pipeline.state.topics import paused_topics

_MOST_NEWS = 100


def judge_night(session: Session, project: Project, standing: Standing, last: date) -> dict[str, Any]:
    """All open faults count, however old, and the warnings of each topic's last due day."""
    news = list(standing.news)
    for graph in project.graphs.values():
        if graph.topic.enabled and (graph.topic.end or last) >= last:
            day = graph.topic.last_due_day(standing.now)
            news += warnings(session, graph, first=day, last=day)
    news.sort(key=by_urgency)
    state, headline, detail = _words(session, project, standing, news, last)
    if paused := sorted(paused_topics(session) & project.graphs.keys()):
        detail += f" Rewound, and left alone until the next kms run: {', '.join(paused)}."
    told = [name for name, graph in project.graphs.items() if notify_urls(project, graph)]
    if stuck := sum(message.tried_at is not None for name in told for message in read_unsent(session, name)):
        detail += f" Digests that a channel of 'notify' has not taken: {stuck:,}."
    return {
        "state": state,
        "headline": headline,
        "detail": detail,
        "news": [news_record(item) for item in news[:_MOST_NEWS]],
        "more": max(len(news) - _MOST_NEWS, 0),
    }


def _words(
    session: Session, project: Project, standing: Standing, news: list[Alert], last: date
) -> tuple[str, str, str]:
    if not project.graphs:
        return "due", "No topics yet", "Draft one with: kms add TOPIC TABLE --file FILE"
    steps = [step for step in standing.steps if step.state != "idle"]
    busy = [name for name in project.graphs if topic_is_busy(session, name)]
    also = f" So far: {tally(news)}." if news else ""
    if faults := [item for item in news if item.is_fault]:
        state = "failed" if any(item.kind == "failed" for item in faults) else "late"
        held = [step for step in steps if step.cause and step.cause.state in ("failed", "late")]
        detail = f"Since {faults[0].day}, in {_topics(faults)}."
        return state, f"Needs attention: {tally(faults)}", detail + f" Blocked: {_count(held)}." * bool(held)
    if busy:
        return "running", "Loading now", f"{', '.join(busy)}: {_count(steps)} to go.{also}"
    if not session.value("SELECT true FROM etl.etl_log LIMIT 1"):
        return "due", "Nothing has loaded yet", "See what is due with kms plan, and load it with kms run."
    ready = [step for step in steps if step.can_run]
    if behind := [
        s for s in ready if s.state == "due" and s.workflow.topic.deadline_of(s.day) < standing.now
    ]:
        detail = f"{_count(behind)} of {_topics(behind)} could run, since {behind[0].day}, and nothing runs."
        return "late", "Behind: days are not loaded", f"{detail} Start kms up, or: kms run"
    if waiting := [step for step in steps if step.state == "waiting"]:
        first = min(waiting, key=lambda step: step.workflow.topic.deadline_of(step.day))
        topic = first.workflow.topic
        until = f"{topic.deadline_of(first.day).astimezone(topic.zone):%Y-%m-%d %H:%M} {topic.timezone}"
        detail = f"{topic.name}/{first.workflow.subtopic} of {first.day} is awaited until {until}."
        return "waiting", "Waiting for deliveries", detail + also
    if steps:
        return "due", "Not finished yet", f"{_count(steps)} of {_topics(steps)} to go.{also}"
    if news:
        return "warning", "Loaded, with warnings", f"Everything up to {last} is loaded: {tally(news)}."
    return "ok", "Last night was fine", f"Everything up to {last} is loaded, and that day has no warnings."


def _topics(items: Sequence[Alert | Planned]) -> str:
    return ", ".join(dict.fromkeys(item.workflow.topic.name for item in items))


def _count(steps: Sequence[Planned]) -> str:
    return f"{len(steps):,} load{'s' * (len(steps) != 1)}"
