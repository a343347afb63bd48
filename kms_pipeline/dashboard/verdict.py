"""Says in one line whether last night was fine."""

from collections.abc import Sequence
from datetime import UTC, date
from typing import Any

from kms_pipeline.alerts.alert import Alert, tally, without_repeats
from kms_pipeline.alerts.diagnosis import Diagnosis
from kms_pipeline.alerts.outbox import count_stuck
from kms_pipeline.alerts.situation import Situation, not_repeated_alerts
from kms_pipeline.alerts.warnings import warnings
from kms_pipeline.dashboard.days import alert_record
from kms_pipeline.spec.calendar import first_day
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.state.history import has_any_entry
from kms_pipeline.state.loaded_steps import LoadedSteps

_MOST_ALERTS = 100
_HOURS_COUNTED = 24

Words = tuple[str, str, str]
"""A state, a headline and a detail."""


def read_verdict(situation: Situation) -> dict[str, Any]:
    """All open errors count, however old they are. Warnings count only for each topic's last due period."""
    session, project = situation.planner.session, situation.planner.project
    alerts = without_repeats([*situation.open_alerts, *_newest_warnings(situation)])
    alerts.sort(key=lambda alert: alert.urgency)
    state, headline, detail = _words(situation, alerts)
    if situation.paused:
        detail += f" Rewound, and left alone until the next kms run: {', '.join(sorted(situation.paused))}."
    if stuck := sum(count_stuck(session, project, graph) for graph in project.graphs.values()):
        detail += f" Digests that a channel of 'notify' has not taken: {stuck:,}."
    return {
        "state": state,
        "headline": headline,
        "detail": detail,
        "news": [alert_record(alert) for alert in alerts[:_MOST_ALERTS]],
        "more": max(len(alerts) - _MOST_ALERTS, 0),
    }


def _newest_warnings(situation: Situation) -> list[Alert]:
    """A topic that has ended is left out once other topics have gone past its end."""
    planner, alerts = situation.planner, []
    newest = max(map(first_day, planner.last_days.values()), default=date.min)
    for name, graph in planner.project.graphs.items():
        topic, last = graph.topic, planner.last_days[name]
        if topic.enabled and not (last == topic.end and topic.calendar.last_day(last) < newest):
            first = topic.calendar.previous(last, _HOURS_COUNTED - 1) if topic.every == "hour" else last
            alerts += warnings(LoadedSteps(planner.session, graph, first=first, last=last))
            alerts += not_repeated_alerts(situation.grid(graph, first, last).values())
    return alerts


def _words(situation: Situation, alerts: list[Alert]) -> Words:
    session, project = situation.planner.session, situation.planner.project
    if not project.graphs:
        return "due", "No topics yet", "Draft one with: kms add TOPIC TABLE --file FILE"
    steps = [step for step in situation.steps if step.state != "skipped"]
    if errors := [alert for alert in alerts if alert.is_error]:
        state = "failed" if any(alert.kind == "failed" for alert in errors) else "late"
        held = [step for step in steps if step.state == "blocked" and step.needs_attention]
        detail = f"Since {errors[0].period}, in {_topics(errors)}." + f" Blocked: {_count(held)}." * bool(
            held
        )
        return state, f"Needs attention: {tally(errors)}", detail
    warned = [alert for alert in alerts if alert.kind != "waiting"]
    also = f" So far: {tally(warned)}." if warned else ""
    if busy := [name for name in project.graphs if topic_is_busy(session, name)]:
        return "running", "Loading now", f"{', '.join(busy)}: {_count(steps)} to go.{also}"
    if steps:
        state, headline, detail = _unfinished(situation, steps)
        return state, headline, detail + also
    if not has_any_entry(session):
        return (
            "due",
            "Nothing has loaded yet",
            "Nothing is due either. kms status shows when each topic starts.",
        )
    lasts = {g.topic.calendar.label(situation.planner.last_days[name]) for name, g in project.graphs.items()}
    is_mixed = len({graph.topic.every for graph in project.graphs.values()}) > 1
    loaded = f"Everything {'that is due' if is_mixed else f'up to {max(lasts)}'} is loaded"
    if skips := [alert for alert in warned if alert.kind == "skipped"]:
        names = ", ".join(f"{a.workflow.topic.name}/{a.workflow.subtopic} of {a.period}" for a in skips[:3])
        return "warning", f"Loaded, with {tally(skips)}", f"Skipped: {names}. {loaded}: {tally(warned)}."
    if warned:
        return "warning", "Loaded, with warnings", f"{loaded}: {tally(warned)}."
    return "ok", "Last night was fine", f"{loaded}, and the newest loads have no warnings."


def _unfinished(situation: Situation, steps: list[Diagnosis]) -> Words:
    automatic, now = situation.ticking - situation.paused, situation.planner.now
    ready = [step for step in steps if step.state in ("due", "stale")]
    by_hand = [step for step in ready if step.workflow.topic.name not in automatic]
    waiting = [step for step in steps if step.state == "waiting"]
    if by_hand and not has_any_entry(situation.planner.session):
        return "due", "Nothing has loaded yet", "See what is due with kms plan, and load it with kms run."
    if behind := [s for s in by_hand if s.state == "due" and s.workflow.topic.deadline_of(s.day) < now]:
        topic = behind[0].workflow.topic
        detail = (
            f"{_count(behind)} of {_topics(behind)} could run, since {topic.calendar.label(behind[0].day)}"
        )
        return (
            "late",
            "Behind: days are not loaded",
            f"{detail}, and nothing runs. {_how_to_load(situation, topic.name)}",
        )
    if ready and not by_hand:
        return (
            "due",
            "Not finished yet",
            f"What is due in {_topics(ready)} will load at the next tick of the sensor.",
        )
    if waiting:
        first = min(waiting, key=lambda step: step.workflow.topic.deadline_of(step.day))
        topic = first.workflow.topic
        until = f"{topic.deadline_of(first.day).astimezone(topic.zone):%Y-%m-%d %H:%M} {topic.timezone}"
        what = f"{topic.name}/{first.workflow.subtopic} of {topic.calendar.label(first.day)}"
        return "waiting", "Waiting for deliveries", f"{what} is awaited until {until}."
    how = f" {_how_to_load(situation, by_hand[0].workflow.topic.name)}" if by_hand else ""
    return "due", "Not finished yet", f"{_count(steps)} of {_topics(steps)} to go.{how}"


def _how_to_load(situation: Situation, topic: str) -> str:
    if topic in situation.paused:
        return f"Go on with kms run {topic}."
    if tick := situation.ticks.get(topic):
        last = f"The sensor {topic}_due last ticked at {tick.at.astimezone(UTC):%Y-%m-%d %H:%M} UTC."
        return f"{last} Start kms up and check that the sensor is on, or use kms run."
    return "Start kms up, or use kms run."


def _topics(items: Sequence[Alert | Diagnosis]) -> str:
    return ", ".join(dict.fromkeys(item.workflow.topic.name for item in items))


def _count(steps: Sequence[Diagnosis]) -> str:
    return f"{len(steps):,} load{'s' * (len(steps) != 1)}"
