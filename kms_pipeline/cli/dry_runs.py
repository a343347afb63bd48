"""Prints what a dry run has found."""

from typing import get_args

from kms_pipeline.cli import summary
from kms_pipeline.cli.words import by_workflow, path_of, print_table, spans, tell
from kms_pipeline.planning.dry_run import DryRun, Touch
from kms_pipeline.planning.request import Report
from kms_pipeline.spec.relations import relation_of
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.workflows import Workflow

_WOULD = {"stale": "become stale", "not repeated": "not be repeated"}


def print_touched(dry_run: DryRun) -> None:
    rows = [
        (
            path_of(workflow),
            _WOULD.get(touch, touch),
            redact(_target(workflow)),
            spans(days, workflow.topic.calendar),
        )
        for touch in get_args(Touch)
        for workflow, days in by_workflow(
            step for step, how in dry_run.touched.items() if how == touch
        ).items()
    ]
    for warning in dry_run.warnings:
        tell(warning, "yellow", err=True)
    if rows:
        print_table(["workflow", "would", "table or command", "periods"], rows)


def print_asked(dry_run: DryRun, report: Report) -> None:
    print_touched(dry_run)
    if report.problems:
        tell("These would not load:")
        summary.print_problems(report.problems)
    elif not dry_run.touched:
        tell("Nothing has changed since these days were loaded, so nothing would be touched.")


def _target(workflow: Workflow) -> str:
    if table := relation_of(workflow):
        return table.label
    return workflow.custom.python or " ".join(workflow.custom.command) if workflow.traits.is_external else ""
