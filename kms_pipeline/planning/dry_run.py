"""A dry run: the same series, driver and decisions as a run, on a copy of the log. Each step is taken to succeed."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Literal

from kms_pipeline.planning.decisions import Blocked, Decision, Observe, Replay, Skip
from kms_pipeline.planning.driver import Driver, Effect, Executor
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.logs import LogCopy
from kms_pipeline.planning.observing import changed_sources, observe
from kms_pipeline.planning.outcomes import correction_report, mismatch_in, rolled_back, success_of
from kms_pipeline.planning.planner import mismatch_of, name_first_causes
from kms_pipeline.planning.request import Outcome, Report, Request
from kms_pipeline.planning.series import Engine
from kms_pipeline.planning.staleness import outdated_by
from kms_pipeline.sources.base import Source
from kms_pipeline.sources.kinds import source_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.log import Entry, Step
from kms_pipeline.state.versions import IDLE, UNREAD, InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.storage.listing import Listing

Touch = Literal["run", "replay", "stale", "not repeated"]


class DryRun(Engine, Executor):
    log: LogCopy
    sleeps = None

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse, self._project = warehouse, warehouse.project
        self.touched: dict[Step, Touch] = {}
        """What would happen to each step that would change."""
        self.warnings: list[str] = []
        self._mismatches: dict[str, dict[str, KmsError]] = {}
        with warehouse.session() as session:
            self.log = LogCopy(session, self._project.graphs.values())

    def watch(self, graph: Graph) -> None:
        with self.warehouse.session() as session:
            changes = list(
                changed_sources(
                    session, self.log, self._project, graph, _preview, self.warnings.append, sleep=None
                )
            )
        self.log.record({step: replace(entry, observed=state) for step, entry, state in changes})

    def log_idle(self, graph: Graph, steps: Sequence[Step]) -> None:
        self.log.record(dict.fromkeys(steps, Entry("skipped", IDLE)))

    def run(self, requests: Sequence[Request]) -> Generator[Report]:
        yield self._run(requests[0])

    def _run(self, request: Request) -> Report:
        graph = request.graph
        with self.warehouse.session() as session:
            if graph.topic.name not in self._mismatches:
                found = {
                    name: mismatch_of(session, self._project, graph[f"raw/{name}"])
                    for name in graph.topic.tables
                }
                self._mismatches[graph.topic.name] = {name: error for name, error in found.items() if error}
            facts = Facts(self._project, request, session.now(), self._mismatches[graph.topic.name])
            facts = facts.with_log(session, self.log, request.first_day)
            driver = Driver(facts, self)
            driver.run(parallel=1)
            after = driver.facts.log.entries
            self.log.record({step: entry for step, entry in after.items() if entry is not facts.log[step]})
            return name_first_causes(session, self._project, driver.report, request.day, self.log)

    def execute(self, facts: Facts, decision: Decision) -> Effect:
        if isinstance(decision, Observe):
            return self._observe(facts, decision.steps)
        if isinstance(decision, Skip | Blocked):
            return Effect([decision.outcome])
        if isinstance(decision, Replay) and (found := mismatch_in(facts, decision)):
            return Effect([failure.outcome for failure in rolled_back(facts, decision, *found)])
        replayed = _replayed(facts, decision) if isinstance(decision, Replay) else set()
        outdated = outdated_by(facts, decision)
        self.touched.update(dict.fromkeys(outdated.not_repeated, "not repeated"))
        self.touched.update(dict.fromkeys(outdated.stale, "stale"))
        for action in (action for action in decision.actions if action.version != IDLE):
            if self.touched.get(action.step) != "run":
                self.touched[action.step] = "replay" if action.step in replayed else "run"
        correction = correction_report(facts, decision, None) if isinstance(decision, Replay) else None
        return Effect([success_of(action) for action in decision.actions], {}, correction)

    def _observe(self, facts: Facts, steps: Sequence[Step]) -> Effect:
        observations, failures, request = {}, [], facts.request
        with self.warehouse.session() as session:
            for step in steps:
                source = source_of(self._project, step[0])
                history = self.log.history(session, step, facts.log[step], datetime.now(UTC))
                # Bytes that nothing is compared with need not be read.
                compared = (
                    history.entry.version
                    or source.is_overwritten(step[1])
                    or source.is_overwritten(source.topic.calendar.previous(step[1]))
                )
                try:
                    given = (
                        InputVersion((Archive(self._project).preview_file(request.file),), request.full)
                        if request.file
                        else None
                    )
                    observations[step] = observe(
                        facts, source, history, _preview if compared else _unread, given, sleep=False
                    )
                except KmsError as error:
                    failures.append(Outcome(*step, "failed", str(error)))
        return Effect(failures, observations)


def _replayed(facts: Facts, replay: Replay) -> set[Step]:
    """All steps of a correction, except those that were asked for and take a delivery or have not loaded."""
    return {action.step for action in replay.actions} - {
        action.step
        for action in replay.asked_actions
        if action.workflow.traits.reads_source
        or action.workflow.traits.loads_delivery
        or not facts.log[action.step].loaded
    }


def _preview(source: Source, day: date, listing: Listing) -> InputVersion:
    return source.preview(listing)


def _unread(source: Source, day: date, listing: Listing) -> InputVersion:
    return UNREAD
