"""Brings Dagster's partitions in line with the log, which is the truth.

A step that is loaded becomes green. One that has failed, or is green but no longer loaded, becomes red, since
Dagster cannot take back a single partition.
"""

import time
import uuid
from collections.abc import Iterator
from datetime import UTC, date, datetime

import dagster as dg
from sqlalchemy.exc import IntegrityError

from kms_pipeline.alerts.diagnosis import Diagnosis, Remedy, diagnose, diagnose_not_repeated
from kms_pipeline.alerts.situation import not_repeated
from kms_pipeline.defs.events import EventMaker, logged_outcome
from kms_pipeline.defs.internals import report_planned
from kms_pipeline.defs.partitions import partition_key, partitions_of, period_of
from kms_pipeline.defs.runs import PARTITION, TRIGGER, topics_of
from kms_pipeline.defs.specs import asset_key
from kms_pipeline.planning.request import Outcome
from kms_pipeline.quality.checks import run_checks
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, digest
from kms_pipeline.sql.session import Session
from kms_pipeline.state import shown
from kms_pipeline.state.attempts import read_retry_states
from kms_pipeline.state.log import Entry, Step, read_log

Status = dg.AssetPartitionStatus

_CLOCK_SLACK = 600  # seconds by which the clocks of two machines may differ
_LISTED = 10


