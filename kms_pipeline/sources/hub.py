"""A source that is a hub."""

from collections.abc import Sequence
from datetime import date

from kms_pipeline.hub.availability import waits_for
from kms_pipeline.hub.pull import pull
from kms_pipeline.sources.base import History, Observation, Source
from kms_pipeline.spec.delivery import DATE_FIELD
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import IDLE, InputVersion
from kms_pipeline.storage.listing import Listing


class HubSource(Source):
    reads_again = "never"

    @staticmethod
    def feeds(stage: Workflow) -> bool:
        return stage.topic.hub_of(stage.table) is not None

    def listings(self, days: Sequence[date]) -> dict[date, Listing]:
        reasons = waits_for(self.project, self.stage, days)
        return {day: Listing(waits_for=reasons.get(day)) for day in days}

    def archive(self, session: Session, day: date, listing: Listing) -> InputVersion:
        return pull(self.project, session, self.stage, day)

    def absent(self, history: History, listing: Listing) -> Observation:
        """A period in which no numbered batch was pushed is skipped, unless the names hold the period too."""
        is_due = self.topic.deadline is None or history.now >= self.topic.deadline_of(history.day)
        if self.table.is_numbered and not DATE_FIELD.search(self.table.file or "") and is_due:
            return Observation(IDLE)
        return super().absent(history, listing)
