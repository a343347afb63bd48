"""The answers of `/health` and `/metrics`."""

from collections import Counter
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from kms_pipeline.alerts.outbox import count_stuck
from kms_pipeline.alerts.situation import Situation
from kms_pipeline.spec.project import Project
from kms_pipeline.sql.session import Session
from kms_pipeline.state.history import read_newest
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.ticks import read_ticks

_OPEN_STATES = ("failed", "late", "blocked", "waiting", "running", "due", "stale")


def read_health(session: Session, project: Project, *, sensors_are_due: bool) -> dict[str, Any]:
    """Says whether the service works. A late or failed load is no reason to restart it, and does not count."""
    migrate(session)
    ticks = read_ticks(session)
    sensors = {
        name: {
            "ticks": bool(tick and tick.is_recent),
            "last_tick": tick and tick.at.isoformat(timespec="seconds"),
        }
        for name in project.graphs
        for tick in [ticks.get(name)]
    }
    silent = [f"{name}_due" for name, sensor in sensors.items() if sensors_are_due and not sensor["ticks"]]
    error = f"These sensors do not tick: {', '.join(silent)}." if silent else None
    return {"status": "failing" if error else "ok", "error": error, "warehouse": True, "sensors": sensors}


def metrics_text(situation: Situation | None) -> bytes:
    """Pass None if the warehouse cannot be reached."""
    registry = CollectorRegistry()
    up = Gauge("kms_warehouse_up", "1 if the warehouse answers.", registry=registry)
    up.set(situation is not None)
    if situation:
        _add_topics(registry, situation)
        _add_workflows(registry, situation)
    return generate_latest(registry)


def _add_topics(registry: CollectorRegistry, situation: Situation) -> None:
    def gauge(name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"kms_{name}", text, ["topic", *labels], registry=registry)

    planner = situation.planner
    steps = gauge("steps", "The steps that are in this state.", "state")
    due = gauge("due_period_end_timestamp_seconds", "The end of the newest period that is due.")
    ticking = gauge("sensor_ticking", "1 if the topic's sensor has ticked recently.")
    ticked = gauge("sensor_last_tick_timestamp_seconds", "When the topic's sensor last ticked.")
    paused = gauge("topic_paused", "1 from kms rewind until the next kms run.")
    stuck = gauge("unsent_digests", "The digests that a channel has not taken.")
    counts = Counter((step.workflow.topic.name, step.state) for step in situation.steps)
    for name, graph in planner.project.graphs.items():
        for state in _OPEN_STATES:
            steps.labels(name, state).set(counts[name, state])
        due.labels(name).set(graph.topic.calendar.window(planner.last_days[name])[1].timestamp())
        tick = situation.ticks.get(name)
        ticking.labels(name).set(bool(tick and tick.is_recent))
        if tick:
            ticked.labels(name).set(tick.at.timestamp())
        paused.labels(name).set(name in situation.paused)
        stuck.labels(name).set(count_stuck(planner.session, planner.project, graph))


def _add_workflows(registry: CollectorRegistry, situation: Situation) -> None:
    def gauge(name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"kms_{name}", text, ["topic", "workflow", *labels], registry=registry)

    loaded = gauge("loaded_period_end_timestamp_seconds", "The end of the workflow's newest loaded period.")
    runtime = gauge("runtime_seconds", "How long the newest period that did work has taken.")
    values = gauge("workflow_metric", "The counts and own metrics of the newest period that did work.", "key")
    planner = situation.planner
    for (workflow, day), row in read_newest(planner.session, planner.project.graphs.values()):
        labels = workflow.topic.name, workflow.name
        loaded.labels(*labels).set(workflow.topic.calendar.window(day)[1].timestamp())
        if row["seconds"] is not None:
            runtime.labels(*labels).set(row["seconds"])
        for key, value in (row["metrics"] or {}).items():
            if value is not None:
                values.labels(*labels, key).set(value)
