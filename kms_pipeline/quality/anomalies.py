"""Judges a step's metrics by their forecasts, and stores the bands."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from kms_pipeline.quality.forecast import HISTORY_DAYS, forecast
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import THIS_STEP, step_values
from kms_pipeline.state.metrics import Metrics

RUNTIME = "runtime_seconds"
UPDATE_SHARE = "raw_update_share"

_JUDGED = {
    "stage": "download insert duplicate reject",
    "raw": "insert update delete duplicate reject",
    "refined": "insert update delete duplicate",
    "sql": "insert",
}
_SHARE_OF = ("raw_insert_count", "raw_update_count", "raw_unchanged_count")


@dataclass(frozen=True)
class Judgement:
    value: float
    expected: float
    low: float
    high: float
    flagged: bool


def judge(session: Session, workflow: Workflow, day: date, metrics: Metrics, seconds: float) -> None:
    """Uses earlier days only, and none that was skipped."""
    if not workflow.anomalies.enabled or workflow.kind == "rules":
        return
    keys = [f"{workflow.kind}_{count}_count" for count in _JUDGED.get(workflow.kind, "").split()]
    days = _past(session, workflow, day, [*keys, *_SHARE_OF])
    days[day] = {key: value for key, value in metrics.items() if value is not None} | {RUNTIME: seconds}
    trials = {d: sum(values.get(key, 0) for key in _SHARE_OF) for d, values in days.items()}
    for d, values in days.items():
        if workflow.kind == "raw" and trials[d]:
            values[UPDATE_SHARE] = values["raw_update_count"] / trials[d]
    today = days.pop(day)
    judged = []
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
            judged.append({"key": key, "value": today[key], **vars(band), "flagged": band.flags(today[key])})
    if judged:
        session.run(
            """
            INSERT INTO etl.forecasts (topic, workflow, data_date, key, value, expected, low, high, flagged)
            SELECT :topic, :workflow, :day, * FROM jsonb_to_recordset(:judged -> 'rows')
                AS (key text, value float8, expected float8, low float8, high float8, flagged boolean)
            """,
            **step_values(workflow, day),
            judged={"rows": judged},
        )


def read_judgements(session: Session, workflow: Workflow, day: date) -> dict[str, Judgement]:
    rows = session.rows(
        f"SELECT key, value, expected, low, high, flagged FROM etl.forecasts WHERE {THIS_STEP}",
        **step_values(workflow, day),
    )
    return {key: Judgement(*rest) for key, *rest in rows}


def describe(key: str, value: float, expected: float, low: float, high: float) -> str:
    def number(x: float) -> str:
        return f"{x:.0%}" if key == UPDATE_SHARE else f"{x:,.1f}" if key == RUNTIME else f"{x:,.0f}"

    return f"{key} is {number(value)}, expected about {number(expected)} ({number(low)} to {number(high)})"


def _past(session: Session, workflow: Workflow, day: date, keys: list[str]) -> dict[date, dict[str, float]]:
    rows = session.rows(
        """
        SELECT data_date, :runtime, seconds FROM etl.etl_log
        WHERE topic = :topic AND workflow = :workflow AND data_date >= :first AND data_date < :day
          AND success AND pin ->> 'skip' IS NULL
        UNION ALL
        SELECT data_date, key, value::float8 FROM etl.monitoring_log
        WHERE topic = :topic AND workflow = :workflow AND data_date >= :first AND data_date < :day
          AND key = ANY(:keys)
        """,
        **step_values(workflow, day),
        first=day - timedelta(days=HISTORY_DAYS),
        keys=keys,
        runtime=RUNTIME,
    )
    days: dict[date, dict[str, float]] = defaultdict(dict)
    for d, key, value in rows:
        days[d][key] = value
    return {d: values for d, values in days.items() if RUNTIME in values}
