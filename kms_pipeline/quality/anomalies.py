"""Compares a step's metrics with their forecasts, and stores the bands."""

from datetime import date, timedelta
from typing import Literal

from kms_pipeline.quality.forecast import HISTORY_DAYS, forecast
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.forecasts import RUNTIME, Score, read_past, write_scores
from kms_pipeline.state.metrics import Metrics

__all__ = ["RUNTIME", "UPDATE_SHARE", "describe", "judge"]

UPDATE_SHARE = "raw_update_share"

_SCORED = {
    "stage": "download insert duplicate reject",
    "raw": "insert update delete duplicate reject",
    "refined": "insert update delete duplicate",
    "sql": "insert",
}
_SHARE_OF = ("raw_insert_count", "raw_update_count", "raw_unchanged_count")


def judge(session: Session, workflow: Workflow, day: date, metrics: Metrics, seconds: float) -> None:
    """Uses earlier days only, and none that was skipped."""
    if not workflow.anomalies.enabled or workflow.kind == "rules":
        return
    keys = [f"{workflow.kind}_{count}_count" for count in _SCORED.get(workflow.kind, "").split()]
    days = read_past(session, workflow, day - timedelta(days=HISTORY_DAYS), day, [*keys, *_SHARE_OF])
    days[day] = {key: value for key, value in metrics.items() if value is not None} | {RUNTIME: seconds}
    trials = {d: sum(values.get(key, 0) for key in _SHARE_OF) for d, values in days.items()}
    for d, values in days.items():
        if workflow.kind == "raw" and trials[d]:
            values[UPDATE_SHARE] = values["raw_update_count"] / trials[d]
    today = days.pop(day)
    scores = {}
    for key in [*keys, UPDATE_SHARE, *([] if workflow.kind == "stage" else [RUNTIME])]:
        kind: Literal["count", "share", "seconds"] = (
            "share" if key == UPDATE_SHARE else "seconds" if key == RUNTIME else "count"
        )
        band = key in today and forecast(
            {d: values[key] for d, values in days.items() if key in values},
            day,
            kind=kind,
            sensitivity=workflow.anomalies.sensitivity,
            region=workflow.topic.holidays,
            trials=int(trials[day]) if kind == "share" else None,
        )
        if band:
            scores[key] = Score(today[key], **vars(band), flagged=band.flags(today[key]))
    if scores:
        write_scores(session, workflow, day, scores)


def describe(key: str, value: float, expected: float, low: float, high: float) -> str:
    def number(x: float) -> str:
        return f"{x:.0%}" if key == UPDATE_SHARE else f"{x:,.1f}" if key == RUNTIME else f"{x:,.0f}"

    return f"{key} is {number(value)}, expected about {number(expected)} ({number(low)} to {number(high)})"
