"""What a run does that Dagster has launched: for the sensor, for a backfill, or for someone in the UI."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from datetime import date
from typing import Any

from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.defs.events import logged_outcome
from kms_pipeline.defs.internals import backfill_of
from kms_pipeline.defs.partitions import period_of
from kms_pipeline.defs.reasons import changed_delivery_text
from kms_pipeline.defs.record import Events, Record
from kms_pipeline.defs.runs import TRIGGER, alive, is_from
from kms_pipeline.defs.specs import asset_key
from kms_pipeline.planning.planner import with_back_off
from kms_pipeline.planning.request import Outcome, Report, Request, steps_of
from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner.day import Runner
from kms_pipeline.runner.watch import watch
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.attempts import read_retry_states
from kms_pipeline.state.log import read_log
from kms_pipeline.state.topics import paused_topics
from kms_pipeline.steps.base import Listener


class _RunLog(Listener):
    def __init__(self, record: Record) -> None:
        self._log = record.context.log

    def say(self, line: str) -> None:
        self._log.info(redact(line))


def work(record: Record) -> Events:
    run, is_last = record.context.run, True
    with alive(record.warehouse, run.run_id):
        # A sensor's run does not sleep until a young file has settled, since a later tick finds that file.
        unattended = is_from("sensor", run)
        runner = Runner(record.warehouse, _RunLog(record), run_id=run.run_id, sleeps=not unattended)
        if unattended:
            yield from _catch_up(record, runner)
        elif record.selected:
            is_last = yield from _asked_day(record, runner)
        yield from record.checks_alone()
        if record.selected and is_last:
            for line in send_digests(record.warehouse, [record.graph], unattended=True):
                record.context.log.info(line)


def _catch_up(record: Record, runner: Runner) -> Events:
    """Makes the plan anew and follows it to its end, since a tick for each period would cost more than its load."""
    with closing(CatchUp(runner, [record.graph], retry=with_back_off).reports()) as reports:
        while not _is_paused(record) and (ran := next(reports, None)):
            yield from record.period(ran[0].day, ran[1])
    yield from record.report(_overtaken(record))


def _is_paused(record: Record) -> bool:
    with record.warehouse.session() as session:
        return record.graph.topic.name in paused_topics(session)


def _overtaken(record: Record) -> Report:
    """The steps that the sensor had planned for this run, and that were no longer in the plan."""
    day, report = record.day, Report()
    with record.warehouse.session() as session:
        log = read_log(session, record.selected, day, day)
    for workflow in record.selected:
        if (workflow, day) not in record.total.outcomes:
            entry = log[workflow, day]
            report.outcomes[workflow, day] = (
                replace(logged_outcome(workflow, day, entry), result="unchanged")
                if entry.fresh
                else Outcome(workflow, day, "blocked", entry.error or "the plan has changed. See: kms plan")
            )
    return report


def _asked_day(record: Record, runner: Runner) -> Generator[Any, None, bool]:
    """Returns whether no later run of a backfill is to come."""
    day = record.day
    request = Request(record.graph, day, steps_of(_asked_workflows(record), [day]), **record.options)
    request = _with_backfill(record, request)
    # Dagster launches a backfill's days in order, but does not promise to.
    for earlier in _open_days(record, request):
        report = runner.run_one(replace(request, day=earlier))
        loaded = {step: outcome for step, outcome in report.outcomes.items() if outcome.ok}
        yield from record.report(Report(loaded, report.corrections))
        if report.problems:
            request = _with_backfill(record, request)
            break
    yield from record.report(_with_changed_deliveries(record, runner.run_one(request)))
    return all(other <= day for _, other in request.steps)


def _asked_workflows(record: Record) -> list[Workflow]:
    """A sensor's run had selected the assets of its first period. Its re-execution adds those that have failed."""
    if record.context.run.tags.get(TRIGGER) != "sensor":
        return record.selected
    graph, day = record.graph, record.day
    with record.warehouse.session() as session:
        log, failed = read_log(session, graph.values(), day, day), read_retry_states(session, [graph])
    return [w for w in graph.values() if w in record.selected or (w, day) in failed or not log[w, day].fresh]


def _with_changed_deliveries(record: Record, report: Report) -> Report:
    """Says so if a table's file has changed, and the run has left out the stage that would read it."""
    graph, day = record.graph, record.day
    stages = {graph.layer("stage", w) for w in record.selected if w.is_layer} - set(record.selected)
    if not stages:
        return report
    with record.warehouse.session() as session:
        watch(session, record.warehouse.project, graph)
        log = read_log(session, stages, day, day)
    for stage in (stage for stage in stages if log[stage, day].is_resent):
        record.context.log.warning(text := changed_delivery_text(graph, stage, day))
        for step, outcome in report.outcomes.items():
            if outcome.result == "unchanged" and (outcome.workflow.subtopic, outcome.day) == (
                stage.subtopic,
                day,
            ):
                report.outcomes[step] = replace(outcome, message=text)
    return report


def _with_backfill(record: Record, request: Request) -> Request:
    """Adds the backfill's other periods, so that all share one correction.

    A step that has failed in the backfill is left out, or it would fail each later period's correction again.
    """
    workflows = {asset_key(workflow): workflow for workflow in record.graph.values()}
    if not (backfill := backfill_of(record.context, workflows)):
        return request
    since, partitions = backfill
    with record.warehouse.session() as session:
        failed = {
            step
            for step, retry_state in read_retry_states(session, [record.graph]).items()
            if retry_state.at > since
        }
    steps = {(workflows[key], period_of(record.graph.topic, name)) for key, name in partitions}
    own = steps_of(record.selected, [record.day])
    return replace(request, steps=own | (steps - failed), since=since)


def _open_days(record: Record, request: Request) -> list[date]:
    """The request's earlier days that have steps which are not loaded."""
    earlier = [
        (workflow, day) for workflow, day in request.steps if day < record.day and workflow.is_due(day)
    ]
    with record.warehouse.session() as session:
        first = min((day for _, day in earlier), default=record.day)
        log = read_log(session, record.graph.values(), first, record.day)
    return sorted({day for workflow, day in earlier if not log[workflow, day].loaded})
