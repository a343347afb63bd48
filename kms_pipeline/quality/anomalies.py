"""Compares a step's metrics with their forecasts, stores the bands, and holds a flagged delivery back."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import Any

from kms_pipeline.quality.findings import explain
from kms_pipeline.quality.forecast import LARGEST, Band, Kind, forecast, periods_needed
from kms_pipeline.quality.limits import LimitError
from kms_pipeline.quality.same_bytes import same_bytes_since, score_same_bytes
from kms_pipeline.quality.statistics import PREFIX, ROWS
from kms_pipeline.spec.quality import Anomalies
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state import forecasts
from kms_pipeline.state.forecasts import RUNTIME, Past, Score
from kms_pipeline.state.metrics import Metrics
from kms_pipeline.state.pasts import Pasts
from kms_pipeline.state.versions import InputVersion

__all__ = ["RUNTIME", "UPDATE_SHARE", "admit_delivery", "describe", "score_step"]

UPDATE_SHARE = "raw_update_share"
# How many earlier profiles count. Days reach two month ends, and hours the same hour of last week.
PROFILED_PERIODS = {"hour": 192, "day": 64, "week": 56, "month": 26, "quarter": 16, "year": 12}

_SHARE_OF = ("raw_insert_count", "raw_update_count", "raw_unchanged_count")


def options_of(workflow: Workflow) -> Anomalies:
    return workflow.anomalies.within(workflow.topic.anomalies)


def profiled_columns(stage: Workflow) -> list[str]:
    options = options_of(stage)
    if not options.enabled or not options.columns:
        return []
    delivered = [name for name, column in stage.table.columns.items() if not column.value]
    return delivered if options.columns is True else [name for name in delivered if name in options.columns]


def score_step(
    session: Session,
    workflow: Workflow,
    period: date,
    metrics: Metrics,
    seconds: float,
    version: InputVersion | None,
    pasts: Pasts,
) -> None:
    """Uses earlier periods only, and none that was skipped."""
    if workflow.anomalies.enabled and not workflow.traits.only_checks:
        values = {key: value for key, value in metrics.items() if value is not None} | {RUNTIME: seconds}
        now = Past(period, values, checksums=version.checksums if version else ())
        forecasts.write_scores(session, workflow, period, _scores(session, workflow, now, pasts))


def admit_delivery(
    session: Session,
    graph: Graph,
    raw: Workflow,
    period: date,
    version: InputVersion,
    pasts: Pasts,
    *,
    accepted: bool,
    replayed: bool,
) -> None:
    """Runs before raw loads a delivery, and raises if `hold` keeps it out.

    A correction does not stage later periods again, and yet it changes the past that they were compared with.
    So a replay scores them anew, and its findings equal those of a clean load.
    """
    stage, options = graph.layer("stage", raw), options_of(raw)
    if not options.enabled or version.skip or not (replayed or options.hold):
        return
    for staged in forecasts.read_past(session, stage, [period], period):
        scores = _scores(session, stage, staged, pasts)
        forecasts.write_scores(session, stage, period, scores, replace=True)
        reasons = options.hold and not accepted and reasons_to_hold(stage, period, scores)
        if reasons and not forecasts.has_let_in(session, raw, period, version):
            raise LimitError(f"the delivery is held, because {'; '.join(reasons)}")


def reasons_to_hold(stage: Workflow, period: date, scores: Mapping[str, Score]) -> list[str]:
    """The findings about a delivery's contents, then its unusual counts. A slow stage is not its doing."""
    flagged = {
        key: s for key, s in scores.items() if s.flagged and key != RUNTIME and not key.startswith(PREFIX)
    }
    if "stage_download_count" in flagged:
        flagged.pop("stage_insert_count", None)
    return [
        *(finding.text for finding in explain(stage, period, scores)),
        *(describe(key, s.value, s.expected, s.low, s.high) for key, s in flagged.items()),
    ]


