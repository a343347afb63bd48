"""Turns "all that is due" or "these periods" into a series of requests, one for each period of a topic."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime
from itertools import chain, groupby, islice

from kms_pipeline.planning.gate import first_unmet
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.plan import Blocker, Planned
from kms_pipeline.planning.planner import Planner, Retry, always
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.sources.kinds import source_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step

_MOST_ASKS = 10  # A step can turn stale again while others are corrected, but not for ever.
_MOST_PLANNED = 30  # periods at once


class Engine(ABC):
    """What a series runs on: the runner, or a dry run."""

    warehouse: Warehouse
    log: LogReader
    sleeps: bool | None
    """Whether it sleeps until a young file has settled. A sensor waits instead, and a dry run (None) does neither."""

    @abstractmethod
    def watch(self, graph: Graph) -> None:
        """Notes which staged periods' sources hold other bytes by now."""

    @abstractmethod
    def log_idle(self, graph: Graph, steps: Sequence[Step]) -> None:
        """Notes that nothing is delivered for these steps."""

    @abstractmethod
    def run(self, requests: Sequence[Request]) -> Generator[Report]:
        """Runs the first request, and may go on with the next ones for as long as all goes as planned."""


class Series(ABC):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @abstractmethod
    def next_requests(self) -> list[Request]:
        """The next request, and perhaps later ones of its topic that need no new plan if it simply loads."""

    @abstractmethod
    def record(self, request: Request, report: Report) -> None: ...

    def next_request(self) -> Request | None:
        return next(iter(self.next_requests()), None)

    def reports(self) -> Generator[tuple[Request, Report]]:
        """Runs one request after the other, until nothing more can run."""
        while requests := self.next_requests():
            with closing(self.engine.run(requests)) as reports:
                for request, report in zip(requests, reports, strict=False):
                    self.record(request, report)
                    yield request, report

    def run(self) -> Report:
        total = Report()
        for _, report in self.reports():
            total.add(report)
        return total


class CatchUp(Series):
    """All that the plan allows, the oldest period first."""

    def __init__(
        self,
        engine: Engine,
        graphs: Sequence[Graph],
        *,
        retry: Retry = always,
        until: date | None = None,
        only_stale: bool = False,
        watching: bool = True,
    ) -> None:
        super().__init__(engine)
        self._graphs, self._until, self._retry, self._only_stale = graphs, until, retry, only_stale
        self.met: dict[Step, Blocker] = {}
        """Why steps did not load. They are not tried a second time."""
        self.planned_at: datetime | None = None
        self._asks: Counter[Step] = Counter()
        self._unwatched = list(graphs) if watching else []
        self._ran = 0
        """How many requests of the last plan were run. The next plan looks twice as far."""
        self._unchanged: Planner | None = None

    def next_requests(self) -> list[Request]:
        """Periods without a delivery that come before them are logged on the way, with no run."""
        engine, project = self.engine, self.engine.warehouse.project
        while self._unwatched:
            engine.watch(self._unwatched.pop(0))
        with engine.warehouse.session() as session:
            planner = self._plan(session)
            self.planned_at = planner.now
            idle, steps, rest = self._leading(planner)
            self._unchanged = None if idle or steps else planner
            most, self._ran = min(2 * self._ran, _MOST_PLANNED), 0
            periods = [steps, *islice(_following(steps, rest), max(most - 1, 0))] if steps else []
        for graph in self._graphs:
            if skipped := [step for step in idle if step[0].topic is graph.topic]:
                engine.log_idle(graph, skipped)
        return [
            Request(
                project.graphs[own[0].workflow.topic.name],
                own[0].day,
                frozenset(planned.step for planned in own),
                unattended=True,
            )
            for own in periods
        ]

    def last_plan(self, session: Session) -> Planner:
        """On this session. If the last plan had nothing to run or log, neither log nor sources are read again."""
        planner = self._unchanged or self._plan(session)
        planner.session = session
        return planner

    def _plan(self, session: Session) -> Planner:
        return Planner(
            session,
            self.engine.warehouse.project,
            self._graphs,
            until=self._until,
            retry=self._retry,
            sleep=self.engine.sleeps,
            met=self.met,
            reader=self.engine.log,
        )

    def record(self, request: Request, report: Report) -> None:
        self._ran += 1
        self._asks.update((workflow, request.day) for workflow in request.workflows)
        for step in (step for step in request.steps if self._asks[step] >= _MOST_ASKS):
            self.met[step] = "failed", f"it was due again after {_MOST_ASKS} runs"
        for outcome in report.problems:
            if outcome.result == "waiting" or outcome.result == "late" or outcome.result == "failed":
                self.met[outcome.step] = outcome.result, outcome.message

    def _leading(self, planner: Planner) -> tuple[list[Step], list[Planned], Iterator[Planned]]:
        """The idle steps at the start of the plan; the first period that has work, with all corrections; the rest.

        The rest is empty if another topic has work in between.
        """
        idle: list[Step] = []
        steps: list[Planned] = []
        last, rest = date.max, planner.steps()
        for planned in rest:
            topic = planned.workflow.topic
            if steps and (
                (topic is steps[0].workflow.topic and planned.day > last)
                or topic.calendar.last_day(planned.day) > steps[0].workflow.topic.calendar.last_day(last)
            ):
                rest = chain([planned], rest)
                break
            if not planned.can_run or (self._only_stale and planned.state != "stale"):
                continue
            if not steps and planned.state == "idle":
                idle.append(planned.step)
                continue
            if not steps:
                entries = planner.log.entries.items()
                last = max([planned.day, *(day for (w, day), e in entries if w.topic is topic and e.loaded)])
            steps.append(planned)
        steps = _custom_code_first(planner, steps) or steps
        own = [planned for planned in steps if planned.workflow.topic is steps[0].workflow.topic]
        return idle, own, rest if len(own) == len(steps) else iter(())


