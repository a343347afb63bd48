"""The one correction: undo a group's sequence back to a step, then go forward again, in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from kms_pipeline.planning.gate import first_unmet
from kms_pipeline.planning.request import Correction
from kms_pipeline.planning.sequence import Group, Place, first_days, head_of, is_behind, place_of, too_old
from kms_pipeline.runner.load import Load, explain, is_transient
from kms_pipeline.runner.perform import make_tables, perform
from kms_pipeline.runner.staleness import outdate_readers
from kms_pipeline.runner.tasks import NotThere, etag_of, has_work, is_asked, stage_task, task_for
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Entry, Log, Step
from kms_pipeline.state.versions import IDLE
from kms_pipeline.steps.base import Task
from kms_pipeline.tables.comparison import Comparison
from kms_pipeline.tables.undo import undo


class Replay:
    """All corrections that a run asks of one group. They share one undo and one pass forward."""

    def __init__(self, load: Load, group: Group) -> None:
        self.load, self.group, self.graph = load, group, load.graph
        self._culprit: Task | None = None

    def run(self) -> None:
        """A step that was never loaded fails alone, and the rest goes on without it. Any other fails all."""
        while True:
            with self.load.session() as session:
                log = self._read_log(session)
                asked = self._asked(session, log)
                if not self._is_needed(asked):
                    return
                tasks = self._sequence(log, asked)
                self._culprit = None
                error = self._try(session, log, asked, tasks)
            if error is None or (asked and self.load.has_committed(asked[-1])):
                for task in tasks:
                    for part in task.with_staging:
                        self.load.succeed(part)
                return
            if not self._fail(log, asked, error):
                return

    def _is_needed(self, asked: list[Task]) -> bool:
        return bool(asked)

    def _read_log(self, session: Session) -> Log:
        return self.load.read_log(session, min(day for _, day in self.load.request.steps), date.max)

    def _head(self, session: Session) -> Place:
        return head_of(session, self.graph, self.group)

    def _may_undo(self, session: Session, day: date) -> bool:
        return not too_old(session, self.load.project, self.graph, self.group, day)

    def _asked(self, session: Session, log: Log) -> list[Task]:
        """The steps to correct: asked for, with work to do, loaded or behind a loaded one, and not blocked."""
        load, foreseen, head = self.load, log.copy(), self._head(session)
        last = max(
            [head[0], *(day for (w, day), entry in log.entries.items() if entry.loaded and w in self.group)]
        )
        asked = []
        for day in sorted({day for _, day in load.request.steps if day <= last}):
            for workflow in self.group if self._may_undo(session, day) else ():
                step = workflow, day
                if not is_behind(self.graph, log, head, step) or not self._is_open(log, step):
                    continue
                if task := self._draft(session, foreseen, workflow, day):
                    asked.append(task)
                    foreseen.entries |= {part.step: _as_done(part) for part in task.with_staging}
        return asked

    def _is_open(self, log: Log, step: Step) -> bool:
        outcome = self.load.report.outcomes.get(step)
        return step[0].is_due(step[1]) and is_asked(self.load, log, *step) and (not outcome or outcome.ok)

    def _draft(self, session: Session, foreseen: Log, workflow: Workflow, day: date) -> Task | None:
        staging = self._staging(session, foreseen, workflow, day) if workflow.kind == "raw" else None
        trial = foreseen
        if staging:
            trial = foreseen.copy()
            trial.entries[staging.step] = _as_done(staging)
        task = task_for(self.load, trial, workflow, day)
        task.staging = staging or task.staging
        if first_unmet(self.load.project.graphs, trial, workflow, day, filling_in=True):
            if staging:
                self.load.withdraw(session, *staging.step)
            return None
        return task if staging or has_work(self.load, foreseen[workflow, day], task) else None

    def _staging(self, session: Session, log: Log, raw: Workflow, day: date) -> Task | None:
        """New bytes are staged inside the correction, so that its failure leaves the old pin too."""
        load, stage = self.load, self.graph.layer("stage", raw)
        if not self._is_open(log, (stage, day)) or first_unmet(
            load.project.graphs, log, stage, day, filling_in=True
        ):
            return None
        try:
            task = stage_task(load, session, log, stage, day)
        except NotThere:
            return None
        except KmsError as error:
            load.begin(session, stage, day, etag_of(load, stage, day))
            load.fail(Task(stage, day), error)
            return None
        if has_work(load, log[stage, day], task):
            return task
        load.withdraw(session, stage, day)
        return None

    def _first_days(self, asked: list[Task]) -> dict[Workflow, date]:
        return first_days(self.graph, self.group, place_of(self.graph, *asked[0].step))

    def _sequence(self, log: Log, asked: list[Task]) -> list[Task]:
        """The asked steps, and all undone ones from their own pins."""
        firsts, tasks = self._first_days(asked), {task.step: task for task in asked}
        steps = {
            step
            for step, entry in log.entries.items()
            if entry.loaded and step[1] >= firsts.get(step[0], date.max)
        }
        foreseen, sequence = log.copy(), []
        for workflow, day in sorted(steps | tasks.keys(), key=lambda step: place_of(self.graph, *step)):
            task = tasks.get((workflow, day)) or self._replayed(foreseen, workflow, day)
            foreseen.entries |= {part.step: _as_done(part) for part in task.with_staging}
            sequence.append(task)
        return sequence

    def _replayed(self, log: Log, workflow: Workflow, day: date) -> Task:
        entry, is_raw = log[workflow, day], workflow.kind == "raw"
        task = task_for(self.load, log, workflow, day, entry.version if is_raw else None)
        if entry.status == "stale":
            outdated = is_raw and task.version != log[self.graph.layer("stage", workflow), day].version
            task.stays_stale = outdated or bool(first_unmet(self.load.project.graphs, log, workflow, day))
        return task

    def _try(self, session: Session, log: Log, asked: list[Task], tasks: list[Task]) -> Exception | None:
        load = self.load
        try:
            for part in (part for task in asked for part in task.with_staging if part.version != IDLE):
                load.begin(session, *part.step, etag_of(load, *part.step))
            self._prepare(session, tasks)
            with load.transaction(session, list(self.group), correcting=True):
                if _loaded(self._read_log(session), self.group) != _loaded(log, self.group):
                    raise TransientError("another process has loaded this group meanwhile")
                changed_rows = self._undo_and_replay(session, asked, tasks)
                changed = self._changed(asked)
                stale, not_repeated = outdate_readers(session, load.project, self.graph, changed)
        except Exception as error:
            return error
        replayed = [task.step for task in tasks if task.version != IDLE]
        is_late = not load.request.rebuild and not any(log[task.step].loaded for task in asked)
        load.report.corrections.append(Correction(replayed, changed_rows, stale, not_repeated, is_late))
        return None

    def _changed(self, asked: list[Task]) -> dict[Workflow, date]:
        return {task.workflow: task.day for task in reversed(asked)}

    def _prepare(self, session: Session, tasks: list[Task]) -> None:
        self._check_archive(tasks)
        self._make_tables(session, tasks)

    @contextmanager
    def _blaming(self, task: Task) -> Iterator[None]:
        """If an error comes out of this, the task stays as the culprit."""
        self._culprit = task
        yield
        self._culprit = None

    def _check_archive(self, tasks: list[Task]) -> None:
        archive = self.load.archive
        for task in (task for task in tasks if task.workflow.kind == "raw"):
            with self._blaming(task):
                for part in (part for part in (task.version or IDLE).parts if not archive.has(part)):
                    raise KmsError(
                        f"its archived file {archive.locate(part)} is gone. Restore it, "
                        "or give the day a file again with --file"
                    )

    def _make_tables(self, session: Session, tasks: list[Task]) -> None:
        firsts = {task.workflow: task for task in reversed(tasks)}
        for task in (firsts[workflow] for workflow in self.group if workflow in firsts):
            with self._blaming(task):
                make_tables(self.load, session, task)

    def _undo_and_replay(
        self, session: Session, asked: list[Task], tasks: list[Task]
    ) -> dict[Step, int] | None:
        firsts = self._first_days(asked)
        # Refined follows its raw, so comparing it is worth the time only where it is asked for alone.
        raws = {task.workflow.subtopic for task in asked if task.workflow.kind == "raw"}
        alone = {task.workflow for task in asked if task.workflow.subtopic not in raws}
        comparison = Comparison(
            session, {w: day for w, day in firsts.items() if w.kind != "refined" or w in alone}
        )
        undo(session, firsts)
        self._replay(session, tasks)
        return comparison.changed_rows()

    def _replay(self, session: Session, tasks: list[Task]) -> None:
        working = [task for task in tasks if task.version != IDLE]
        ends = {
            task for order in (working, working[::-1]) for task in {t.workflow: t for t in order}.values()
        }
        for number, task in enumerate(tasks, start=1):
            self.load.listener.progress(f"replaying {task.day}", number, len(tasks))
            task.after_undo, task.recount = True, task in ends
            for part in task.with_staging:
                with self._blaming(part):
                    perform(self.load, session, part)
            for part in task.with_staging:
                part.buffer.close()

    def _fail(self, log: Log, asked: list[Task], error: Exception) -> bool:
        """Logs a rollback. True if the rest can go on without the step at fault."""
        load, culprit = self.load, self._culprit
        others = [part for task in asked for part in task.with_staging if part is not culprit]
        if culprit:
            load.fail(culprit, error)
        if culprit and not log[culprit.step].loaded and not is_transient(error):
            with load.session() as session:
                for task in others:
                    load.withdraw(session, *task.step)
            return True
        cause = error
        if culprit:
            cause = KmsError(
                f"nothing has changed, because {culprit.workflow.name} of {culprit.day} failed: "
                + explain(load.request, culprit, error)
            )
        # Where one of several re-sent days is at fault, the others deserve a try without it.
        at_fault = next((task for task in asked if culprit in task.with_staging), None)
        for task in others:
            innocent = at_fault is not None and task not in at_fault.with_staging
            # The rejects of the culprit's own stage count toward its limit, so they are kept too.
            own = culprit is not None and task is culprit.staging
            load.fail(task if own else Task(*task.step), cause, retryable=innocent or is_transient(error))
        return False


def _as_done(task: Task) -> Entry:
    return Entry("success", task.version, task.observed, task.accepted, task.workflow.fingerprint)


def _loaded(log: Log, group: Group) -> dict[Step, object]:
    return {step: entry.updated for step, entry in log.entries.items() if entry.loaded and step[0] in group}