def describe(key: str, value: float, expected: float, low: float, high: float) -> str:
    def number(x: float) -> str:
        if key in (UPDATE_SHARE, RUNTIME):
            return f"{x:.0%}" if key == UPDATE_SHARE else f"{x:,.1f}"
        return f"{x:,.0f}" if key.endswith("_count") or abs(x) >= 100 else f"{x:.3g}"

    return f"{key} is {number(value)}, expected about {number(expected)} ({number(low)} to {number(high)})"


def _scores(session: Session, workflow: Workflow, now: Past, pasts: Pasts) -> dict[str, Score]:
    calendar, period = workflow.topic.calendar, now.period
    periods, profiled_since, periods_ago = periods_needed(calendar, period), None, 0
    if workflow.traits.reads_source:
        profiled_since = calendar.previous(period, PROFILED_PERIODS[calendar.every])
        if now.checksums and profiled_columns(workflow):
            same = forecasts.last_with_bytes(
                session, workflow, now.checksums, same_bytes_since(calendar, period), period
            )
            periods_ago = calendar.distance(same, period) if same else 0
    past = pasts.read(session, workflow, periods, profiled_since)
    return score_period(workflow, now, past, periods_ago)


def score_period(
    workflow: Workflow, now: Past, past: Sequence[Past], periods_ago: int = 0
) -> dict[str, Score]:
    """`past` is in order. `periods_ago` says when the same bytes were last delivered, if they were."""
    topic, sensitivity = workflow.topic, workflow.anomalies.sensitivity
    if workflow.traits.loads_delivery:
        now, *past = map(_with_update_share, (now, *past))
    scores, accepted = {}, [earlier for earlier in past if earlier.accepted]
    for key, kind in _kinds(workflow, now.values).items():
        band = abs(now.values.get(key, LARGEST)) < LARGEST and _forecast(
            tuple([(earlier.period, earlier.values[key]) for earlier in past if key in earlier.values]),
            now.period,
            kind=kind,
            sensitivity=sensitivity,
            region=topic.holidays,
            trials=_trials(now) if kind == "share" else None,
            calendar=topic.calendar,
            accepted=tuple(earlier.period for earlier in accepted if key in earlier.flagged),
        )
        if band:
            scores[key] = Score(now.values[key], **vars(band), flagged=band.flags(now.values[key]))
    if workflow.traits.reads_source and (columns := profiled_columns(workflow)):
        first = topic.calendar.previous(now.period, PROFILED_PERIODS[topic.calendar.every])
        recent = [earlier for earlier in past if earlier.period >= first]
        scores |= score_same_bytes(
            workflow.table, now.values.get("stage_insert_count", 0), periods_ago, recent
        )
        if ROWS in now.values:
            from kms_pipeline.quality.contents import score_contents  # It imports NumPy, which takes long.

            scores |= score_contents(workflow, columns, now.period, now.values, recent)
    return scores


@lru_cache(maxsize=32)
def _forecast(history: tuple[tuple[date, float], ...], period: date, **options: Any) -> Band | None:
    """Many of a table's counts have the same past, such as raw's and refined's inserts, or all that are zero."""
    return forecast(dict(history), period, **options)


def own_metric_keys(workflow: Workflow, metrics: Mapping[str, object]) -> list[str]:
    """A function or a command chooses the names of its metrics when it reports them."""
    return (
        [key for key in metrics if key != RUNTIME] if workflow.traits.is_external else list(workflow.metrics)
    )


def _kinds(workflow: Workflow, values: Mapping[str, float]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {
        f"{workflow.kind}_{n}_count": "count" for n in workflow.traits.forecast_counts.split()
    }
    kinds |= dict.fromkeys(own_metric_keys(workflow, values), "measure")
    return kinds | {UPDATE_SHARE: "share", RUNTIME: "seconds"}


def _trials(one: Past) -> int:
    return int(sum([one.values.get(key, 0) for key in _SHARE_OF]))


def _with_update_share(one: Past) -> Past:
    if not (trials := _trials(one)):
        return one
    values = {**one.values, UPDATE_SHARE: one.values["raw_update_count"] / trials}
    return Past(one.period, values, one.flagged, one.accepted)
