"""What a command has done and what is left, in words, and as an exit status."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date

from kms_pipeline.alerts.alert import Alert
from kms_pipeline.alerts.diagnosis import Diagnosis, by_first_cause, diagnose, link_failures, rerun_command
from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.alerts.hooks import run_on_failure
from kms_pipeline.alerts.situation import RESENT
from kms_pipeline.alerts.warnings import warnings
from kms_pipeline.cli.counts import print_counts
from kms_pipeline.cli.words import COLOURS, by_workflow, count, path_of, spans, tell
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.request import Correction, Outcome, Report
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.loaded_steps import LoadedSteps
from kms_pipeline.state.log import Step

WAITING = 3

# Rejects are in the table of counts, and notes come with the outcomes.
_WARNINGS = ("balance", "missed", "bound", "findings", "contents", "anomaly")
_MOST_LINES = 12


def exit_status(states: Iterable[str]) -> int:
    """Takes the state of each step that is left. For a blocked step, pass the state of its first cause."""
    left = set(states) - {"due", "stale", "idle", "skipped", "running"}
    return 0 if not left else WAITING if left == {"waiting"} else 1


def periods_of(steps: Iterable[Step]) -> str:
    """Names the periods of these steps as `--day` takes them, also if their topics have different calendars."""
    days: dict[str, list[Step]] = {}
    for step in steps:
        days.setdefault(step[0].topic.calendar.identity, []).append(step)
    return ", ".join(spans((day for _, day in own), own[0][0].topic.calendar) for own in days.values())


def finish(warehouse: Warehouse, graphs: Sequence[Graph], report: Report, status: int) -> int:
    """After a command that loads: sends its alerts. Returns the load's `status`, or 1 if what follows it has failed."""
    failed = ["the clean-up"] * report.has_failed_clean_up
    failed += [] if _send_alerts(warehouse, graphs) else ["the alerts"]
    if failed and status != 1:
        done = "All that could load has loaded" if status else "The load itself is done"
        tell(
            f"{done}, but {' and '.join(failed)} after it failed. The next run tries again.", "red", err=True
        )
    return 1 if failed else status


def _send_alerts(warehouse: Warehouse, graphs: Sequence[Graph]) -> bool:
    """Runs `on_failure` and sends the digests. A recipient that is down is no failure: its digest is kept."""
    errors: list[KmsError] = []

    def warn(line: str) -> None:
        tell(line, "yellow", err=True)

    for graph in graphs:
        try:
            run_on_failure(warehouse, graph, lambda line: tell(line, err=True), warn)
        except KmsError as error:
            errors.append(error)
            warn(f"on_failure of {graph.topic.name} has to wait: {error}")
    for line in send_digests(warehouse, graphs, on_error=errors.append):
        warn(line)
    return not errors


def print_report(session: Session, project: Project, report: Report) -> None:
    ran = [
        outcome
        for outcome in report.outcomes.values()
        if outcome.result in ("success", "skipped") and outcome.metrics
    ]
    done = [outcome for outcome in report.outcomes.values() if outcome.result == "success"]
    for topic in dict.fromkeys(outcome.workflow.topic.name for outcome in [*done, *ran]):
        days = {outcome.day for outcome in [*done, *ran] if outcome.workflow.topic.name == topic}
        calendar = project.graph(topic).topic.calendar
        tell(f"{topic}: ran {count(len(days), calendar.every)}, {spans(days, calendar)}", "green")
    print_counts(session, project, report)
    if report.outcomes and not done and not ran and not report.problems:
        has_query = any(w.traits.reads_source and w.table.is_queried for w, _ in report.outcomes)
        refetch = ", and --refetch asks a query again" * has_query
        tell(f"Nothing has changed since these days were loaded. --force loads them again{refetch}.")
    _print_some(list(_notes(report)), "in the column 'notes' of etl.etl_log")
    _print_some(list(_warnings(session, project, report)), "on the dashboard")
    for correction in report.corrections:
        print_correction(correction)


def _notes(report: Report) -> Iterator[str]:
    """A note that several files share is given once, so that it cannot push out the other notes."""
    alike: dict[tuple[Workflow, str], list[tuple[date, str]]] = {}
    for outcome in report.outcomes.values():
        for note in outcome.notes:
            without_file = note.partition(": ")[2] if outcome.workflow.traits.reads_source else ""
            alike.setdefault((outcome.workflow, without_file or note), []).append((outcome.day, note))
    for (workflow, _), notes in alike.items():
        others = f" The same in {count(len(notes) - 1, 'more file')}." * (len(notes) > 1)
        yield f"{path_of(workflow)}: {min(notes)[1]}{others}"


def _warnings(session: Session, project: Project, report: Report) -> Iterator[str]:
    """Gives one line for each table and kind of warning, about the newest period that has one."""
    written = {step for step, outcome in report.outcomes.items() if outcome.result in ("success", "skipped")}
    errors = {(o.workflow.topic.name, o.workflow.subtopic, o.day): o.message for o in report.problems}
    alike: dict[tuple[str, str, str], list[Alert]] = {}
    for name, graph in project.graphs.items():
        days = [day for workflow, day in written if workflow.topic is graph.topic]
        for alert in warnings(LoadedSteps(session, graph, first=min(days), last=max(days))) if days else ():
            is_new = alert.marks and (alert.workflow, alert.day) in written
            is_quoted = alert.text in errors.get((name, alert.workflow.subtopic, alert.day), "")
            if alert.kind in _WARNINGS and is_new and not is_quoted:
                source = alert.workflow.subtopic if alert.kind == "anomaly" else alert.workflow.name
                alike.setdefault((alert.kind, name, source), []).append(alert)
    for (kind, *_), same in sorted(alike.items(), key=lambda item: _WARNINGS.index(item[0][0])):
        *earlier, newest = sorted({alert.day for alert in same})
        shown, others = [alert for alert in same if alert.day == newest], 0
        if kind == "anomaly":  # One surge moves several counts, and raw's are the ones that describe it best.
            lead = min(shown, key=lambda a: (not a.workflow.traits.loads_delivery, "_count" not in a.metric))
            shown, others = [lead], len(shown) - 1
        line = (
            f"{path_of(shown[0].workflow)} of {shown[0].period}: {'; '.join(alert.text for alert in shown)}"
        )
        line += f", and {count(others, 'related metric')} moved" * bool(others)
        yield line + f" (more on {spans(earlier, shown[0].workflow.topic.calendar)})" * bool(earlier)


