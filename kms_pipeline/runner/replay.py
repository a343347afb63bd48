"""Executes a correction or a rebuild: it undoes a group, and goes forward again, in one transaction."""

from contextlib import closing
from datetime import date
from functools import partial

from kms_pipeline.planning.baselines import too_early
from kms_pipeline.planning.correction import correction_of
from kms_pipeline.planning.decisions import Replay
from kms_pipeline.planning.driver import Effect
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.outcomes import correction_report, mismatch_in, rolled_back
from kms_pipeline.runner.baselines import reset
from kms_pipeline.runner.perform import Performer
from kms_pipeline.runner.read_ahead import ReadAhead
from kms_pipeline.runner.transactions import Sessions, load_transaction
from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import mark_absent_readers_stale, mark_rewound, mark_stale
from kms_pipeline.state.log import Step
from kms_pipeline.state.topics import set_undo_reach
from kms_pipeline.state.versions import IDLE
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.comparison import Comparison
from kms_pipeline.tables.pending_undo import PendingUndo, put_off
from kms_pipeline.tables.undo import undo


def execute_replay(sessions: Sessions, performer: Performer, facts: Facts, replay: Replay) -> Effect:
    correction, asked = None, [action.step for action in replay.asked_actions if action.version != IDLE]
    try:
        with sessions.open() as session:
            for step in asked:
                performer.attempts.begin(session, step)
            if found := mismatch_in(facts, replay):
                with performer.blaming(found[1]):
                    raise found[0]
            _check_archive(performer, facts, replay)
            if not facts.request.rebuild:
                _prepare(session, performer, replay)
            with load_transaction(session, facts.graph, replay.group, correcting=True):
                current = facts.with_log(
                    session, LogReader(), facts.request.first_day, around=replay.group[0]
                )
                again = correction_of(current, replay.group, {action.step for action in replay.asked_actions})
                if not isinstance(again, Replay) or again != replay:
                    raise TransientError("another process has loaded this group meanwhile")
                changed_rows = (_rebuild if facts.request.rebuild else _correct)(
                    session, performer, current, again
                )
                correction = correction_report(current, again, changed_rows)
                mark_stale(session, correction.stale)
                mark_absent_readers_stale(session, facts.project, facts.graph, replay.first_days)
    except Exception as error:
        if not (correction and asked and performer.attempts.has_committed(asked[-1])):
            failures = rolled_back(facts, replay, error, performer.culprit)
            # A step that was only replayed gets no retry state, unless nothing else would show the failure.
            shown = asked or [failures[0].outcome.step]
            return Effect([performer.fail(one, begin=one.outcome.step in shown) for one in failures])
    return Effect([performer.succeed(action) for action in replay.actions], {}, correction)


def _check_archive(performer: Performer, facts: Facts, replay: Replay) -> None:
    archive = Archive(facts.project)
    for action in (
        action for action in replay.sequence if action.workflow.traits.loads_delivery and action.version
    ):
        with performer.blaming(action.step):
            archive.check_present(action.version or IDLE)


def _prepare(session: Session, performer: Performer, replay: Replay) -> None:
    firsts = {action.workflow: action for action in reversed(replay.sequence)}
    for workflow in (workflow for workflow in replay.group if workflow in firsts):
        performer.prepare(session, firsts[workflow])


def _correct(session: Session, performer: Performer, facts: Facts, replay: Replay) -> dict[Step, int] | None:
    compared = {w: day for w, day in replay.first_days.items() if not _follows_raw(facts, replay, w)}
    pending = put_off(session, facts.graph, replay.first_days, {action.step for action in replay.asked})
    comparison = Comparison(session, compared, pending)
    undo(session, replay.first_days, but=pending)
    _forward(session, performer, replay, pending)
    for rest in pending.values():
        rest.finish()
    return comparison.changed_rows()


def _follows_raw(facts: Facts, replay: Replay, workflow: Workflow) -> bool:
    """Whether a refined table can change only with its own raw table, so that it need not be compared too."""
    if not (workflow.is_layer and workflow.traits.is_derived) or workflow.topic.after:
        return False
    if any(facts.graph[name].subtopic != workflow.subtopic for name in workflow.depends_on):
        return False
    own = [action for action in replay.asked if action.workflow is workflow]
    return all(facts.log[action.step].version != action.version for action in own)


def _rebuild(session: Session, performer: Performer, facts: Facts, replay: Replay) -> dict[Step, int] | None:
    """Its undo is to empty the tables, but for their baselines."""
    for workflow in replay.group:
        if error := too_early(facts.graph, facts.baselines, workflow):
            raise error
        # A start or an end that has moved leaves periods that a clean load would not have.
        calendar = workflow.topic.calendar
        mark_rewound(session, [workflow], date.min, calendar.previous(workflow.start))
        if workflow.end:
            mark_rewound(session, [workflow], calendar.next(workflow.end))
    reset(performer.work(session), replay.group, facts.baselines)
    set_undo_reach(session, replay.group, None)
    _prepare(session, performer, replay)
    _forward(session, performer, replay, {})
    return None


def _forward(
    session: Session, performer: Performer, replay: Replay, pending: dict[Workflow, PendingUndo]
) -> None:
    working = [action for action in replay.sequence if action.version != IDLE]
    ends = {
        step for order in (working, working[::-1]) for step in {a.workflow: a.step for a in order}.values()
    }
    perform = partial(performer.perform, session, after_undo=True, pending=pending)
    with closing(ReadAhead(session, performer, replay.sequence)) as reading:
        for number, action in enumerate(replay.sequence, start=1):
            performer.listener.progress(f"replaying {action.day}", number, len(replay.sequence))
            if action.staging:
                perform(action.staging)
            with reading.during(action) as begun:
                perform(action, recount=action.step in ends, read_ahead=begun)
            performer.release()
