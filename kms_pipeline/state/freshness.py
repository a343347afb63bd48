"""A query for other tools, which tells from the log until when a table is up to date."""

from datetime import time, timedelta

from kms_pipeline.spec.calendar import WEEKDAYS, Hour
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.values import literal


def next_deadline_query(workflow: Workflow) -> str:
    """Selects the deadline of the first period that the workflow still has to load after its newest delivery.

    Public holidays and other periods without a delivery are read from the log, so the text never goes out of
    date. After the workflow's `end` there is no such period, and it selects a day in the year 9999.
    """
    topic = workflow.topic
    is_hourly = topic.every == "hour"
    step = "interval '3 months'" if topic.every == "quarter" else f"interval '1 {topic.every}'"
    start, end = (
        f"timestamptz '{period.start}'" if isinstance(period, Hour) else f"timestamp '{period}'"
        for period in (workflow.start, workflow.end)
    )
    conditions = ["period NOT IN (SELECT period FROM log WHERE skip = 'idle')"]
    last = f"greatest(max(period) + {step}, {start})"
    if weekdays := _weekdays(workflow):
        local = f"period AT TIME ZONE {literal(topic.timezone)}" if is_hourly else "period"
        conditions.append(f"extract(isodow FROM {local}) IN ({', '.join(map(str, weekdays))})")
        last += " + interval '7 days'"
    if workflow.end:
        conditions.append(f"period <= {end}")
    return "\n".join(
        [
            "WITH log AS (",
            f"  SELECT {'period_start' if is_hourly else 'data_date::timestamp'} AS period,"
            " coalesce(pin ->> 'skip', '') AS skip FROM etl.etl_log",
            f"  WHERE topic = {literal(topic.name)} AND workflow = {literal(workflow.name)} AND success",
            "), ahead AS (",
            "  SELECT generate_series(",
            f"    greatest(max(period) FILTER (WHERE skip NOT IN ('idle', 'missed')) + {step}, {start}),",
            f"    {last}, {step}) AS period FROM log",
            ")",
            f"SELECT coalesce({_deadline(topic, f'min(period) + {step}')}, '9999-01-01 00:00+00')",
            f"FROM ahead WHERE {' AND '.join(conditions)}",
        ]
    )


def _weekdays(workflow: Workflow) -> list[int]:
    """The ISO numbers of the weekdays that have a delivery. It is empty if all of them can have one."""
    days = workflow.table.days if workflow.is_layer else ()
    named = WEEKDAYS[:5] if "business" in days else days
    numbers = [number for number, name in enumerate(WEEKDAYS, 1) if name in named]
    return numbers if len(numbers) < len(WEEKDAYS) else []


def _deadline(topic: Topic, end: str) -> str:
    """`Topic.deadline_of` in SQL, for the period that ends at `end`."""
    if topic.every == "hour":
        allowed = topic.deadline if isinstance(topic.deadline, timedelta) else timedelta(hours=1)
        return f"{end} + interval '{allowed.total_seconds():.0f} seconds'"
    clock = f"{topic.deadline:%H:%M}" if isinstance(topic.deadline, time) else "24:00"
    return f"({end} + interval '{topic.lag - 1} days +{clock}') AT TIME ZONE {literal(topic.timezone)}"
