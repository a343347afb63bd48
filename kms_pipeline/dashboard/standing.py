"""What is open right now: the plan, its faults, and the changed deliveries that wait for a person."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kms_pipeline.alerts.failures import faults
from kms_pipeline.alerts.warnings import Alert, changed_deliveries
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.planner import Planner
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.secrets import redact
from kms_pipeline.sql.session import Session


@dataclass(frozen=True)
class Standing:
    now: datetime
    steps: list[Planned]
    news: list[Alert]


def read_standing(session: Session, project: Project, now: datetime) -> Standing:
    planner = Planner(session, project, project.graphs.values(), now=now)
    steps, news = list(planner.steps()), []
    for graph in project.graphs.values():
        own = [step for step in steps if step.workflow.topic is graph.topic]
        news += [item for item, _ in faults(planner, graph, own) if item.kind != "blocked"]
        news += changed_deliveries(session, graph)
    return Standing(now, steps, news)


def news_record(item: Alert) -> dict[str, Any]:
    return {
        "topic": item.workflow.topic.name,
        "workflow": item.workflow.name,
        "subtopic": item.workflow.subtopic,
        "day": item.day,
        "kind": item.kind,
        "state": item.kind if item.is_fault else "warning",
        "text": redact(item.text),
        "blocks": item.blocks,
        "advice": item.advice,
        "command": item.command,
        "metric": item.metric,
    }
