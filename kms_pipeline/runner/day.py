"""Runs one topic's day: each workflow as soon as those before it have ended."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from graphlib import TopologicalSorter
from itertools import pairwise

from kms_pipeline.hub.load_report import report_to_hubs
from kms_pipeline.planning.gate import first_unmet
from kms_pipeline.planning.planner import Planner
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.planning.sequence import head_of, is_behind, too_old
from kms_pipeline.runner.correction import Replay
from kms_pipeline.runner.load import Load
from kms_pipeline.runner.perform import make_tables, perform
from kms_pipeline.runner.prepare import follow_spec, holding_topic, prune
from kms_pipeline.runner.staleness import outdate_readers
from kms_pipeline.runner.tasks import NotThere, etag_of, has_work, is_asked, stage_task, task_for
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import drop_retry_state
from kms_pipeline.state.entries import mark_outdated, remember_accept
from kms_pipeline.state.log import Log, Step
from kms_pipeline.state.versions import IDLE
from kms_pipeline.steps.base import Listener, Task


class DayRun:
    def __init__(
        self, warehouse: Warehouse, request: Request, run_id: str, listener: Listener | None = None
    ) -> None:
        self.request, self.run_id = request, run_id
        self._load = Load(warehouse, request, run_id, listener or Listener())
        self._graph, self._day = request.graph, request.day
        self._turns = {group: threading.Lock() for group in self._graph.groups}
        self._unmet: dict[Workflow, Step] = {}

    def execute(self) -> Report:
        """Raises only if the run cannot start. A step's failure is an outcome."""
        load = self._load
        with holding_topic(load.warehouse, self._graph, load.listener) as session:
            load.since = self.request.since or session.value("SELECT now()")
            follow_spec(load, session)
            log = load.read_log(session, self._day, self._day)
            self._walk([w for w in self._graph.values() if is_asked(load, log, w, self._day)])
            # The day's outcome stands whether or not these get through.
            with suppress(TransientError), load.session() as other:
                self._name_first_causes(other)
                report_to_hubs(other, load.project, self._graph)
                if any(outcome.result == "success" for outcome in load.report.outcomes.values()):
                    prune(load, other)
        return load.report

    def stop(self) -> None:
        self._load.stop()

    def _walk(self, workflows: list[Workflow]) -> None:
        upstream = self._graph.upstream
        order = TopologicalSorter(
            {w: [other for other in workflows if other.name in upstream[w.name]] for w in workflows}
        )
        for group in self._graph.groups:
            for earlier, later in pairwise(workflow for workflow in group if workflow in workflows):
                order.add(later, earlier)
        order.prepare()
        running: dict[Future[None], Workflow] = {}
        with ThreadPoolExecutor(self._load.project.settings.parallel, thread_name_prefix="step") as pool:
            try:
                while order.is_active():
                    running |= {pool.submit(self._step, workflow): workflow for workflow in order.get_ready()}
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        future.result()
                        order.done(running.pop(future))
            except BaseException:
                self.stop()
                raise

    def _step(self, workflow: Workflow) -> None:
        load, day = self._load, self._day
        if not workflow.is_due(day):
            why = "it is outside of the workflow's days" if workflow.enabled else "the workflow is disabled"
            load.conclude(workflow, day, "skipped", why)
            return
        task = Task(workflow, day)
        try:
            with self._turn(workflow), load.session() as session:
                if found := self._draft(session, workflow):
                    task = found
                    self._run(session, task)
        except NotThere as absence:
            load.conclude(workflow, day, "late" if absence.late else "waiting", str(absence))
        except Exception as error:
            self._fail(task, error)

    def _turn(self, workflow: Workflow) -> AbstractContextManager[object]:
        return self._turns[self._graph.group(workflow)] if workflow.is_undoable else nullcontext()

    def _draft(self, session: Session, workflow: Workflow) -> Task | None:
        """The task, if the step is left to run by itself. Otherwise it has its outcome."""
        load, day = self._load, self._day
        if self._is_settled(workflow):
            return None
        log = load.read_log(session, day, day)
        if self._is_blocked(log, workflow):
            return None
        staging = workflow.kind == "stage"
        task = (
            stage_task(load, session, log, workflow, day) if staging else task_for(load, log, workflow, day)
        )
        if not self._has_work(session, log, task):
            return None
        # Stage goes into the correction that its raw needs.
        member = Task(self._graph.layer("raw", workflow), day) if staging else task
        if member.step not in load.request.steps or not self._is_correction(session, log, member):
            return task
        group = self._graph.group(member.workflow)
        with self._turn(member.workflow) if staging else nullcontext():
            Replay(load, group).run()
        if self._is_settled(workflow):
            return None
        refusal = too_old(session, load.project, self._graph, group, day)
        # New bytes are staged even for a day that is too old, so that a rebuild finds them.
        if not staging or (refusal and log[task.step].loaded and task.version == log[task.step].version):
            raise refusal or TransientError("its correction could not start")
        return task

    def _is_settled(self, workflow: Workflow) -> bool:
        """A correction has dealt with it."""
        return (workflow, self._day) in self._load.report.outcomes

    def _is_blocked(self, log: Log, workflow: Workflow) -> bool:
        load, day = self._load, self._day
        # After a failed correction the log still shows the day as loaded, but this run has not loaded it.
        before = [load.report.outcomes.get((self._graph[name], day)) for name in workflow.depends_on]
        if failed := next((outcome for outcome in before if outcome and not outcome.ok), None):
            self._unmet[workflow] = self._unmet.get(failed.workflow, (failed.workflow, day))
        elif unmet := first_unmet(load.project.graphs, log, workflow, day):
            self._unmet[workflow] = unmet
        else:
            return False
        other, other_day = self._unmet[workflow]
        load.conclude(
            workflow, day, "blocked", f"{other.topic.name}/{other.name} of {other_day} has not loaded"
        )
        return True

    def _has_work(self, session: Session, log: Log, task: Task) -> bool:
        load, entry = self._load, log[task.step]
        if has_work(load, entry, task):
            return True
        if task.workflow.is_layer and (mismatch := load.mismatches.get(task.workflow.subtopic)):
            raise mismatch
        if task.accepted and not entry.accepted:
            remember_accept(session, *task.step)
        load.withdraw(session, *task.step)
        drop_retry_state(session, *task.step)
        load.conclude(*task.step, "unchanged", (entry.version and entry.version.reason) or "")
        return False

    def _is_correction(self, session: Session, log: Log, task: Task) -> bool:
        if not task.workflow.is_undoable or (task.version == IDLE and not log[task.step].loaded):
            return False
        head = head_of(session, self._graph, self._graph.group(task.workflow))
        return is_behind(self._graph, log, head, task.step)

    def _run(self, session: Session, task: Task) -> None:
        load, (workflow, day) = self._load, task.step
        before = load.read_log(session, day, day)
        if task.version != IDLE:
            load.begin(session, workflow, day, etag_of(load, workflow, day))
            make_tables(load, session, task)
        with load.transaction(session, [workflow]):
            log = load.read_log(session, day, day)
            entry = log[task.step]
            overtaken = entry.loaded and entry.updated != before[task.step].updated
            if (
                overtaken
                or first_unmet(load.project.graphs, log, workflow, day)
                or self._is_correction(session, log, task)
            ):
                raise TransientError("another process has changed the topic meanwhile")
            for part in task.with_staging:
                perform(load, session, part)
            if workflow.kind == "stage":
                raw = self._graph.layer("raw", workflow)
                if log[raw, day].version != task.version or entry.fingerprint != workflow.fingerprint:
                    mark_outdated(session, raw, day)
            elif entry.loaded and workflow.kind != "rules":
                outdate_readers(session, load.project, self._graph, {workflow: day}, day)
        for part in task.with_staging:
            load.succeed(part)

    def _fail(self, task: Task, error: Exception) -> None:
        load = self._load
        if load.has_committed(task):
            load.succeed(task)
            return
        with suppress(KmsError), load.session() as session:
            load.begin(session, *task.step, etag_of(load, *task.step))
        if task.staging and not task.metrics and task.staging.metrics:
            load.fail(task.staging, error)
        load.fail(task, error)

    def _name_first_causes(self, session: Session) -> None:
        """The nearest cause of a block is of little use: "raw has not loaded"."""
        load = self._load
        if not self._unmet:
            return
        planner = Planner(session, load.project, load.project.graphs.values(), until=self._day)
        planned = {step.step: step for step in planner.steps()}
        for workflow, unmet in self._unmet.items():
            outcome, step = load.report.outcomes.get(unmet), planned.get(unmet)
            if outcome and outcome.result != "blocked":
                message = f"{unmet[0].name} of {unmet[1]} did not load: {outcome.message}"
            elif step and step.can_run:
                first = next(
                    other for other in planned.values() if other.workflow.topic is step.workflow.topic
                )
                first = first if step.state == "due" and first.day < step.day and first.can_run else step
                message = f"{first.sentence}, and has to run first: kms run {step.workflow.topic.name}"
            elif step:
                message = (step.cause or step).sentence
            else:
                continue
            load.conclude(workflow, self._day, "blocked", message)
