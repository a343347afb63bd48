"""Keeps erased keys out of the archive from then on. A project that has erased nothing pays one small query."""

from collections.abc import Iterable
from dataclasses import replace

from kms_pipeline.planning.request import Report
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.erasures import tables_with_erasures
from kms_pipeline.state.log import Step


def clear_left_files(session: Session, project: Project, graph: Graph) -> list[str]:
    """For the files of a run that was killed between its load and its clean-up. Returns warnings."""
    if not tables_with_erasures(session):
        return []
    from kms_pipeline.erasure.files import unchecked_periods  # It imports Arrow, which is slow.

    stages = (workflow for workflow in graph.values() if workflow.traits.reads_source)
    steps = [(stage, day) for stage in stages for day in unchecked_periods(session, project, stage)]
    return clear_new_files(session, project, steps)


def clear_new_files(
    session: Session, project: Project, steps: Iterable[Step], report: Report | None = None
) -> list[str]:
    """For the stage steps that may have archived a file. Returns warnings.

    What it takes out of the logged errors, it takes out of the report too.
    """
    stages = [step for step in steps if step[0].traits.reads_source]
    if not stages or not (erasures := tables_with_erasures(session)):
        return []
    from kms_pipeline.erasure.files import clear_arrivals  # It imports Arrow, which is slow.

    report = report or Report()
    clean = [
        o.step
        for o in report.outcomes.values()
        if o.result == "success" and "stage_erased_count" not in o.metrics
    ]
    warnings = [
        f"An erasure in {topic}/{table} has not finished. Run the same 'kms erase' again."
        for (topic, table), finished in erasures.items()
        # The erasure's own rebuild comes here too, as a correction.
        if not finished and topic == stages[0][0].topic.name and not report.corrections
    ]
    for stage in dict.fromkeys(stage for stage, _ in stages):
        days, own = ({day for workflow, day in some if workflow is stage} for some in (stages, clean))
        for found in clear_arrivals(session, project, stage, days, own):
            if isinstance(found, str):
                warnings.append(found)
                continue
            for step, outcome in report.outcomes.items():
                message, details = map(found.replaced, (outcome.message, outcome.details))
                report.outcomes[step] = replace(outcome, message=message, details=details)
    return warnings
