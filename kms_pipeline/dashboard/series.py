"""Numbers over time: one workflow's metrics with their bands, and every workflow's runtime and size."""

from collections.abc import Iterable
from datetime import date, timedelta
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd

from kms_pipeline.quality.anomalies import RUNTIME
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import newest_loaded

_OWN = "topic = :topic AND workflow = :workflow AND data_date >= :first"
# A skipped day's zeros are no measurements.
_WORKED = "success AND pin ->> 'skip' IS NULL"
_WEEK = 7
_SPARK_POINTS = 60


def read_series(session: Session, workflow: Workflow, first: date) -> dict[str, Any]:
    """Each list has one place for each day."""
    own = {"topic": workflow.topic.name, "workflow": workflow.name, "first": first}
    seconds = dict(
        session.rows(f"SELECT data_date, seconds FROM etl.etl_log WHERE {_OWN} AND {_WORKED}", **own)
    )
    days = sorted(seconds)
    logged = _by_day(
        session.rows(f"SELECT data_date, key, value::float8 FROM etl.monitoring_log WHERE {_OWN}", **own),
        ["value"],
    )
    bands = _by_day(
        session.rows(
            f"SELECT data_date, key, value, expected, low, high, flagged::int "
            f"FROM etl.forecasts WHERE {_OWN}",
            **own,
        ),
        ["value", "expected", "low", "high", "flagged"],
    )
    logged[RUNTIME] = pd.DataFrame({"value": pd.Series(seconds, dtype=float)})
    metrics = {}
    for key in dict.fromkeys([*workflow.metric_keys, *logged, *bands]):
        columns = {
            name: column for found in (bands, logged) if key in found for name, column in found[key].items()
        }
        if columns and days:
            bound = workflow.expect.get(key)
            metrics[key] = {str(name): _plain(column.reindex(days)) for name, column in columns.items()} | {
                "bounds": _plain(pd.Series([bound.min, bound.max], dtype=float)) if bound else []
            }
    return {"days": days, "metrics": metrics}


def _by_day(rows: list[tuple[Any, ...]], columns: list[str]) -> dict[str, pd.DataFrame]:
    frame = pd.DataFrame(rows, columns=["day", "key", *columns]).set_index("day")
    return {str(key): part[columns] for key, part in frame.groupby("key")}


def read_growth(session: Session, graphs: Iterable[Graph], first: date, days: int | None) -> dict[str, Any]:
    """The period counts back from each topic's newest loaded day."""
    topics = {}
    for graph in graphs:
        if newest := max(newest_loaded(session, graph.values()).values(), default=None):
            since = max(first, newest - timedelta(days=days - 1)) if days else first
            topics[graph.topic.name] = _topic_growth(session, graph, since)
    return {"topics": {name: growth for name, growth in topics.items() if growth["days"]}}


def _topic_growth(session: Session, graph: Graph, first: date) -> dict[str, Any]:
    rows = session.rows(
        f"""
        SELECT workflow, data_date::text, seconds, sizes.bytes, sizes.rows FROM etl.etl_log
        LEFT JOIN (
            SELECT workflow, data_date, max(value::float8) FILTER (WHERE key = ANY(:sizes)) AS bytes,
                   max(value::float8) FILTER (WHERE key = ANY(:counts)) AS rows
            FROM etl.monitoring_log
            WHERE topic = :topic AND workflow = ANY(:tables) AND data_date >= :first
              AND key = ANY(:sizes || :counts)
            GROUP BY 1, 2
        ) AS sizes USING (workflow, data_date)
        WHERE topic = :topic AND workflow = ANY(:names) AND data_date >= :first AND {_WORKED}
        ORDER BY data_date
        """,
        topic=graph.topic.name,
        names=list(graph),
        tables=[name for name, workflow in graph.items() if workflow.is_undoable],
        sizes=["raw_size_bytes", "refined_size_bytes", "sql_size_bytes"],
        counts=["raw_after_count", "refined_after_count"],
        first=first,
    )
    numbers = ["seconds", "bytes", "rows"]
    frame = pd.DataFrame(rows, columns=["workflow", "day", *numbers]).astype(dict.fromkeys(numbers, float))
    # A table keeps its size on the days on which nothing is delivered.
    sizes = frame.pivot(index="day", columns="workflow", values="bytes").ffill()
    return {
        "days": list(sizes.index),
        "seconds": _plain(frame.groupby("day")["seconds"].sum()),
        "bytes": _plain(sizes.sum(axis=1, min_count=1)),
        "workflows": {name: _workflow_growth(own) for name, own in frame.groupby("workflow")},
    }


def _workflow_growth(own: pd.DataFrame) -> dict[str, Any]:
    seconds, sizes, rows = own["seconds"], own["bytes"], own["rows"]
    span = (date.fromisoformat(own["day"].iloc[-1]) - date.fromisoformat(own["day"].iloc[0])).days or np.nan
    # Whole weeks are compared, since weekdays differ.
    early = seconds.iloc[:_WEEK].median() if len(seconds) >= 2 * _WEEK else np.nan
    figures = {
        "seconds": seconds.iloc[-1],
        "median": seconds.median(),
        "longest": seconds.max(),
        "trend": seconds.iloc[-_WEEK:].median() / (early or np.nan) - 1,
        "bytes": sizes.iloc[-1],
        "bytes_a_day": (sizes.iloc[-1] - sizes.iloc[0]) / span,
        "rows": rows.iloc[-1],
        "rows_a_day": (rows.iloc[-1] - rows.iloc[0]) / span,
    }
    thinned = own[["seconds", "bytes"]].groupby(np.arange(len(own)) * _SPARK_POINTS // len(own)).max()
    return dict(zip(figures, _plain(pd.Series(figures)), strict=True)) | {
        "seconds_line": _plain(thinned["seconds"]),
        "bytes_line": _plain(thinned["bytes"]),
    }


def _plain(values: "pd.Series[Any]") -> list[float | None]:
    return [_short(value) for value in values.to_numpy(float, na_value=np.nan).tolist()]


def _short(value: float) -> float | None:
    """For JSON, which has no word for what is not finite."""
    if not isfinite(value):
        return None
    if value.is_integer():
        return int(value)
    return round(value, 3) if abs(value) >= 1 else float(f"{value:.4g}")
