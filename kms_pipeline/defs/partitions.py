"""A topic's periods as Dagster's partitions, and which of them depend on each other across topics."""

from datetime import date, datetime
from math import ceil

import dagster as dg

from kms_pipeline.spec.calendar import Hour
from kms_pipeline.spec.topic import Topic

_HOUR_KEY = "%Y-%m-%dT%H"
_CRON = {
    "hour": "0 * * * *",
    "day": "0 0 * * *",
    "week": "0 0 * * {weekday}",
    "month": "0 0 1 * *",
    "quarter": "0 0 1 1,4,7,10 *",
    "year": "0 0 1 1 *",
}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS = {"day": (1, 1), "week": (7, 7), "month": (28, 31), "quarter": (90, 92), "year": (365, 366)}
# The length of the shortest and of the longest period.
_HOURS = {"hour": (1, 1)} | {every: (least * 24, most * 24) for every, (least, most) in _DAYS.items()}


def partition_key(period: date) -> str:
    """The period's start. When clocks go back, Dagster gives the second of two equal hours its UTC offset."""
    if isinstance(period, Hour):
        return period.strftime(_HOUR_KEY + "%z" * period.start.fold)
    return str(period)


def period_of(topic: Topic, key: str) -> date:
    return topic.calendar.period(datetime.fromisoformat(key))


def partitions_of(topic: Topic) -> dg.TimeWindowPartitionsDefinition:
    """A day has its partition once it is due. Other periods have theirs when they end, or begin if `lag` is 0."""
    start = partition_key(topic.start)
    end = partition_key(topic.calendar.next(topic.end)) if topic.end else None
    if topic.every == "day":
        return dg.DailyPartitionsDefinition(start, end, timezone=topic.timezone, end_offset=1 - topic.lag)
    return dg.TimeWindowPartitionsDefinition(
        start=start,
        end=end,
        fmt=_HOUR_KEY if topic.every == "hour" else "%Y-%m-%d",
        cron_schedule=_CRON[topic.every].format(weekday=topic.start.isoweekday() % 7),
        timezone=topic.timezone,
        end_offset=int(topic.lag == 0),
    )


def mapping_to(earlier: Topic, topic: Topic) -> dg.PartitionMapping:
    """Leads from a period of `topic` to those of `earlier` that it waits for.

    Where none of Dagster's mappings is exact, it leads to more of them, which still keeps a backfill in order.
    """
    same_periods = earlier.calendar.identity == topic.calendar.identity
    if earlier.timezone != topic.timezone:  # Dagster maps no windows of time across zones.
        return dg.IdentityPartitionMapping() if same_periods else dg.AllPartitionMapping()
    # A longer period counts only once it has ended, so the window is moved back by its length.
    (least, most), (own_least, own_most) = _HOURS[earlier.every], _HOURS[topic.every]
    if {earlier.every, topic.every} <= _MONTHS.keys():
        least = most = _MONTHS[earlier.every]
        own_least = own_most = _MONTHS[topic.every]
    return dg.TimeWindowPartitionMapping(
        start_offset=1 - ceil(most / own_least),
        end_offset=min(1 - least // own_most, 0),
        allow_nonexistent_upstream_partitions=True,
    )
