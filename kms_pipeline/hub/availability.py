"""Which periods a hub has a delivery for."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from kms_pipeline.hub.batches import FeedFacts
from kms_pipeline.hub.connection import batches_of
from kms_pipeline.hub.definition import is_snapshot
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow


def waits_for(project: Project, stage: Workflow, periods: Sequence[date]) -> dict[date, str]:
    """The periods that cannot be pulled yet, each with the reason.

    A period with no rows is no empty delivery, unless an empty file was pushed or the table is replicated.
    """
    with batches_of(project, stage) as batches:
        facts, held = batches.facts, batches.offers(min(periods, default=date.max))
    present = {period for period, _ in held}
    firsts: dict[str, date] = {}
    for period, kind in held:
        if period and period >= stage.start:
            firsts[kind] = min(period, firsts.get(kind, period))
    reason = f"nothing has been pushed to the hub for this {stage.topic.every}"
    if facts.stopped:
        reason = f"the hub's subscription {facts.stopped}. Its owner sees more with: kms hub status"
    now, is_replicated = datetime.now(UTC), None in present and not facts.stopped
    return {
        period: reason
        for period in periods
        if period not in present
        and not (is_replicated and now >= stage.topic.calendar.window(period)[1])
        and not _takes_earlier_rows(stage, period, {k for k, first in firsts.items() if first < period}, now)
        and not (facts.start and period < facts.start)
        and not lacks_start(stage, facts)
    }


def lacks_start(stage: Workflow, facts: FeedFacts) -> bool:
    """Whether the table is made of deliveries that the hub cleaned up before this instance came."""
    table = stage.table
    builds_up = bool(table.key and not is_snapshot(table)) or table.is_reference_file
    return builds_up and facts.needs_start and not facts.start


def _takes_earlier_rows(stage: Workflow, period: date, earlier: set[str], now: datetime) -> bool:
    """Rows that came too late for their own period must not wait for a delivery that need never come."""
    table = stage.table
    if table.is_reference_file:
        return bool(earlier)
    may_be_empty = (
        "any" in table.days
        or table.is_numbered
        or (table.missing == "skip" and now >= stage.topic.deadline_of(period))
    )
    return ("inserted" in earlier and not is_snapshot(table)) or ("pushed" in earlier and may_be_empty)
