"""The step of a `sql` workflow, and what it shares with refined: a table that takes a query's columns."""

from kms_pipeline.spec.relations import Relations
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.values import enclosed
from kms_pipeline.steps.base import Runnable
from kms_pipeline.steps.findings import DayRows, own_metrics
from kms_pipeline.tables.refined import derived_columns
from kms_pipeline.tables.shapes import fit_derived
from kms_pipeline.tables.target import Target, as_delivered


class DerivedStep(Runnable):
    @property
    def query(self) -> str | None:
        """In brackets. It is None where a Python function derives the rows."""
        raise NotImplementedError

    def prepare(self) -> None:
        if query := self.query:
            columns = derived_columns(self.session, self.workflow, query, self.day)
            fit_derived(self.session, self.workflow, columns)

    def provide(self) -> None:
        if not stored_columns(self.session, Relations.of(self.workflow).refined):
            self.prepare()


class QueryStep(DerivedStep):
    @property
    def query(self) -> str:
        return enclosed(self.workflow.custom.sql or "")

    def run(self) -> None:
        session, workflow, day = self.session, self.workflow, self.day
        target = Target(session, workflow, day, self.work.run_id)
        target.append(self.query, as_delivered(derived_columns(session, workflow, self.query, day)))
        target.refresh_statistics()
        written = f"(SELECT * FROM {target.relation} WHERE _data_date = :day)"
        own = own_metrics(DayRows(session, workflow, day, workflow.name, written))
        self.task.metrics = {"sql_insert_count": target.counts.insert, **target.size(), **own}