def print_correction(correction: Correction) -> None:
    if correction.replayed:
        what = "Loaded late, in its place in the order" if correction.is_late else "Corrected"
        topic = correction.replayed[0][0].topic.name
        tell(f"{what}: replayed {periods_of(correction.replayed)} of {topic}.")
    if correction.changed_rows is not None:
        for day in sorted({day for _, day in correction.changed_rows}):
            own = {step: rows for step, rows in correction.changed_rows.items() if step[1] == day}
            changes = (f"{count(rows, 'row')} in {workflow.name}" for (workflow, _), rows in own.items())
            tell(f"  {periods_of(own)} changed by {', '.join(changes)}")
        if not correction.changed_rows:
            tell("  No delivered row came out differently.")
    print_readers(correction.stale, correction.not_repeated)


def print_readers(stale: list[Step], not_repeated: list[Step]) -> None:
    for topic in dict.fromkeys(workflow.topic.name for workflow, _ in stale):
        own = [step for step in stale if step[0].topic.name == topic]
        names = ", ".join(workflow.name for workflow in by_workflow(own))
        tell(f"  Made stale, to run again: {names} of {topic}, {periods_of(own)}")
    for workflow, days in by_workflow(not_repeated).items():
        again = rerun_command(workflow, max(days), min(days))
        if workflow.is_undoable:  # Its periods are older than undo_days.
            again = f"kms rebuild {workflow.topic.name} --yes"
        periods = spans(days, workflow.topic.calendar)
        tell(f"  Not repeated: {path_of(workflow)}, {periods}. To repeat it: {again}", "yellow")


def print_problems(outcomes: Sequence[Outcome]) -> None:
    """Prints each cause once, with the steps that share it and its remedies."""
    alike: dict[tuple[str, str], list[Diagnosis]] = {}
    for step in link_failures(diagnose(outcome, loaded=True) for outcome in outcomes):
        alike.setdefault((step.state, step.reason), []).append(step)
    own, advised = [reason for state, reason in alike if state != "blocked"], set()
    for (state, reason), same in alike.items():
        names = ", ".join(dict.fromkeys(path_of(step.workflow) for step in same))
        why = " by that" if state == "blocked" and any(cause in reason for cause in own) else f": {reason}"
        tell(f"{names} of {periods_of(step.step for step in same)} {state}{why}", COLOURS[state], err=True)
        for remedy in same[0].remedies:
            if remedy not in advised:
                advised.add(remedy)
                tell(f"  {remedy.describe()}", err=True)


def print_left(steps: Sequence[Planned], *, err: bool = False) -> None:
    print_causes(by_first_cause(link_failures(map(diagnose, steps))), err=err)


def print_causes(causes: Mapping[Diagnosis, Sequence[Diagnosis]], *, err: bool = False) -> None:
    """Prints each first cause once, with what it holds up and its remedies."""
    for cause, others in list(causes.items())[: 4 * _MOST_LINES]:
        tell(cause.sentence, COLOURS.get(cause.state), err=err)
        for state, words in (("blocked", "blocked by it"), ("failed", "failed with it")):
            if steps := [step.step for step in others if step.state == state]:
                names = [path_of(workflow) for workflow in by_workflow(steps)]
                shown = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
                tell(f"  {words}: {shown}, {periods_of(steps)}", err=err)
        for remedy in cause.remedies:
            tell(f"  {remedy.describe()}", err=err)
    if len(causes) > 4 * _MOST_LINES:
        tell(f"... and {len(causes) - 4 * _MOST_LINES:,} more. See them all with: kms plan --json", err=err)


def print_resent(steps: Iterable[Step]) -> None:
    for stage, days in by_workflow(steps).items():
        topic, label = stage.topic.name, stage.topic.calendar.label
        asked = label(days[0]) if len(days) == 1 else f"{label(min(days))}..{label(max(days))}"
        tell(
            f"{topic}/{stage.subtopic}: the delivery of {spans(days, stage.topic.calendar)} has changed "
            f"since it was loaded. To load it: kms run {topic} --day {asked}",
            "yellow",
        )


def print_alerts(alerts: Sequence[Alert]) -> None:
    """Prints what needs attention although nothing has failed."""
    print_resent((alert.workflow, alert.day) for alert in alerts if alert.text == RESENT)
    lines = [
        " ".join(
            [
                f"{path_of(a.workflow)} of {a.period}: {a.text.rstrip('.')}.",
                *(r.describe() for r in a.remedies),
            ]
        )
        for a in alerts
        if a.text != RESENT
    ]
    _print_some(lines, "on the dashboard")


def _print_some(lines: Sequence[str], where_the_rest_is: str) -> None:
    for line in lines[:_MOST_LINES]:
        tell(line, "yellow")
    if len(lines) > _MOST_LINES:
        tell(f"... and {len(lines) - _MOST_LINES:,} more, {where_the_rest_is}")
