"""Whether a hub has a day's delivery for an instance."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime

from kms_pipeline.hub.connection import batches_of
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.storage.listing import Listing, find


def listings_of(project: Project, stage: Workflow, days: Sequence[date]) -> dict[date, Listing]:
    """Of the table's source, whether that is a hub or not."""
    listings = find(project, stage.topic, stage.table, days)
    if not stage.topic.hub_of(stage.table):
        return listings
    with batches_of(project, stage) as batches:
        held = batches.offers()
    absent = "nothing has been pushed to the hub for this day"
    return {
        day: listing if _is_ready(stage, day, held) else replace(listing, waits_for=absent)
        for day, listing in listings.items()
    }


def _is_ready(stage: Workflow, day: date, held: list[tuple[date, str]]) -> bool:
    """A day with no rows is no empty delivery, unless an empty file was pushed or the table is replicated."""
    table, topic, now = stage.table, stage.topic, datetime.now(UTC)
    if any(on == day or (kind == "replicated" and now >= topic.window(day)[1]) for on, kind in held):
        return True
    earlier = {kind for on, kind in held if kind != "replicated" and stage.start <= on < day}
    if table.is_reference_file:
        return bool(earlier)
    # What came too late for its own day must not wait for a delivery that need never come.
    retryable = "any" in table.days or (table.missing == "skip" and now >= topic.deadline_of(day))
    return ("inserted" in earlier and table.delivery != "full") or ("pushed" in earlier and retryable)
