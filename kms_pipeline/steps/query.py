"""The step of a `sql` workflow, and what it shares with refined: a table that takes a query's columns."""

from abc import abstractmethod

from kms_pipeline.spec.relations import Relations
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.values import enclosed
from kms_pipeline.state.shapes import last_fingerprint
from kms_pipeline.steps.base import Runnable
from kms_pipeline.steps.findings import DayRows, own_metrics
from kms_pipeline.tables.changes import is_refreshed
from kms_pipeline.tables.derived_shapes import fit_derived
from kms_pipeline.tables.refined import derived_columns, write_result
from kms_pipeline.tables.target import Target, as_delivered


class DerivedStep(Runnable):
    @property
    @abstractmethod
    def query(self) -> str | None:
        """In brackets. It is None where a Python function derives the rows."""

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
        target = self._target()
        columns = derived_columns(session, workflow, self.query, day)
        if target.key:
            scope = is_refreshed(target) if workflow.watches else "true"
            rows, copies = write_result(
                target, self.query, columns, scope if self._continues(target) else "true"
            )
            self.task.metrics = target.metrics(recount=self.task.recount, duplicate=copies)
        else:
            target.append(self.query, as_delivered(columns))
            target.refresh_statistics()
            rows = f"(SELECT * FROM {target.relation} WHERE {target.is_written})"
            self.task.metrics = {"sql_insert_count": target.counts.insert, **target.size()}
        self.task.metrics |= own_metrics(DayRows(session, workflow, day, workflow.name, rows))

    def _continues(self, target: Target) -> bool:
        """Whether the table holds this same query's result for the period before, so that changes are enough."""
        if self.task.after_undo and not self.session.rows(f"SELECT FROM {target.relation} LIMIT 1"):
            return False  # A rebuild from a baseline empties the table, and keeps the log of the earlier periods.
        previous = self.workflow.topic.calendar.previous(self.day)
        return last_fingerprint(self.session, self.workflow, self.day) == (
            previous,
            self.workflow.fingerprint,
        )
