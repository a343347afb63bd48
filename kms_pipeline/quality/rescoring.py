"""Scores a table's past deliveries in memory, each by those before it, as their loads would have."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date

from kms_pipeline.parse.delivery import read_delivery
from kms_pipeline.quality.anomalies import profiled_columns, score_period
from kms_pipeline.quality.forecast import periods_needed
from kms_pipeline.quality.profile import MIN_ROWS, Profiler
from kms_pipeline.quality.same_bytes import same_bytes_since
from kms_pipeline.quality.statistics import ROWS, Statistic
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.forecasts import Past, Score, read_past
from kms_pipeline.state.log import read_log
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive


def rescore(stage: Workflow, deliveries: Iterable[Past]) -> Iterator[tuple[Past, dict[str, Score]]]:
    """The deliveries are in order. What was flagged when they loaded plays no part."""
    calendar = stage.topic.calendar
    done: dict[date, Past] = {}
    last_with_bytes: dict[tuple[str, ...], date] = {}
    for now in deliveries:
        past = [done[period] for period in periods_needed(calendar, now.period) if period in done]
        same = last_with_bytes.get(now.checksums) if now.checksums else None
        is_repeat = same and same >= same_bytes_since(calendar, now.period)
        scores = score_period(
            stage, now, past, calendar.distance(same, now.period) if same and is_repeat else 0
        )
        done[now.period] = replace(
            now, flagged=frozenset(key for key, score in scores.items() if score.flagged)
        )
        last_with_bytes[now.checksums] = now.period
        yield now, scores


def read_deliveries(
    session: Session, stage: Workflow, archive: Archive, warn: Callable[[str], None]
) -> Iterator[Past]:
    """Each delivery that has been staged. One whose profile was not logged is profiled from the archive."""
    columns = [name for name in profiled_columns(stage) if not stage.table.columns[name].start]
    wanted = {ROWS, *(Statistic(name, "empty").key for name in columns)}
    log = read_log(session, [stage], date.min)
    for past in read_past(session, stage, None, date.min):
        version = log[stage, past.period].version
        if (
            version
            and not wanted <= past.values.keys()
            and past.values.get("stage_download_count", 0) >= MIN_ROWS
        ):
            try:
                past = replace(past, values={**past.values, **_profile(stage, past.period, version, archive)})
            except KmsError as error:
                warn(f"{stage.topic.calendar.label(past.period)}: only its counts are used: {error}")
        yield past


def _profile(stage: Workflow, period: date, version: InputVersion, archive: Archive) -> dict[str, float]:
    table = stage.table
    profiler = Profiler(table, profiled_columns(stage), stage.topic.calendar, period)
    # The delivery has loaded, so a column that it lacks was added to the spec later.
    optional = frozenset(table.columns) - set(table.key)
    zone = stage.topic.timezone
    for _, reading in read_delivery(
        version, archive.open, table, day=period, timezone=zone, optional=optional
    ):
        for batch in reading:
            profiler.add(batch.rows)
    return profiler.metrics()
