"""A refined step: expressions, a query or a function derive rows from those that raw has changed."""

import threading
import traceback
from concurrent.futures import Future, wait
from dataclasses import replace

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relations
from kms_pipeline.sql.catalog import Columns, stored_columns
from kms_pipeline.sql.layouts import BOOKKEEPING
from kms_pipeline.state.metrics import Metrics, logged_rows
from kms_pipeline.steps.base import Written
from kms_pipeline.steps.findings import DayRows, check_findings, note_findings, own_metrics
from kms_pipeline.steps.query import DerivedStep
from kms_pipeline.tables import refined
from kms_pipeline.tables.derived_shapes import fit_derived
from kms_pipeline.tables.form import Counts, form_of
from kms_pipeline.tables.raw import Foreseen
from kms_pipeline.tables.stage import last_staged
from kms_pipeline.tables.target import Target
from kms_pipeline.tables.user_objects import is_constrained, may_read_tables, triggers_of
from kms_pipeline.usercode.commands import POLL_SECONDS
from kms_pipeline.usercode.functions import describe_exception, load_function


class RefinedStep(DerivedStep):
    @property
    def query(self) -> str | None:
        return refined.derivation(self.workflow, refined.changed_rows(self.workflow))

    def run(self) -> None:
        session, task, workflow, day = self.session, self.task, self.workflow, self.day
        options, of_raw = refined.options(workflow), task.pending.get(self.work.graph.layer("raw", workflow))
        changed = (
            of_raw.written()
            if of_raw and of_raw.is_pending
            else refined.gather_changed(session, workflow, day)
        )
        target, rows, columns = self._derive(changed)
        complete = not options.sql and not options.python
        copies = refined.one_row_per_key(target, rows, columns) if target.key and not complete else 0
        if target.key:
            refined.delete_refined(target, rows, changed, complete=complete)
        if task.written:
            target.counts.add(task.written.counts)
            target.counted = task.written.rows - target.counts.delete
        else:
            # Raw has written the period's rows in key order.
            refined.write_refined(target, rows, columns, complete=complete, ordered=complete)
        # Without a delivery of its own, the work should not grow with the table.
        is_quiet = task.version is None and (workflow.works_when_idle or workflow.table.repoints)
        derived = DayRows(session, workflow, day, workflow.subtopic, refined.delivered(target, rows))
        task.metrics = target.metrics(recount=task.recount and not is_quiet, duplicate=copies) | own_metrics(
            derived
        )
        found = {
            name: note_findings(derived, name, rule, task.buffer) for name, rule in workflow.rules.items()
        }
        if not task.accepted:
            check_findings(workflow, found)

    def _derive(self, changed: str) -> tuple[Target, str, Columns]:
        """Returns the table, the rows for it and their columns. A query or a function has run by then."""
        session, workflow, options = self.session, self.workflow, refined.options(self.workflow)
        query = refined.derivation(workflow, changed)
        if not query:
            rows, columns = self._call_function(options.python or "", changed)
            fit_derived(session, workflow, columns)
            return self._target(), rows, columns
        target = self._target()
        if not options.sql:
            return target, query, refined.expression_columns(target)
        columns = refined.derived_columns(session, workflow, query, self.day)
        return target, refined.materialize(target, query, columns), columns

    def can_start_early(self) -> bool:
        """For a table that is derived row by row: whether nothing but raw's changed rows decides its own."""
        options, session = refined.options(self.workflow), self.session
        return not (
            may_read_tables(session, "\n".join(options.columns.values()))
            or triggers_of(session, Relations.of(self.workflow).refined)
            or is_constrained(session, Relations.of(self.workflow).refined)
        )

    def write_early(self, foreseen: Foreseen) -> Written:
        """Writes a row for each that raw is given in another transaction, also for those that it leaves unchanged."""
        target, query = self._target(), refined.derivation(self.workflow, foreseen.rows) or ""
        columns = refined.expression_columns(target)
        refined.write_refined(target, query, columns, complete=True, ordered=foreseen.is_ordered)
        target.counts.unchanged += foreseen.left_out
        return Written(target.counts, target.recount(logged_rows(self.session, self.workflow, self.day)))

    def confirmed(self, early: Counts, raw: Metrics) -> Counts | None:
        """The step's counts, if `write_early` has left alone each row that raw has. A changed spec may not."""
        stage, version = self.work.graph.layer("stage", self.workflow), self.task.version
        inserted, updated, unchanged = (
            int(raw[f"raw_{name}_count"] or 0) for name in ("insert", "update", "unchanged")
        )
        is_same_delivery = version and last_staged(self.session, stage, self.day, version)
        if not is_same_delivery or (early.insert, early.update + early.unchanged) != (
            inserted,
            updated + unchanged,
        ):
            return None
        if unchanged and early.update and refined.has_updates_of_its_own(self._target()):
            return None
        return replace(early, unchanged=early.unchanged - unchanged)

    def _call_function(self, name: str, rows: str) -> tuple[str, Columns]:
        """Returns a scratch table with the rows that the function makes of the changed ones."""
        from kms_pipeline.tables import frames

        session, root = self.session, self.work.project.root
        changed = frames.read_changed(session, *self.task.step, rows)
        stored = stored_columns(session, Relations.of(self.workflow).refined)
        if changed.empty and stored:
            columns = {column: type_ for column, type_ in stored.items() if column not in BOOKKEEPING}
            return str(form_of(session, self.workflow).scratch("derived", columns)), columns
        function = load_function(name, root)
        result: Future[object] = Future()

        def call() -> None:
            try:
                result.set_result(function(changed.copy()))
            except BaseException as error:
                message = describe_exception(name, error, root)
                result.set_exception(KmsError(message, details=traceback.format_exc()))

        # Its result enters the step's transaction, so it runs in this process. After a timeout it is abandoned.
        threading.Thread(target=call, daemon=True).start()
        while not wait([result], POLL_SECONDS).done:
            session.check_interruption()
        derived, columns = frames.store_result(session, self.workflow, changed, result.result())
        return str(derived), columns
