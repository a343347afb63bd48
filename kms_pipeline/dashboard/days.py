"""One page of periods: each step's state, its alerts, and its first rejects."""

from collections import defaultdict
from datetime import date
from typing import Any

from kms_pipeline.alerts.alert import Alert
from kms_pipeline.alerts.diagnosis import Diagnosis, Remedy
from kms_pipeline.alerts.situation import Situation, not_repeated_alerts
from kms_pipeline.alerts.warnings import warnings
from kms_pipeline.dashboard.contents import WHOLE_DELIVERY
from kms_pipeline.dashboard.timeline import Timeline
from kms_pipeline.quality.statistics import parse_key
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.state.history import read_reject_samples, read_runs
from kms_pipeline.state.loaded_steps import LoadedSteps

_REJECTS_SHOWN = 20
_LONGEST_RECORD = 300
# An alert of one of these kinds describes a state of that name. Any other kind is a warning.
_STATE_KINDS = ("failed", "late", "blocked", "waiting", "skipped", "not_repeated")


def read_days(situation: Situation, timeline: Timeline, last: date) -> dict[str, Any]:
    """`before` and `after` are the periods next to the page, if there are any."""
    calendar, first = timeline.calendar, timeline.page_start(last)
    return {
        "days": calendar.between(first, last),
        "before": calendar.previous(first) if first > timeline.first else None,
        "after": calendar.next(last) if last < timeline.last else None,
        "topics": {graph.topic.name: _topic(situation, graph, first, last) for graph in timeline.graphs},
    }


def alert_record(alert: Alert) -> dict[str, Any]:
    """`advice` and `command` repeat the last remedy that has a command."""
    last = next((remedy for remedy in reversed(alert.remedies) if remedy.command), Remedy("See"))
    statistic = parse_key(alert.workflow.table, alert.metric) if alert.kind == "contents" else None
    return {
        "topic": alert.workflow.topic.name,
        "workflow": alert.workflow.name,
        "subtopic": alert.workflow.subtopic,
        "day": alert.day,
        "kind": alert.kind,
        "state": alert.kind if alert.kind in _STATE_KINDS else "warning",
        "text": redact(alert.text),
        "blocks": alert.blocks,
        **_remedy_record(last),
        "remedies": [_remedy_record(remedy) for remedy in alert.remedies],
        "metric": alert.metric,
        "column": statistic and (statistic.column or WHOLE_DELIVERY),
    }


def _remedy_record(remedy: Remedy) -> dict[str, str]:
    return {"advice": remedy.advice, "command": remedy.command}


def _topic(situation: Situation, graph: Graph, first: date, last: date) -> dict[str, Any]:
    session = situation.planner.session
    cells, runs = situation.grid(graph, first, last), read_runs(session, graph, first, last)
    alerts = [a for a in situation.open_alerts if a.workflow.topic is graph.topic and first <= a.day <= last]
    alerts += warnings(LoadedSteps(session, graph, first=first, last=last))
    rejects = read_reject_samples(
        session, graph, first, last, rows=_REJECTS_SHOWN, characters=_LONGEST_RECORD
    )
    warned = {(alert.workflow, alert.day) for alert in alerts if alert.kind not in _STATE_KINDS}
    warned |= {step for step, sample in rejects if sample["loaded"]}
    explained = {
        (alert.workflow, alert.day) for alert in alerts if alert.kind in ("failed", "late", "waiting")
    }
    steps: dict[str, dict[str, Any]] = defaultdict(dict)
    for (workflow, day), cell in cells.items():
        record = runs.get(cell.step, {}) | {"state": _state(cell, cell.step in warned), "reason": None}
        if details := record.pop("details", None):
            record["details"] = redact(details)
        if cell.step not in explained:
            record["reason"] = cell.reason or None
            record |= {"remedies": [_remedy_record(r) for r in cell.remedies]} if cell.remedies else {}
        steps[str(day)][workflow.name] = record
    return {
        "steps": steps,
        "news": [alert_record(alert) for alert in [*alerts, *not_repeated_alerts(cells.values())]],
        "rejects": [{"day": day, "workflow": workflow.name, **sample} for (workflow, day), sample in rejects],
    }


def _state(cell: Diagnosis, has_warning: bool) -> str:
    """A step behind a delivery that is only awaited must not look like an error each morning."""
    if cell.cause and not cell.needs_attention:
        return "waiting"
    if has_warning and cell.state in ("success", "skipped"):
        return "warning"
    return "ok" if cell.state == "success" else cell.state
