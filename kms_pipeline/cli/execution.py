"""Executes a series of requests as Dagster runs, behind a progress bar.

The load runs in a thread of its own and a few periods ahead of Dagster. So the warehouse works
while Dagster is imported and while it records events, which is most of what Dagster costs.
"""

import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, groupby
from queue import Empty, Queue
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from kms_pipeline.cli.imports import lasting_objects
from kms_pipeline.cli.words import harmless
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.planning.series import Series
from kms_pipeline.runner.day import DayRun, Runner
from kms_pipeline.runner.turn import Turn
from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.attempts import STOPPED
from kms_pipeline.steps.base import Listener

if TYPE_CHECKING:
    from kms_pipeline.defs.launch import Launcher

_LONGEST_HEAD_START = 5  # seconds, after which the run is to show in Dagster

_MOST_AHEAD = 8  # periods
_MOST_IN_A_RUN = 100  # periods. Dagster keeps a run's events in memory, and the UI loads them all.

Started = tuple[str, Request, Future[Report]]
"""With the id of its run."""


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
        self.core_is_free = threading.Event()

    def staged(self) -> None:
        self.core_is_free.set()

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
    with _launcher(warehouse) as launcher:
        launcher.show_missed(graphs)


def _launcher(warehouse: Warehouse) -> "Launcher":
    with lasting_objects():
        from kms_pipeline.defs.launch import Launcher

    return Launcher(warehouse)


class DagsterRunner(Runner):
    """Runs a series in a thread of its own, and hands each request to Dagster in the calling thread."""

    def __init__(self, warehouse: Warehouse, progress: ProgressBar) -> None:
        super().__init__(warehouse, progress)
        self.started: Queue[Started | None] = Queue(maxsize=_MOST_AHEAD)
        self._progress, self._stopped = progress, False
        self._current: DayRun | None = None
        self._room = 0
        """How many more periods the current Dagster run takes."""

    def execute(self, series: Series, graphs: Sequence[Graph]) -> Report:
        # The import below holds the interpreter's lock, which the load needs between its calls into C.
        sys.setswitchinterval(0.0005)
        with ThreadPoolExecutor(1, thread_name_prefix="load") as pool:
            loading = pool.submit(self._load, series)
            try:
                started = self.started.get()
                if started and any(workflow.traits.reads_source for workflow in started[1].workflows):
                    # Parsing and copying keep two cores busy, and what follows them only one.
                    started[2].add_done_callback(lambda _: self._progress.core_is_free.set())
                    self._progress.core_is_free.wait(_LONGEST_HEAD_START)
                if not started:
                    loading.result()  # An unreachable warehouse is the load's to report, not Dagster's.
                with _launcher(self.warehouse) as launcher:
                    all_started = chain([started], iter(self.started.get, None)) if started else ()
                    for run_id, periods in groupby(all_started, key=lambda one: one[0]):
                        launcher.execute(run_id, (one[1:] for one in periods))
                    report = loading.result()
                    launcher.show_missed(graphs)
                return report
            finally:
                self._stop(loading)

    def _load(self, series: Series) -> Report:
        try:
            return series.run()
        finally:
            self.started.put(None)

    def _run_in(self, turn: Turn, request: Request) -> Report:
        bar, future = self._progress.bar, Future[Report]()
        bar.update(self._progress.days, description=f"{request.graph.topic.name} {request.day}")
        self._current = run = DayRun(turn, request, self._run_for(request))
        self.started.put((run.run_id, request, future))
        try:
            if self._stopped:
                raise TransientError(STOPPED)
            future.set_result(run.execute())
        except BaseException as error:
            future.set_exception(error)
            raise
        bar.advance(self._progress.days)
        self._room = 0 if future.result().problems else self._room - 1
        return future.result()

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
            try:
                self.started.get(timeout=0.1)
            except Empty:
                continue
