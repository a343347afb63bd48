"""What is open right now: the plan, its faults, and the changed deliveries that wait for a person."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kms_pipeline.quality.news import News, changed_deliveries
from kms_pipeline.runner.faults import faults
from kms_pipeline.runner.plan import Planned
from kms_pipeline.runner.survey import Survey
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.secrets import redact
from kms_pipeline.warehouse.session import Session


@dataclass(frozen=True)
class Standing:
    now: datetime
    steps: list[Planned]
    news: list[News]


def read_standing(session: Session, project: Project, now: datetime) -> Standing:
    survey = Survey(session, project, project.graphs.values(), now=now)
    steps, news = list(survey.steps()), []
    for graph in project.graphs.values():
        own = [step for step in steps if step.workflow.topic is graph.topic]
        news += [item for item, _ in faults(survey, graph, own) if item.kind != "blocked"]
        news += changed_deliveries(session, graph)
    return Standing(now, steps, news)


def news_record(item: News) -> dict[str, Any]:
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
