"""The statistics of one column over time, with their bands."""

from datetime import date
from typing import Any

from kms_pipeline.dashboard.series import by_key
from kms_pipeline.quality.anomalies import profiled_columns
from kms_pipeline.quality.statistics import COPIES, PREFIX, ROWS, SAME_BYTES, SHARES, Statistic, parse_key
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.history import last_measured_before, read_runtimes, read_values

WHOLE_DELIVERY = "*"
"""It stands in place of a column's name for the statistics that belong to no column."""

_MOST_PERIODS = 400  # A wide table has thousands of statistics, and a report holds them all.


def columns_of(stage: Workflow) -> list[str]:
    columns = profiled_columns(stage)
    return [*columns, WHOLE_DELIVERY] if columns else []


def read_column(session: Session, stage: Workflow, column: str, first: date) -> dict[str, Any]:
    """Each list has one place for each of `days`."""
    periods = list(read_runtimes(session, stage, first))[-_MOST_PERIODS:]
    prefixes = [ROWS, COPIES, SAME_BYTES] if column == WHOLE_DELIVERY else [f"{PREFIX}{column}_"]
    found = by_key(periods, read_values(session, stage, periods[0], prefixes)) if periods else {}
    statistics = {
        key: found[key] | {"label": statistic.label, "is_share": statistic.is_share}
        for key in sorted(found)
        if (statistic := parse_key(stage.table, key)) and (statistic.column or WHOLE_DELIVERY) == column
    }
    # A profile leaves out the shares that are zero, and a chart has to show them.
    lists = {key: found[key]["value"] for key in statistics}
    profiled = [
        place for place in range(len(periods)) if any(own[place] is not None for own in lists.values())
    ]
    for key in lists.keys() & {Statistic(column, name).key for name in SHARES.keys() - {"new"}}:
        for place in profiled:
            lists[key][place] = lists[key][place] or 0
    return {"days": periods, "earlier": last_measured_before(session, stage, first), "statistics": statistics}
