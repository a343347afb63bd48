"""A source that is a hub."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from kms_pipeline.hub.connection import batches_of
from kms_pipeline.hub.pull import pull
from kms_pipeline.sources.base import Source
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.listing import Listing


class HubSource(Source):
    reads_again = "never"

    @staticmethod
    def feeds(stage: Workflow) -> bool:
        return stage.topic.hub_of(stage.table) is not None

    def listings(self, days: Sequence[date]) -> dict[date, Listing]:
        with batches_of(self.project, self.stage) as batches:
            held = batches.offers()
        absent = Listing(waits_for="nothing has been pushed to the hub for this day")
        return {day: Listing() if _is_ready(self.stage, day, held) else absent for day in days}

    def archive(self, session: Session, day: date, listing: Listing) -> InputVersion:
        return pull(self.project, session, self.stage, day)


def _is_ready(stage: Workflow, day: date, held: list[tuple[date, str]]) -> bool:
    """A day with no rows is no empty delivery, unless an empty file was pushed or the table is replicated."""
    table, topic, now = stage.table, stage.topic, datetime.now(UTC)
    if any(on == day or (kind == "replicated" and now >= topic.calendar.window(day)[1]) for on, kind in held):
        return True
    earlier = {kind for on, kind in held if kind != "replicated" and stage.start <= on < day}
    if table.is_reference_file:
        return bool(earlier)
    # What came too late for its own day must not wait for a delivery that need never come.
    may_be_absent = "any" in table.days or (table.missing == "skip" and now >= topic.deadline_of(day))
    return ("inserted" in earlier and table.delivery != "full") or ("pushed" in earlier and may_be_absent)
