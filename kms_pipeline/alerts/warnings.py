"""The warnings about periods that have loaded."""

from collections.abc import Iterator
from datetime import date

from kms_pipeline.alerts.alert import Alert, mark
from kms_pipeline.alerts.diagnosis import Remedy, rerun_command
from kms_pipeline.quality.anomalies import RUNTIME, describe
from kms_pipeline.quality.findings import read_findings
from kms_pipeline.quality.limits import breaches, imbalance
from kms_pipeline.spec.calendar import Hour, first_day
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.loaded_steps import LoadedSteps
from kms_pipeline.state.metrics import plain_number


def warnings(steps: LoadedSteps) -> list[Alert]:
    finders = (_imbalances, _skips, _contents, _anomalies, _bounds, _rejects, _findings, _notes)
    return [alert for find in finders for alert in find(steps)]


def _imbalances(steps: LoadedSteps) -> Iterator[Alert]:
    for workflow, day, *counts in steps.imbalances():
        command = f"kms rebuild {workflow.topic.name}/{workflow.subtopic} --yes"
        remedy = Remedy("To restore it from the archive", command)
        yield Alert(
            workflow, day, "balance", imbalance(*counts), (remedy,), (mark(workflow, day, "balance"),)
        )


def _skips(steps: LoadedSteps) -> Iterator[Alert]:
    """Someone has asked for a `kms skip`, so it has no mark and the digest leaves it out."""
    for stage, day, skip, reason in steps.skips():
        if skip == "missed":
            text = (
                "no delivery came by the deadline, so the day counts as loaded. A later file loads by itself"
            )
            yield Alert(stage, day, "missed", text, (), (mark(stage, day, "missed"),))
        else:
            remedy = Remedy("Once a new file has come", rerun_command(stage, day))
            yield Alert(
                stage, day, "skipped", f"it was skipped, and all else ran without it: {reason}", (remedy,)
            )


def _contents(steps: LoadedSteps) -> Iterator[Alert]:
    for finding in read_findings(
        steps.session, steps.graph, since=steps.since, first=steps.first, last=steps.last
    ):
        stage, day, key = finding.workflow, finding.period, finding.keys[0]
        marks = tuple(mark(stage, day, "contents", one) for one in finding.keys)
        yield Alert(stage, day, "contents", finding.text, _see("deliveries", stage, day), marks, metric=key)


def _anomalies(steps: LoadedSteps) -> Iterator[Alert]:
    for workflow, day, attempts, key, value, expected, low, high in steps.anomalies():
        is_replay_time = key == RUNTIME and attempts > 1
        marks = () if is_replay_time else (mark(workflow, day, "anomaly", key, value > expected),)
        text = describe(key, value, expected, low, high)
        yield Alert(workflow, day, "anomaly", text, _see("deliveries", workflow, day, key), marks, metric=key)


def _bounds(steps: LoadedSteps) -> Iterator[Alert]:
    for workflow, day, keys, values in steps.bounded_metrics():
        metrics = dict(zip(keys or (), map(plain_number, values or ()), strict=True))
        for key, text in breaches(workflow, metrics).items():
            marks = (mark(workflow, day, "bound", key),)
            yield Alert(
                workflow, day, "bound", text, _see("deliveries", workflow, day, key), marks, metric=key
            )


def _rejects(steps: LoadedSteps) -> Iterator[Alert]:
    """One alert counts the rejects of a table's stage and raw together."""
    tables = {(row[0].subtopic, row[1]): row for row in steps.rejects()}
    for workflow, day, in_stage, count, file, line, column, reason in tables.values():
        first = steps.graph.layer("stage", workflow) if in_stage else workflow
        layers = f" ({in_stage:,} in stage, {count - in_stage:,} in raw)" * (0 < in_stage < count)
        what = "1 row was rejected:" if count == 1 else f"{count:,} rows were rejected{layers}, the first at"
        text = f"{what} {file} line {line}{f', {column}' if column else ''}: {reason}"
        yield Alert(
            first, day, "rejects", text, _see("rejects", first, day), (mark(first, day, "rejects", count),)
        )


def _findings(steps: LoadedSteps) -> Iterator[Alert]:
    for workflow, day, rule, count, keys in steps.findings():
        what = "1 row breaks" if count == 1 else f"{count:,} rows break"
        text = f"{what} the rule {rule}: {', '.join(map(str, keys))}{', ...' * (count > len(keys))}"
        period = (
            f"period_start = '{day.start}'" if isinstance(day, Hour) else f"data_date = '{first_day(day)}'"
        )
        where = f"topic = '{workflow.topic.name}' and {period} and rule = '{rule}'"
        remedy = Remedy("See", f'kms sql "select row_key from etl.findings where {where}"')
        yield Alert(workflow, day, "findings", text, (remedy,), (mark(workflow, day, "rule", rule, count),))


def _notes(steps: LoadedSteps) -> Iterator[Alert]:
    """A note that the delivery before had too is left out, so that a new column is reported only once."""
    for workflow, day, notes, files, earlier_notes, earlier_files in steps.notes():
        known = {_without_file(note, earlier_files) for note in earlier_notes or ()}
        for note in notes:
            if (sentence := _without_file(note, files)) not in known:
                known.add(sentence)
                yield Alert(workflow, day, "note", note, (), (mark(workflow, day, "note", sentence),))


def _without_file(note: str, files: list[str] | None) -> str:
    file = max((name for name in files or () if note.startswith(name)), key=len, default="")
    return note.removeprefix(file).partition(": ")[2] if file else note


def _see(command: str, workflow: Workflow, day: date, metric: str = "") -> tuple[Remedy, ...]:
    if not workflow.is_layer or metric == RUNTIME:
        return ()
    topic = workflow.topic
    return (
        Remedy("See", f"kms {command} {topic.name}/{workflow.subtopic} --day {topic.calendar.label(day)}"),
    )
