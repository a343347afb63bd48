"""The one check that all which a command was asked for is done. It believes the log, and not the run's report."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

from kms_pipeline.planning.request import Outcome, Report
from kms_pipeline.sql.session import Session
from kms_pipeline.state.baselines import read_baselines
from kms_pipeline.state.log import Step, read_spans


def checked(session: Session, report: Report, asked: Iterable[Step], run_id: str | None = None) -> Report:
    """The report, with a failure for each asked step that is not up to date although no problem was reported.

    With a `run_id`, as in a rebuild, each of them that has loaded must be the work of that run.
    """
    due = [step for step in asked if step[0].is_due(step[1])]
    if report.problems or not due:
        return report
    span = min(day for _, day in due), max(day for _, day in due)
    log = read_spans(session, {workflow: span for workflow, _ in due})
    outcomes, baselines = (
        dict(report.outcomes),
        read_baselines(session, {w for w, _ in due}) if run_id else {},
    )
    for step in (step for step in due if step[1] >= baselines.get(step[0], date.min)):
        entry = log[step]
        if (entry.loaded and not entry.idle and entry.run_id != run_id) if run_id else not entry.fresh:
            state = (
                "it was not loaded again"
                if run_id
                else "it is stale"
                if entry.loaded
                else "it has not loaded"
            )
            outcomes[step] = Outcome(*step, "failed", f"the log says that {state}. See why with: kms plan")
    return replace(report, outcomes=outcomes)
