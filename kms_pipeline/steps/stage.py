"""A stage step: the archived delivery is parsed into the stage table, and profiled."""

from kms_pipeline.quality.anomalies import profiled_columns
from kms_pipeline.quality.limits import check_rejects
from kms_pipeline.steps.base import Runnable
from kms_pipeline.tables.stage import Staging, lock_stage


class StageStep(Runnable):
    def run(self) -> None:
        # Arrow takes long to import, and most commands stage nothing.
        from kms_pipeline.quality.profile import Profiler

        task, stage = self.task, self.workflow
        profiler = Profiler(stage.table, profiled_columns(stage), stage.topic.calendar, self.day)
        assert task.version
        lock_stage(self.session, self.workflow)
        with Staging(
            self.session, *task.step, task.version, self.work.archive, task.buffer, on_rows=profiler.add
        ) as staging:
            staged = staging.load()
        if staged.erased and stage.erased_with:
            from kms_pipeline.erasure.along import record_staged

            record_staged(self.session, self.work.project, stage, self.day, task.version)
        task.metrics, task.notes = staged.metrics | profiler.metrics(), staged.notes
        if not task.accepted:
            check_rejects(
                self.workflow, staged.rejected, staged.read, staged.identical, task.buffer.first_reject()
            )
