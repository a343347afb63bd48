"""Executes a series of requests behind a progress bar, and has them recorded as Dagster runs."""

import sys
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from kms_pipeline.cli.imports import lasting_objects
from kms_pipeline.cli.recorder import Recorder
from kms_pipeline.cli.words import harmless
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.planning.series import Series
from kms_pipeline.runner.day import DayRun, Runner
from kms_pipeline.runner.turn import Turn
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.attempts import STOPPED
from kms_pipeline.steps.base import Listener

_MOST_IN_A_RUN = 100  # periods. Dagster keeps a run's events in memory, and the UI loads them all.


class ProgressBar(Listener):
    """Is drawn on a terminal only."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        self.bar = Progress(
            *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
        )
        self.days = self.bar.add_task("starting", total=None)
        self._replay = self.bar.add_task("", visible=False)

    def say(self, line: str) -> None:
        if not self._quiet:
            self.bar.console.print(harmless(line), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def progress(self, what: str, done: int, total: int) -> None:
        self.bar.update(self._replay, description=what, completed=done, total=total, visible=done < total)


@contextmanager
def progress_bar(*, quiet: bool = False) -> Iterator[ProgressBar]:
    listener = ProgressBar(quiet)
    with listener.bar:
        yield listener


def show_in_dagster(warehouse: Warehouse, graphs: Sequence[Graph]) -> None:
    with lasting_objects():
        from kms_pipeline.defs.launch import Launcher

    with Launcher(warehouse) as launcher:
        launcher.show_missed(graphs)


class DagsterRunner(Runner):
    """Runs a series in a thread of its own. The calling thread waits for the recorder, and takes a Ctrl-C."""

    def __init__(self, warehouse: Warehouse, progress: ProgressBar, recorder: Recorder) -> None:
        super().__init__(warehouse, progress)
        self._progress, self._recorder, self._stopped = progress, recorder, False
        self._current: DayRun | None = None
        self._room = 0
        """How many more periods the current Dagster run takes."""

    def execute(self, series: Series, graphs: Sequence[Graph]) -> Report:
        with ThreadPoolExecutor(1, thread_name_prefix="load") as pool:
            loading = pool.submit(self._load, series, graphs)
            try:
                self._recorder.wait()
                return loading.result()
            finally:
                self._stop(loading)

    def _load(self, series: Series, graphs: Sequence[Graph]) -> Report:
        compared = None
        try:
            report = series.run()
            compared = None if self._stopped else graphs
            return report
        finally:
            self._recorder.close(compared)

    def _run_in(self, turn: Turn, request: Request) -> Report:
        if self._stopped:
            raise TransientError(STOPPED)
        bar = self._progress.bar
        bar.update(self._progress.days, description=f"{request.graph.topic.name} {request.day}")
        self._current = run = DayRun(turn, request, self._run_for(request))
        self._recorder.begin(run.run_id, request)
        try:
            report = run.execute()
        except Exception as error:
            self._recorder.end(KmsError(str(error)))
            raise
        self._recorder.end(report)
        bar.advance(self._progress.days)
        self._room = 0 if report.problems else self._room - 1
        return report

    def _run_for(self, request: Request) -> str:
        """The periods of a catch-up share a run, until one fails or asks for other workflows."""
        last = self._current
        if last and self._room and last.request.unattended and last.request.workflows == request.workflows:
            return last.run_id
        self._room = _MOST_IN_A_RUN
        return str(uuid.uuid4())

    def _stop(self, loading: Future[Report]) -> None:
        """After Ctrl-C or an error in Dagster: rolls back what runs, and waits for the thread."""
        self._stopped = True
        while not loading.done():
            if self._current:
                self._current.stop()
            wait([loading], timeout=0.1)
