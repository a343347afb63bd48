"""`etl.forecasts`: the band that each metric was compared with, and the past that bands are made from."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import THIS_STEP, step_values

RUNTIME = "runtime_seconds"


@dataclass(frozen=True)
class Score:
    value: float
    expected: float
    low: float
    high: float
    flagged: bool


def write_scores(session: Session, workflow: Workflow, day: date, scores: Mapping[str, Score]) -> None:
    session.run(
        """
        INSERT INTO etl.forecasts (topic, workflow, data_date, key, value, expected, low, high, flagged)
        SELECT :topic, :workflow, :day, * FROM jsonb_to_recordset(:scores -> 'rows')
            AS (key text, value float8, expected float8, low float8, high float8, flagged boolean)
        """,
        **step_values(workflow, day),
        scores={"rows": [{"key": key, **vars(score)} for key, score in scores.items()]},
    )


def read_scores(session: Session, workflow: Workflow, day: date) -> dict[str, Score]:
    rows = session.rows(
        f"SELECT key, value, expected, low, high, flagged FROM etl.forecasts WHERE {THIS_STEP}",
        **step_values(workflow, day),
    )
    return {key: Score(*rest) for key, *rest in rows}


def read_past(
    session: Session, workflow: Workflow, first: date, day: date, keys: list[str]
) -> dict[date, dict[str, float]]:
    """The runtime and these metrics, for each earlier day that has loaded and was not skipped."""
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
        first=first,
        keys=keys,
        runtime=RUNTIME,
    )
    days: dict[date, dict[str, float]] = defaultdict(dict)
    for d, key, value in rows:
        days[d][key] = value
    return {d: values for d, values in days.items() if RUNTIME in values}
