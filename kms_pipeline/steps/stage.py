"""A stage step: the archived delivery is parsed into the stage table."""

from kms_pipeline.quality.limits import check_rejects
from kms_pipeline.steps.base import Runnable
from kms_pipeline.tables.stage import load_stage, lock_stage


class StageStep(Runnable):
    def run(self) -> None:
        task = self.task
        assert task.version
        lock_stage(self.session, self.workflow)
        staged = load_stage(self.session, *task.step, task.version, self.work.archive, task.buffer)
        self.work.listener.staged()
        task.metrics, task.notes = staged.metrics, staged.notes
        if not task.accepted:
            check_rejects(
                self.workflow, staged.rejected, staged.read, staged.identical, task.buffer.first_reject()
            )
