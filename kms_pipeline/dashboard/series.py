"""One workflow's metrics over time, with their bands."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from math import isfinite
from typing import Any

from kms_pipeline.quality.anomalies import RUNTIME
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.history import last_measured_before, read_runtimes, read_values

_FIELDS = ("value", "expected", "low", "high", "flagged")

Series = dict[str, list[float | None]]


def read_series(session: Session, workflow: Workflow, first: date) -> dict[str, Any]:
    """Each list has one place for each of `days`. `earlier` is the last measured period before them."""
    seconds = read_runtimes(session, workflow, first)
    found = by_key(list(seconds), read_values(session, workflow, first))
    found[RUNTIME] = found.get(RUNTIME, {}) | {"value": plain(seconds.values())}
    metrics = {}
    for key in dict.fromkeys([*workflow.metric_keys, *sorted(found)]) if seconds else ():
        if key in found:
            bound = workflow.expect.get(key)
            metrics[key] = found[key] | {"bounds": plain([bound.min, bound.max]) if bound else []}
    return {
        "days": list(seconds),
        "earlier": last_measured_before(session, workflow, first),
        "metrics": metrics,
    }


def by_key(periods: Sequence[date], rows: Iterable[tuple[Any, ...]]) -> dict[str, Series]:
    """Turns the rows of `read_values` into lists. A metric that has no band gets only `value`."""
    places = {period: place for place, period in enumerate(periods)}
    series: dict[str, Series] = defaultdict(lambda: defaultdict(lambda: [None] * len(periods)))
    for period, key, *values in rows:
        if (place := places.get(period)) is not None:
            for name, value in zip(_FIELDS, values, strict=True):
                if value is not None or name == "value":
                    series[key][name][place] = short(value)
    return {key: dict(fields) for key, fields in series.items()}


def plain(values: Iterable[float | None]) -> list[float | None]:
    return [short(value) for value in values]


def short(value: float | None) -> float | None:
    """Rounds a number for JSON, which has no word for what is not finite."""
    if value is None or not isfinite(value):
        return None
    if value == int(value):
        return int(value)
    return round(float(value), 3) if abs(value) >= 1 else float(f"{value:.4g}")
