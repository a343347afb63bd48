"""What a command has done and what is left, in words, and as an exit status."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from kms_pipeline.alerts.warnings import Alert, warnings
from kms_pipeline.cli.counts import print_counts
from kms_pipeline.cli.words import COLOURS, by_workflow, count, path_of, spans, tell, whole_span
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.request import Correction, Outcome, Report
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step

WAITING = 3

# Rejects are in the table of counts, and notes come with the outcomes.
_WARNINGS = ("balance", "missed", "bound", "findings", "anomaly")
_MOST_LINES = 12


def exit_status(states: Iterable[str]) -> int:
    """For the states of the steps that are left, with a blocked one's first cause in its place."""
    left = set(states) - {"due", "stale", "idle", "running"}
    return 0 if not left else WAITING if left == {"waiting"} else 1


def print_report(session: Session, project: Project, report: Report) -> None:
    ran = [
        outcome
        for outcome in report.outcomes.values()
        if outcome.result in ("success", "skipped") and outcome.metrics
    ]
    done = [outcome for outcome in report.outcomes.values() if outcome.result == "success"]
    for topic in dict.fromkeys(outcome.workflow.topic.name for outcome in [*done, *ran]):
        days = {outcome.day for outcome in [*done, *ran] if outcome.workflow.topic.name == topic}
        tell(f"{topic}: ran {count(len(days), 'day')}, {spans(days)}", "green")
    print_counts(session, project, report)
    if report.outcomes and not done and not ran and not report.problems:
        has_query = any(w.kind == "stage" and w.table.query for w, _ in report.outcomes)
        refetch = ", and --refetch asks a query again" * has_query
        tell(f"Nothing has changed since these days were loaded. --force loads them again{refetch}.")
    _print_some(list(_notes(report)), "in the column 'notes' of etl.etl_log")
    _print_some(list(_warnings(session, project, report)), "on the dashboard")
    for correction in report.corrections:
        print_correction(correction)


def _notes(report: Report) -> Iterator[str]:
    """What holds for each day's file is said once, so that it cannot push out what is new."""
    alike: dict[tuple[Workflow, str], list[tuple[date, str]]] = {}
    for outcome in report.outcomes.values():
        for note in outcome.notes:
            without_file = note.partition(": ")[2] if outcome.workflow.kind == "stage" else ""
            alike.setdefault((outcome.workflow, without_file or note), []).append((outcome.day, note))
    for (workflow, _), notes in alike.items():
        others = f" The same in {count(len(notes) - 1, 'more file')}." * (len(notes) > 1)
        yield f"{path_of(workflow)}: {min(notes)[1]}{others}"


def _warnings(session: Session, project: Project, report: Report) -> Iterator[str]:
    """Of each workflow and kind, those of the newest day. Without `notify` nobody else would tell them."""
    written = {step for step, outcome in report.outcomes.items() if outcome.result in ("success", "skipped")}
    alike: dict[tuple[Workflow, str], list[Alert]] = {}
    for graph in project.graphs.values():
        days = [day for workflow, day in written if workflow.topic is graph.topic]
        for news in warnings(session, graph, first=min(days), last=max(days)) if days else ():
            if news.kind in _WARNINGS and news.marks and (news.workflow, news.day) in written:
                alike.setdefault((news.workflow, news.kind), []).append(news)
    for (workflow, _), same in sorted(alike.items(), key=lambda item: _WARNINGS.index(item[0][1])):
        *earlier, newest = sorted({news.day for news in same})
        texts = "; ".join(news.text for news in same if news.day == newest)
        yield f"{path_of(workflow)} of {newest}: {texts}" + f" (more on {spans(earlier)})" * bool(earlier)


def print_correction(correction: Correction) -> None:
    if correction.replayed:
        what = "Loaded late, in its place in the order" if correction.is_late else "Corrected"
        tell(f"{what}: replayed {spans(day for _, day in correction.replayed)}.")
    if correction.changed_rows is not None:
        for day in sorted({day for _, day in correction.changed_rows}):
            changes = (
                f"{count(rows, 'row')} in {w.name}"
                for (w, d), rows in correction.changed_rows.items()
                if d == day
            )
            tell(f"  {day} changed by {', '.join(changes)}")
        if not correction.changed_rows:
            tell("  No delivered row came out differently.")
    print_readers(correction.stale, correction.not_repeated)


def print_readers(stale: list[Step], not_repeated: list[Step]) -> None:
    for topic in dict.fromkeys(workflow.topic.name for workflow, _ in stale):
        own = [step for step in stale if step[0].topic.name == topic]
        names = ", ".join(workflow.name for workflow in by_workflow(own))
        tell(f"  Made stale, to run again: {names} of {topic}, {spans(day for _, day in own)}")
    for workflow, days in by_workflow(not_repeated).items():
        topic = workflow.topic.name
        again = f"kms run {topic} --day {whole_span(days)} --only {workflow.name}"
        if workflow.is_undoable:  # Its days are older than undo_days.
            again = f"kms rebuild {topic} --yes"
        tell(f"  Not repeated: {path_of(workflow)}, {spans(days)}. To repeat it: {again}", "yellow")


def print_problems(outcomes: Sequence[Outcome]) -> None:
    """Each cause once, with the steps that share it."""
    causes: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in outcomes:
        causes.setdefault((outcome.result, outcome.message), []).append(outcome)
    own = [message for result, message in causes if result != "blocked"]
    for (result, message), same in causes.items():
        names = ", ".join(dict.fromkeys(path_of(outcome.workflow) for outcome in same))
        told = result == "blocked" and any(cause in message for cause in own)
        reason = " by that" if told else f": {message}"
        tell(
            f"{names} of {spans(outcome.day for outcome in same)} {result}{reason}", COLOURS[result], err=True
        )


def print_left(steps: Sequence[Planned], *, err: bool = False) -> None:
    """Each first cause once, with what it blocks."""
    blocked: dict[Planned, list[Planned]] = {
        step: [] for step in steps if not step.can_run and not step.cause
    }
    for step in steps:
        if step.cause:
            blocked.setdefault(step.cause, []).append(step)
    for cause, others in list(blocked.items())[: 4 * _MOST_LINES]:
        tell(cause.sentence, COLOURS.get(cause.state), err=err)
        if others:
            names = [path_of(workflow) for workflow in by_workflow(step.step for step in others)]
            shown = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
            tell(f"  blocked by it: {shown}, {spans(step.day for step in others)}", err=err)
    if len(blocked) > 4 * _MOST_LINES:
        tell(f"... and {len(blocked) - 4 * _MOST_LINES:,} more. See them all with: kms plan --json", err=err)


def print_resent(steps: Iterable[Step]) -> None:
    for stage, days in by_workflow(steps).items():
        tell(
            f"{stage.topic.name}/{stage.subtopic}: the delivery of {spans(days)} has changed since it was loaded. "
            f"To load it: kms run {stage.topic.name} --day {whole_span(days)}",
            "yellow",
        )


def _print_some(lines: Sequence[str], where_the_rest_is: str) -> None:
    for line in lines[:_MOST_LINES]:
        tell(line, "yellow")
    if len(lines) > _MOST_LINES:
        tell(f"... and {len(lines) - _MOST_LINES:,} more, {where_the_rest_is}")
