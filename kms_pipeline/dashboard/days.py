"""A stretch of days: each step's state, what there is to say about it, and its first rejects."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import Any

from kms_pipeline.alerts.warnings import warnings
from kms_pipeline.dashboard.standing import Standing, news_record
from kms_pipeline.planning.plan import Planned
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.topic import days_between
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session

_REJECTS_SHOWN = 20
_LONGEST_RECORD = 300


def read_days(
    session: Session, graphs: Iterable[Graph], standing: Standing, first: date, last: date
) -> dict[str, Any]:
    topics = {graph.topic.name: _topic(session, graph, standing, first, last) for graph in graphs}
    return {"days": days_between(first, last), "topics": topics}


def _topic(session: Session, graph: Graph, standing: Standing, first: date, last: date) -> dict[str, Any]:
    span = {"topic": graph.topic.name, "names": list(graph), "first": first, "last": last}
    steps: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for step in session.records(
        """
        SELECT data_date::text AS day, workflow, seconds, attempts, run_id AS run, pin ->> 'reason' AS reason,
               CASE WHEN success AND status <> 'skipped' THEN 'ok' ELSE 'skipped' END AS state
        FROM etl.etl_log
        WHERE topic = :topic AND workflow = ANY(:names) AND data_date BETWEEN :first AND :last
          AND status <> 'rewound'
        """,
        **span,
    ):
        day, workflow = step.pop("day"), step.pop("workflow")
        steps[day][workflow] = step
    # A step that has not succeeded is planned, unless it is no longer wanted.
    for planned in standing.steps:
        if planned.workflow.topic is graph.topic and first <= planned.day <= last:
            state = _state(planned)
            steps[str(planned.day)][planned.workflow.name] |= {
                "state": state,
                "reason": redact(planned.reason),
            }
    news = [n for n in standing.news if n.workflow.topic is graph.topic and first <= n.day <= last]
    news += warnings(session, graph, first=first, last=last)
    for item in news:
        step = steps[str(item.day)][item.workflow.name]
        if item.is_fault:
            step |= {"state": item.kind, "reason": None}
        elif step.get("state") in ("ok", "skipped", None):
            step["state"] = "warning"
    # The log keeps the run that loaded a day. After a failed correction, the one that failed is of interest.
    for item in (item for item in news if item.kind == "failed"):
        steps[str(item.day)][item.workflow.name]["run"] = session.value(
            """
            SELECT run_id FROM etl.run_log WHERE (topic, workflow, data_date) = (:topic, :workflow, :day)
            ORDER BY id DESC LIMIT 1
            """,
            topic=graph.topic.name,
            workflow=item.workflow.name,
            day=item.day,
        )
    return {"steps": steps, "news": [news_record(item) for item in news], "rejects": _rejects(session, span)}


def _state(planned: Planned) -> str:
    """A step behind a delivery that is merely awaited must not look like a fault each morning."""
    if planned.cause and planned.cause.state not in ("failed", "late"):
        return "waiting"
    return "skipped" if planned.state == "idle" else planned.state


def _rejects(session: Session, span: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of a load that failed stand apart from those of the loaded day."""
    return session.records(
        """
        SELECT data_date AS day, workflow, loaded, total, (
            SELECT json_agg(json_build_array(file, line, column_name, reason, record) ORDER BY file, line)
            FROM (SELECT file, line, column_name, left(reason, :longest) AS reason,
                         left(record, :longest) AS record
                  FROM etl.rejects
                  WHERE (topic, data_date, workflow, loaded)
                      = (:topic, steps.data_date, steps.workflow, steps.loaded)
                  ORDER BY file, line LIMIT :shown) AS sample
        ) AS rows
        FROM (SELECT data_date, workflow, loaded, count(*) AS total FROM etl.rejects
              WHERE topic = :topic AND workflow = ANY(:names) AND data_date BETWEEN :first AND :last
              GROUP BY 1, 2, 3) AS steps
        ORDER BY day, workflow DESC, loaded
        """,
        **span,
        shown=_REJECTS_SHOWN,
        longest=_LONGEST_RECORD,
    )