def _following(first: list[Planned], rest: Iterator[Planned]) -> Iterator[list[Planned]]:
    """The topic's next periods, for as long as each is a plain load."""

    def is_plain(steps: list[Planned]) -> bool:
        states = {planned.state for planned in steps}
        return states - {"idle"} == {"due"} and steps[0].day == steps[-1].day

    if is_plain(first):
        for (name, _), period in groupby(rest, key=lambda one: (one.workflow.topic.name, one.day)):
            if name != first[0].workflow.topic.name or not is_plain(steps := list(period)):
                return
            yield steps


def _custom_code_first(planner: Planner, steps: list[Planned]) -> list[Planned]:
    """Each repeat of a function makes its readers stale again. If those went first, each period would be a replay."""
    if not steps or steps[0].state != "stale" or not steps[0].workflow.is_undoable:
        return []
    return [
        planned
        for planned in steps
        if planned.state == "stale" and planned.workflow.traits.is_external
        if not first_unmet(planner.graphs, planner.log, *planned.step)
    ]


class AskedDays(Series):
    """The periods that someone has named, and then the topic's own steps that a correction has made stale.

    The first request that meets a correction does it for all the periods.
    """

    def __init__(self, engine: Engine, request: Request) -> None:
        """The request names the steps of all the periods."""
        super().__init__(engine)
        with engine.warehouse.session() as session:
            self._request = replace(request, since=session.now())
        self._days = iter(sorted({day for _, day in request.steps}))
        self._failed: set[Step] = set()
        self._stale = CatchUp(engine, [request.graph], only_stale=True, watching=False)
        self._corrected = False

    def next_requests(self) -> list[Request]:
        for day in self._days:
            steps = self._request.steps - self._failed if self._failed else self._request.steps
            request = replace(self._request, day=day, steps=steps)
            if request.workflows and not self._is_idle(request):
                return [request]
        return self._stale.next_requests() if self._corrected else []

    def record(self, request: Request, report: Report) -> None:
        self._failed.update(outcome.step for outcome in report.problems)
        self._corrected |= any(correction.stale for correction in report.corrections)
        self._stale.record(request, report)

    def _is_idle(self, request: Request) -> bool:
        """A period in which nothing is delivered gets no run."""
        engine, workflows, day = self.engine, request.workflows, request.day
        if request.overrules_source or not all(w.is_layer and w.table.has_days_off for w in workflows):
            return False
        CatchUp(engine, [request.graph], until=day, watching=False).next_request()
        with engine.warehouse.session() as session:
            log = engine.log.spans(session, dict.fromkeys(workflows, (day, day)))
        stages = {request.graph.layer("stage", workflow) for workflow in workflows}
        try:
            return all(log[w, day].fresh and log[w, day].idle for w in workflows) and not any(
                source_of(engine.warehouse.project, stage).listings([day])[day].files for stage in stages
            )
        except KmsError:
            return False  # The run meets the same error, and reports it.
