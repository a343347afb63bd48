"""Runs requests on the warehouse, each under its topic's lock."""

import uuid
from collections.abc import Generator, Sequence
from contextlib import suppress

from kms_pipeline.planning.driver import Driver
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.planner import name_first_causes
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.planning.series import Engine
from kms_pipeline.runner.execution import Execution
from kms_pipeline.runner.prepare import holding_topic
from kms_pipeline.runner.turn import Turn
from kms_pipeline.runner.watch import watch
from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.entries import write_idle
from kms_pipeline.state.log import Step
from kms_pipeline.state.migrations import migrate
from kms_pipeline.steps.base import Listener
from kms_pipeline.tables.renames import pending_renames


class DayRun:
    """One request: a period of a topic."""

    def __init__(self, turn: Turn, request: Request, run_id: str) -> None:
        self.request, self.run_id, self._turn = request, run_id, turn
        self._execution = Execution(turn.warehouse, run_id, turn.listener, turn.pasts)

    def execute(self) -> Report:
        """Raises only if the run cannot start. A step's failure is an outcome."""
        request, turn, project = self.request, self._turn, self._turn.warehouse.project
        session, mismatches = turn.topic
        facts = Facts(project, request, session.now(), mismatches)
        driver = Driver(facts.with_log(session, LogReader(), request.first_day), self._execution)
        driver.run(project.settings.parallel)
        report = driver.report
        turn.conclude(request, self._execution.attempts, report)
        if report.problems:
            # In an outage, a blocked step keeps its nearest cause.
            with suppress(TransientError), turn.warehouse.session() as session:
                report = name_first_causes(session, project, report, request.day, LogReader())
        return report

    def stop(self) -> None:
        self._execution.stop()


class Runner(Engine):
    """Runs a series for real. With a `run_id`, all its requests are that one run."""

    log = LogReader()

    def __init__(
        self,
        warehouse: Warehouse,
        listener: Listener | None = None,
        *,
        run_id: str | None = None,
        sleeps: bool = True,
    ) -> None:
        self.warehouse, self.listener, self._run_id, self.sleeps = (
            warehouse,
            listener or Listener(),
            run_id,
            sleeps,
        )
        with warehouse.session() as session:
            migrate(session)
            renamed = [
                graph
                for graph in warehouse.project.graphs.values()
                if pending_renames(session, graph).statements
            ]
        for graph in renamed:  # The plan reads the log by today's names.
            with holding_topic(warehouse, graph, self.listener):
                pass

    def watch(self, graph: Graph) -> None:
        with self.warehouse.session() as session:
            for warning in watch(session, self.warehouse.project, graph, sleep=bool(self.sleeps)):
                self.listener.say(warning)

    def log_idle(self, graph: Graph, steps: Sequence[Step]) -> None:
        with holding_topic(self.warehouse, graph, self.listener) as session:
            write_idle(session, steps)

    def run(self, requests: Sequence[Request]) -> Generator[Report]:
        with Turn(self.warehouse, requests[-1], self.listener) as turn:
            for request in requests:
                yield self._run_in(turn, request)
                if turn.is_over:
                    return

    def run_one(self, request: Request) -> Report:
        [report] = self.run([request])
        return report

    def _run_in(self, turn: Turn, request: Request) -> Report:
        return DayRun(turn, request, self._run_id or str(uuid.uuid4())).execute()
