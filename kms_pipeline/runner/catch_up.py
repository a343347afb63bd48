"""Turns the plan into requests, one day of one topic at a time, until nothing more can run."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

from kms_pipeline.planning.gate import first_unmet
from kms_pipeline.planning.plan import Blocker, Planned
from kms_pipeline.planning.planner import Planner, Retry
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.runner.prepare import holding_topic
from kms_pipeline.runner.watch import watch
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import write_idle
from kms_pipeline.state.log import Step, newest_loaded
from kms_pipeline.state.migrations import migrate
from kms_pipeline.steps.base import Listener

_MOST_ASKS = 10  # A step can turn stale again while others are corrected, but not for ever.


def always(*_: object) -> bool:
    return True


class CatchUp:
    """Call `next_request`, run it, hand its report to `record`, and so on until there is no request."""

    def __init__(
        self,
        warehouse: Warehouse,
        graphs: Sequence[Graph],
        *,
        retry: Retry = always,
        until: date | None = None,
        only_stale: bool = False,
        watching: bool = True,
        listener: Listener | None = None,
    ) -> None:
        self._warehouse, self._graphs, self._until = warehouse, graphs, until
        self._retry, self._only_stale, self._listener = retry, only_stale, listener or Listener()
        self.met: dict[Step, Blocker] = {}
        """Why steps did not load. They are not tried a second time."""
        self._asks: Counter[Step] = Counter()
        self._watched = not watching

    def next_request(self) -> Request | None:
        """Days without a delivery that come before it are logged on the way, with no run."""
        project = self._warehouse.project
        with self._warehouse.session() as session:
            migrate(session)
            for graph in () if self._watched else self._graphs:
                watch(session, project, graph)
            self._watched = True
            planner = Planner(
                session,
                project,
                self._graphs,
                until=self._until,
                retry=self._retry,
                patient=True,
                met=self.met,
            )
            idle, steps = self._leading(session, planner)
        for graph in self._graphs:
            if own := [step for step in idle if step[0].topic is graph.topic]:
                with holding_topic(self._warehouse, graph, self._listener) as session:
                    write_idle(session, own)
        if not steps:
            return None
        graph = project.graphs[steps[0].workflow.topic.name]
        return Request(graph, steps[0].day, frozenset(planned.step for planned in steps), unattended=True)

    def record(self, request: Request, report: Report) -> None:
        self._asks.update((workflow, request.day) for workflow in request.workflows)
        for step in (step for step in request.steps if self._asks[step] >= _MOST_ASKS):
            self.met[step] = "failed", f"it was due again after {_MOST_ASKS} runs"
        for outcome in report.problems:
            if outcome.result == "waiting" or outcome.result == "late" or outcome.result == "failed":
                self.met[outcome.workflow, outcome.day] = outcome.result, outcome.message

    def _leading(self, session: Session, planner: Planner) -> tuple[list[Step], list[Planned]]:
        """The idle steps at the start of the plan; then the first day that has work, with all corrections."""
        idle: list[Step] = []
        steps: list[Planned] = []
        last = date.max
        for planned in planner.steps():
            if planned.day > last:
                break
            if not planned.can_run or (self._only_stale and planned.state != "stale"):
                continue
            if not steps and planned.state == "idle":
                idle.append(planned.step)
                continue
            if not steps:
                resent = [
                    day for (_, day), e in planner.log.entries.items() if e.observed and e.observed.resent
                ]
                loaded = newest_loaded(session, planner.graphs[planned.workflow.topic.name].values())
                last = max([planned.day, *resent, *loaded.values()])
            steps.append(planned)
        steps = _custom_code_first(planner, steps) or steps
        return idle, [planned for planned in steps if planned.workflow.topic is steps[0].workflow.topic]


def _custom_code_first(planner: Planner, steps: list[Planned]) -> list[Planned]:
    """Each repeat of a function makes its readers stale again. If those went first, each day would be a replay."""
    if not steps or steps[0].state != "stale" or not steps[0].workflow.is_undoable:
        return []
    return [
        planned
        for planned in steps
        if planned.state == "stale" and planned.workflow.kind in ("python", "command")
        if not first_unmet(planner.graphs, planner.log, *planned.step)
    ]
