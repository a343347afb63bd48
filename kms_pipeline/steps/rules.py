"""The step that checks a topic's rules across tables."""

from kms_pipeline.steps.base import Runnable
from kms_pipeline.steps.findings import DayRows, check_findings, note_findings, written_rows


class RulesStep(Runnable):
    def run(self) -> None:
        topic, found = self.workflow.topic, {}
        for name, rule in topic.rules.items():
            rows = DayRows(self.session, *self.task.step, rule.table, written_rows(topic, rule.table))
            found[name] = note_findings(rows, name, rule, self.task.buffer)
        if not self.task.accepted:
            check_findings(self.workflow, found)
