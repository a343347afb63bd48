"""A source that is a query on another database."""

from datetime import date

from kms_pipeline.sources.base import Source
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.listing import Listing


class QuerySource(Source):
    @staticmethod
    def feeds(stage: Workflow) -> bool:
        return stage.table.query is not None

    def archive(self, session: Session, day: date, listing: Listing) -> InputVersion:
        from kms_pipeline.sources.database import fetch  # It imports Arrow, which is slow.

        return InputVersion((fetch(self.project, self.topic, self.stage.subtopic, day, self.stage.timeout),))

    def check(self) -> None:
        from kms_pipeline.sources.database import check

        check(self.project, self.topic, self.stage.subtopic)