class Sync:
    """Compares the periods that a correction can reach, and any older one that gives cause."""

    def __init__(
        self, instance: dg.DagsterInstance, session: Session, project: Project, graph: Graph
    ) -> None:
        self._instance, self._session, self._project, self._graph = instance, session, project, graph
        self._topic = topic = graph.topic
        self._partitions = partitions_of(topic)
        self.newest = shown.newest_logged(session, graph) or topic.start
        self.first = max(topic.start, topic.calendar.undo_limit(self.newest, project.settings.undo_days))
        self._unshown = shown.unshown_steps(session, graph)
        self._errors = {step: s.error for step, s in read_retry_states(session, [graph]).items() if s.error}

    def fingerprint(self) -> str:
        """While it stays the same, neither side has changed. Its cost does not grow with the topic's age."""
        records = self._instance.get_asset_records([asset_key(workflow) for workflow in self._graph.values()])
        events = [(r.asset_entry.last_run_id, r.asset_entry.last_materialization_storage_id) for r in records]
        steps = [(workflow.name, str(day)) for workflow, day in (*self._errors, *self._unshown)]
        log = shown.log_summary(self._session, self._graph, self.first)
        return digest([sorted(map(str, events)), sorted(steps), log])

    def differing_periods(self) -> set[date]:
        """Those that only one side has loaded, such as after a wipe. It reads the topic's whole history."""
        fresh = {
            partition_key(day): names
            for day, names in shown.fresh_workflows(self._session, self._graph).items()
        }
        keys: set[str] = set()
        for name, workflow in self._graph.items():
            green = self._instance.get_materialized_partitions(asset_key(workflow))
            keys |= green ^ {key for key, names in fresh.items() if name in names}
        return {period_of(self._topic, key) for key in keys}

    def periods_of_failed_runs(self, since: float) -> set[date]:
        after = datetime.fromtimestamp(max(since - _CLOCK_SLACK, 0), UTC)
        failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=after)
        runs = (record.dagster_run for record in self._instance.get_run_records(failed))
        keys = {run.tags.get(PARTITION) for run in runs if self._topic.name in topics_of(run, self._project)}
        return {
            period_of(self._topic, key) for key in keys if key and self._partitions.has_partition_key(key)
        }

    def apply(self, older: set[date], *, seconds: float = float("inf"), only_green: bool = False) -> bool:
        """Returns whether it is complete. The `older` periods are compared too."""
        deadline, wrong, complete = time.monotonic() + seconds, [], True
        for step, entry, status, problem in self._compare(older):
            if not problem and (complete := time.monotonic() < deadline):
                self._make_green(step, entry, status)
            elif problem and (status == Status.MATERIALIZED or problem.state in ("failed", "not_repeated")):
                wrong.append(problem)
        if wrong and not only_green:
            self._make_red(wrong)
        return complete and not (wrong and only_green)

    def _compare(self, older: set[date]) -> Iterator[tuple[Step, Entry, Status | None, Diagnosis | None]]:
        """The steps whose partition may be wrong, in order, each with its reason for not being green."""
        graph, partitions = self._graph, self._partitions
        periods = older | {day for _, day in (*self._unshown, *self._errors)}
        periods.update(self._topic.calendar.between(self.first, self.newest))
        keys = {day: partition_key(day) for day in sorted(periods)}
        if not keys:
            return
        log = read_log(self._session, graph.values(), min(keys), max(keys))
        outdated = set(not_repeated(self._session, self._project, graph, min(keys), max(keys)))
        statuses = {
            workflow: self._instance.get_status_by_partition(
                asset_key(workflow), [*keys.values()], partitions
            )
            or {}
            for workflow in graph.values()
        }
        for day, key in keys.items():
            for workflow in graph.values():
                step, entry, status = (workflow, day), log[workflow, day], statuses[workflow].get(key)
                problem = diagnose_not_repeated(*step) if step in outdated else self._problem(step, entry)
                if problem:
                    differs = status not in (Status.FAILED, Status.IN_PROGRESS)
                else:
                    differs = status == Status.FAILED or (status is None and entry.fresh)
                # A period that has run before it is due has no partition yet, so its status would never change.
                differs = (differs and partitions.has_partition_key(key)) or (
                    step in self._unshown and not problem
                )
                if differs:
                    yield step, entry, status, problem

    def _problem(self, step: Step, entry: Entry) -> Diagnosis | None:
        if not step[0].is_due(step[1]):
            return None
        if step in self._errors:
            return diagnose(Outcome(*step, "failed", self._errors[step]), loaded=entry.loaded)
        if entry.fresh:
            return None
        state = "stale" if entry.loaded else "rewound" if entry.version else "not loaded"
        return Diagnosis(*step, state, remedies=(Remedy("To load it", f"kms run {self._topic.name}"),))

    def _make_green(self, step: Step, entry: Entry, status: Status | None) -> None:
        session, events = self._session, EventMaker(self._instance, self._project)
        not_due = Outcome(*step, "skipped", "the workflow is disabled, or has no such period")
        outcome = logged_outcome(*step, entry) if entry.loaded else not_due
        self._instance.report_runless_asset_event(events.materialization(session, outcome, entry))
        # A failed run has also failed the checks that it had planned.
        if entry.loaded and (status == Status.FAILED or not entry.idle):
            for evaluation in events.evaluations(*step, run_checks(session, self._graph, *step)):
                self._report_check(evaluation)
        shown.mark_shown(session, {step: entry})

    def _report_check(self, evaluation: dg.AssetCheckEvaluation) -> None:
        try:
            self._instance.report_runless_asset_event(evaluation)
        except IntegrityError:
            # Dagster stores one result for each check, partition and run id, and all without a run share an id.
            name = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
            event = dg.DagsterEvent(name, self._topic.name, event_specific_data=evaluation)
            self._instance.report_dagster_event(event, str(uuid.uuid4()))

    def _make_red(self, problems: list[Diagnosis]) -> None:
        """Files a run that has failed from the start. It has no event of failing, which would set off alerts."""
        name = f"{self._topic.name}_not_loaded"
        run = dg.DagsterRun(name, status=dg.DagsterRunStatus.FAILURE, tags={TRIGGER: "log"})
        self._instance.add_run(run)
        firsts = {(problem.workflow, problem.state): problem for problem in reversed(problems)}
        for problem in list(firsts.values())[::-1][:_LISTED]:
            self._instance.report_engine_event(problem.describe("dagster"), run)
        for problem in problems:
            report_planned(self._instance, run, asset_key(problem.workflow), partition_key(problem.day))
