"""Carries out one run's decisions on the warehouse."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from kms_pipeline.planning.actions import Action
from kms_pipeline.planning.decide import decide
from kms_pipeline.planning.decisions import Blocked, Decision, Observe, Replay, Run, Skip
from kms_pipeline.planning.driver import Effect, Executor
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.observing import observe
from kms_pipeline.planning.outcomes import failure_of
from kms_pipeline.planning.request import Outcome
from kms_pipeline.planning.staleness import outdated_by
from kms_pipeline.runner.attempts import Attempts
from kms_pipeline.runner.head_start import HeadStart, may_give_head_start
from kms_pipeline.runner.perform import Performer
from kms_pipeline.runner.replay import execute_replay
from kms_pipeline.runner.transactions import Sessions, load_transaction
from kms_pipeline.sources.base import Observation, Source
from kms_pipeline.sources.kinds import source_of
from kms_pipeline.spec.errors import TransientError
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import drop_retry_state
from kms_pipeline.state.entries import mark_stale, remember_accept, write_source_state
from kms_pipeline.state.log import Step
from kms_pipeline.state.pasts import Pasts
from kms_pipeline.state.versions import IDLE, InputVersion
from kms_pipeline.steps.base import Listener
from kms_pipeline.storage.archive import Archive
from kms_pipeline.storage.listing import Listing


class Execution(Executor):
    def __init__(
        self, warehouse: Warehouse, run_id: str, listener: Listener, pasts: Pasts | None = None
    ) -> None:
        self.sessions, self.attempts = Sessions(warehouse), Attempts(warehouse, run_id)
        self._warehouse, self._run_id, self._listener = warehouse, run_id, listener
        self._pasts = pasts or Pasts()

    def _performer(self, facts: Facts, pasts: Pasts | None = None) -> Performer:
        return Performer(
            self._warehouse, facts.graph, self._run_id, self._listener, self.attempts, pasts or self._pasts
        )

    def stop(self) -> None:
        self.sessions.stop()

    def execute(self, facts: Facts, decision: Decision) -> Effect:
        match decision:
            case Observe(steps):
                return self._observe(facts, steps)
            case Skip(outcome, accept) if outcome.result == "unchanged":
                return self._leave_unchanged(facts, outcome, accept)
            case Blocked(outcome, error) if error:
                return Effect([self._fail(facts, outcome.step, error)])
            case Skip(outcome) | Blocked(outcome):
                return Effect([outcome])
            case Run():
                return self._run(facts, decision)
            case Replay():
                self._pasts.forget()
                return execute_replay(self.sessions, self._performer(facts, Pasts()), facts, decision)

    def _observe(self, facts: Facts, steps: Sequence[Step]) -> Effect:
        observations, failures = {}, []
        for step in steps:
            try:
                with self.sessions.open() as session:
                    observations[step] = self.observe(session, facts, step)
            except Exception as error:
                failures.append(self._fail(facts, step, error))
        return Effect(failures, observations)

    def observe(self, session: Session, facts: Facts, step: Step) -> Observation:
        """Observes a source, and archives what is new there."""
        request, (stage, day), entry = facts.request, step, facts.log[step]

        def archive(source: Source, day: date, listing: Listing) -> InputVersion:
            if not request.overrules_source and (not entry.loaded or source.reads_again != "when changed"):
                self.attempts.begin(session, step, listing.etag)
            return source.archive(session, day, listing)

        given = None
        if request.file:
            part = Archive(facts.project).store_file(stage.topic.name, stage.subtopic, day, request.file)
            given = InputVersion((part,), request.full)
        history = LogReader().history(session, step, entry, datetime.now(UTC))
        seen = observe(facts, source_of(facts.project, stage), history, archive, given, sleep=True)
        if entry.loaded and seen.version == entry.version and seen.state and seen.state != entry.observed:
            write_source_state(session, *step, seen.state, replacing=entry.observed)
        return seen

    def _leave_unchanged(self, facts: Facts, outcome: Outcome, accept: bool) -> Effect:
        try:
            with self.sessions.open() as session:
                if accept:
                    remember_accept(session, *outcome.step)
                drop_retry_state(session, *outcome.step)
        except Exception as error:
            return Effect([self._fail(facts, outcome.step, error)])
        return Effect([outcome])

    def _run(self, facts: Facts, decision: Run) -> Effect:
        """A raw step may give refined a head start. That step then follows at once, since it holds locks."""
        performer = self._performer(facts)
        begun = self._begun(performer, decision.action)
        if not may_give_head_start(facts, decision):
            return self._load(facts, decision, performer, begun)
        with HeadStart(self.sessions, performer, facts, decision) as start:
            effect = self._load(facts, decision, performer, begun, on_foreseen=start.begin)
            if all(outcome.ok for outcome in effect.outcomes) and (written := start.result()):
                refined = self._load(
                    start.facts, start.decision, performer, start.taken_over(), written=written
                )
                return replace(effect, then=(start.decision, refined))
        return effect

    @contextmanager
    def _begun(self, performer: Performer, action: Action) -> Iterator[Session]:
        with self.sessions.open() as session:
            if action.version != IDLE:
                self.attempts.begin(session, action.step)
                performer.prepare(session, action)
            yield session

    def _load(
        self,
        facts: Facts,
        decision: Run,
        performer: Performer,
        begun: AbstractContextManager[Session],
        **options: Any,
    ) -> Effect:
        action = decision.action
        try:
            with begun as session, ExitStack() as transaction:
                with nullcontext() if facts.graph.spans_nodes else session.batch():
                    transaction.enter_context(load_transaction(session, facts.graph, [action.workflow]))
                    current = facts.with_log(session, LogReader(), action.day, around=action.workflow)
                if decide(current, action.workflow) != decision:
                    raise TransientError("another process has changed the topic meanwhile")
                for part in decision.actions:
                    performer.perform(session, part, **options)
                mark_stale(session, outdated_by(current, decision).stale)
        except Exception as error:
            if not self.attempts.has_committed(action.step):
                # Its staging fails with it only if the error came from there.
                steps = dict.fromkeys([performer.culprit or action.step, action.step])
                return Effect(
                    [
                        performer.fail(failure_of(facts.request, s, error), begin=s == action.step)
                        for s in steps
                    ]
                )
        return Effect([performer.succeed(part) for part in decision.actions])

    def _fail(self, facts: Facts, step: Step, error: Exception) -> Outcome:
        return self._performer(facts).fail(failure_of(facts.request, step, error))
