"""Every workflow's runtime and every table's size, and how they grow."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from kms_pipeline.dashboard.series import plain
from kms_pipeline.spec.calendar import first_day
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.history import read_sizes
from kms_pipeline.state.log import newest_loaded

_NUMBERS = ["seconds", "bytes", "rows"]
# The trend compares so many periods at each end: whole weeks, since weekdays differ, or else three.
_COMPARED = {"hour": 7 * 24, "day": 7}
_SPARK_POINTS = 60


def read_growth(
    session: Session, graphs: Iterable[Graph], firsts: Mapping[str, date], days: int | None
) -> dict[str, Any]:
    """`days` counts back from each topic's newest loaded period, but not past the topic's entry in `firsts`."""
    topics = {}
    for graph in graphs:
        topic = graph.topic
        if newest := max(newest_loaded(session, graph.values()).values(), default=None):
            first = firsts[topic.name]
            since = max(first, topic.calendar.days_before(newest, days - 1)) if days else first
            topics[topic.name] = _topic_growth(session, graph, since)
    return {"topics": {name: growth for name, growth in topics.items() if growth["workflows"]}}


def _topic_growth(session: Session, graph: Graph, first: date) -> dict[str, Any]:
    """A table keeps its size while nothing is delivered, also if its last load was before `first`."""
    calendar = graph.topic.calendar
    rows = [
        (w.name, str(first_day(day)), calendar.window(day)[0].timestamp(), day >= first, *row.values())
        for (w, day), row in read_sizes(session, graph, first)
    ]
    frame = pd.DataFrame(rows, columns=["workflow", "day", "start", "shown", *_NUMBERS])
    frame = frame.astype({"shown": bool, **dict.fromkeys(_NUMBERS, float)})
    seconds = frame[frame["shown"]].groupby("day")["seconds"].sum()
    sizes = frame.groupby(["day", "workflow"])["bytes"].last().unstack().ffill()
    compared = _COMPARED.get(calendar.every, 3)
    return {
        "days": list(seconds.index),
        "seconds": plain(seconds),
        "bytes": plain(sizes.sum(axis=1, min_count=1).reindex(seconds.index)),
        "workflows": {name: _workflow_growth(own, compared) for name, own in frame.groupby("workflow")},
    }


def _workflow_growth(loads: pd.DataFrame, compared: int) -> dict[str, Any]:
    newest, own = loads.iloc[-1], loads[loads["shown"]]
    figures = dict.fromkeys(["seconds", "median", "longest", "trend", "bytes_a_day", "rows_a_day"], np.nan)
    if len(own):
        seconds, oldest = own["seconds"], own.iloc[0]
        days = (newest["start"] - oldest["start"]) / 86400 or np.nan
        early = seconds.iloc[:compared].median() if len(seconds) >= 2 * compared else np.nan
        figures = {
            "seconds": newest["seconds"],
            "median": seconds.median(),
            "longest": seconds.max(),
            "trend": seconds.iloc[-compared:].median() / (early or np.nan) - 1,
            "bytes_a_day": (newest["bytes"] - oldest["bytes"]) / days,
            "rows_a_day": (newest["rows"] - oldest["rows"]) / days,
        }
    figures |= {"bytes": newest["bytes"], "rows": newest["rows"]}
    thinned = own[["seconds", "bytes"]].groupby(np.arange(len(own)) * _SPARK_POINTS // max(len(own), 1)).max()
    lines = {"seconds_line": plain(thinned["seconds"]), "bytes_line": plain(thinned["bytes"])}
    return dict(zip(figures, plain(figures.values()), strict=True)) | lines
