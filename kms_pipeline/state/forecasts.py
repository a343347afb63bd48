"""`etl.forecasts`: the band that each metric was compared with, and the past that bands are made from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from kms_pipeline.spec.calendar import first_day, hour_of
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import (
    NEWEST,
    STEP_COLUMNS,
    STEP_VALUES,
    THIS_STEP,
    THIS_WORKFLOW,
    Step,
    period_between,
    period_is,
    step_values,
)
from kms_pipeline.state.versions import InputVersion

RUNTIME = "runtime_seconds"

_OF_LOG = "(topic, workflow, data_date, hour) = (log.topic, log.workflow, log.data_date, log.hour)"
_CHECKSUMS = "jsonb_path_query_array(pin, '$.parts[*].sha256')"
_IS_CONTENT = "key ^@ 'content_'"


@dataclass(frozen=True)
class Score:
    value: float
    expected: float
    low: float
    high: float
    flagged: bool


@dataclass(frozen=True)
class Past:
    """What the logs say of a step that has loaded and was not skipped."""

    period: date
    values: Mapping[str, float]
    flagged: frozenset[str] = field(default_factory=frozenset)
    accepted: bool = False
    checksums: tuple[str, ...] = ()


def write_scores(
    session: Session, workflow: Workflow, period: date, scores: Mapping[str, Score], *, replace: bool = False
) -> None:
    if not scores and not replace:
        return
    session.run(
        f"DELETE FROM etl.forecasts WHERE {THIS_STEP};" * replace
        + f"""
        INSERT INTO etl.forecasts ({STEP_COLUMNS}, key, value, expected, low, high, flagged)
        SELECT {STEP_VALUES}, * FROM jsonb_to_recordset(:scores -> 'rows')
            AS (key text, value float8, expected float8, low float8, high float8, flagged boolean)
        """,
        **step_values(workflow, period),
        scores={"rows": [{"key": key, **vars(score)} for key, score in scores.items()]},
    )


def read_scores(session: Session, workflow: Workflow, period: date) -> dict[str, Score]:
    rows = session.rows(
        f"SELECT key, value, expected, low, high, flagged FROM etl.forecasts WHERE {THIS_STEP}",
        **step_values(workflow, period),
    )
    return {key: Score(*rest) for key, *rest in rows}


def read_flagged_contents(
    session: Session, graph: Graph, since: datetime | None, first: date, last: date
) -> dict[Step, dict[str, Score]]:
    """All scores of contents, for each delivery in which one is flagged."""
    rows = session.rows(
        f"""
        SELECT workflow, data_date, hour, scores.*
        FROM (SELECT DISTINCT topic, workflow, data_date, hour FROM etl.forecasts
              WHERE topic = :topic AND flagged AND {_IS_CONTENT} AND {period_between(first, last)}) AS flagged
        JOIN etl.etl_log AS log USING (topic, workflow, data_date, hour),
        LATERAL (SELECT key, value, expected, low, high, flagged FROM etl.forecasts
                 WHERE {_OF_LOG} AND {_IS_CONTENT}) AS scores
        WHERE workflow = ANY(:stages) AND success AND (update_date > :since) IS NOT FALSE
        ORDER BY data_date, hour, workflow
        """,
        topic=graph.topic.name,
        stages=[name for name, workflow in graph.items() if workflow.traits.reads_source],
        since=since,
    )
    scores: dict[Step, dict[str, Score]] = defaultdict(dict)
    for name, day, hour, key, *rest in rows:
        scores[graph[name], graph.topic.calendar.period(day, hour)][key] = Score(*rest)
    return scores


def read_past(
    session: Session,
    workflow: Workflow,
    periods: Sequence[date] | None,
    profiled_since: date | None = None,
) -> list[Past]:
    """These periods or all, in order, with their runtime and metrics.

    Only those from `profiled_since` on have their profile. A delivery counts as accepted if its raw was.
    """
    is_whole = period_is(">=", profiled_since) if profiled_since else "false"
    values = (
        f"SELECT json_object_agg(key, value) FROM etl.monitoring_log WHERE {_OF_LOG} AND value IS NOT NULL"
    )
    # Stage's counts sort after its profile, so the index can pass over that.
    without_profile = " AND key > 'stage'" * workflow.traits.reads_source
    # One probe for each period, however long the log is.
    wanted = f"""
        unnest(:days::date[], :hours::smallint[]) AS wanted (day, number),
        LATERAL (SELECT * FROM etl.etl_log WHERE {THIS_WORKFLOW} AND data_date = day AND hour = number LIMIT 1)
    """
    rows = session.rows(
        f"""
        SELECT data_date, hour, seconds,
               CASE WHEN {is_whole} THEN ({values}) ELSE ({values}{without_profile}) END,
               CASE WHEN {is_whole} OR accepted
                    THEN ARRAY(SELECT key FROM etl.forecasts WHERE {_OF_LOG} AND flagged) END,
               accepted OR {is_whole} AND EXISTS (
                   SELECT FROM etl.etl_log WHERE (topic, workflow, data_date, hour, pin, accepted)
                       = (log.topic, 'raw/' || log.subtopic, log.data_date, log.hour, log.pin, true)),
               CASE WHEN {is_whole} THEN {_CHECKSUMS} END
        FROM {"etl.etl_log" if periods is None else wanted} AS log
        WHERE {THIS_WORKFLOW} AND success AND pin ->> 'skip' IS NULL
        ORDER BY data_date, hour
        """,
        topic=workflow.topic.name,
        workflow=workflow.name,
        days="{" + ",".join(str(first_day(period)) for period in periods or ()) + "}",
        hours="{" + ",".join(str(hour_of(period)) for period in periods or ()) + "}",
    )
    return [
        Past(
            workflow.topic.calendar.period(day, hour),
            (values or {}) | {RUNTIME: seconds or 0.0},
            frozenset(flagged or ()),
            accepted,
            tuple(checksums or ()),
        )
        for day, hour, seconds, values, flagged, accepted, checksums in rows
    ]


def last_with_bytes(
    session: Session, stage: Workflow, checksums: Sequence[str], first: date, before: date
) -> date | None:
    """The latest period in this span whose delivery had these checksums."""
    rows = session.rows(
        f"""
        SELECT data_date, hour FROM etl.etl_log
        WHERE {THIS_WORKFLOW} AND {period_is(">=", first)} AND {period_is("<", before)} AND success
          AND {_CHECKSUMS} = to_jsonb(:checksums::text[])
        {NEWEST}
        """,
        **step_values(stage, before),
        checksums=list(checksums),
    )
    return stage.topic.calendar.period(*rows[0]) if rows else None


def has_let_in(session: Session, raw: Workflow, period: date, version: InputVersion) -> bool:
    """Whether raw has loaded these bytes for this period before. The log remembers that through a rewind."""
    stored = session.value(f"SELECT pin FROM etl.etl_log WHERE {THIS_STEP}", **step_values(raw, period))
    return bool(stored) and InputVersion.from_json(stored).checksums == version.checksums
