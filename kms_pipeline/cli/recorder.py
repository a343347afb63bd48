"""Records a command's periods as Dagster runs, in a process of its own.

Importing Dagster and storing its events costs as much Python time as a small load. Beside the load, and without
sharing its interpreter lock, that time is hidden.
"""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, groupby
from multiprocessing.connection import Connection
from typing import IO, Any, Self

from kms_pipeline.cli.imports import lasting_objects
from kms_pipeline.planning.request import Report, Request, steps_of
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.attempts import STOPPED


class _CommandEndedError(TransientError):
    """The command sends nothing more: it has failed, or was stopped or killed."""


class Recorder:
    """Enter it before the command has connections or threads, since it forks.

    A full pipe makes the load wait, so it stays at most some dozens of periods ahead.
    """

    def __init__(self, project: Project) -> None:
        self._project, self._has_begun = project, False
        # The fork gives both processes the spec at the same addresses, so a message names its parts by those.
        self._spec = {
            id(part): part for graph in project.graphs.values() for part in (graph, *graph.values())
        }

    def __enter__(self) -> Self:
        forking = multiprocessing.get_context("fork")
        self._control, control = forking.Pipe(duplex=False)
        reading, writing = os.pipe()
        self._pipe = os.fdopen(writing, "wb")
        with os.fdopen(reading, "rb") as messages, control:
            self._process = forking.Process(target=self._serve, args=(messages, control), daemon=True)
            self._process.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Waits until the open run has ended, so that Dagster does not show it as running."""
        self.close()
        self._control.close()
        if not self._has_begun:
            self._process.kill()
        self._process.join()

    def begin(self, run_id: str, request: Request) -> None:
        self._has_begun = True
        self._send((run_id, replace(request, steps=steps_of(request.workflows, [request.day]))))

    def end(self, result: Report | KmsError) -> None:
        """Follows each `begin`."""
        self._send(result)

    def close(self, compare: Sequence[Graph] | None = None) -> None:
        """Ends the last run. Dagster is then brought in line with the log of the topics to `compare`."""
        if not self._pipe.closed:
            self._send(None)
            if compare is not None:
                self._send(compare)
            with suppress(BrokenPipeError):
                self._pipe.close()

    def wait(self) -> None:
        """Returns when all is recorded, and raises as soon as something cannot be."""
        try:
            error = self._control.recv()
        except (EOFError, ConnectionError):
            raise TransientError(
                "The process that records the runs in Dagster has died. What has loaded stays. Run the command again."
            ) from None
        if error:
            raise error

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # `wait` gives the reason.
            _Pickler(self._pipe, self._spec).dump(message)
            self._pipe.flush()

    def _serve(self, messages: IO[bytes], control: Connection) -> None:
        os.setpgrp()  # Ctrl-C is for the command, which then reports how its period has ended.
        self._pipe.close()
        self._control.close()
        failure = None
        try:
            _record(self._project, lambda: _Unpickler(messages, self._spec).receive())
        except _CommandEndedError:
            pass
        except KmsError as error:
            failure = error
        with suppress(ConnectionError):
            control.send(failure)


def _record(project: Project, receive: Callable[[], Any]) -> None:
    with lasting_objects():
        from kms_pipeline.defs.launch import Launcher, Loading

    def begun(first: Any) -> Iterator[tuple[str, Loading]]:
        for run_id, request in chain([first], iter(receive, None)):
            yield run_id, (request, result := cache(receive))
            result()  # A run that has failed does not ask for it.

    first = receive()
    graphs = None if first else receive()  # An unreachable warehouse is the load's to report.
    with Launcher(Warehouse(project)) as launcher:
        for run_id, periods in groupby(begun(first) if first else (), key=lambda one: one[0]):
            launcher.execute(run_id, (loading for _, loading in periods))
        launcher.show_missed(receive() if graphs is None else graphs)


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], shared: dict[int, Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_id(self, part: object) -> int | None:
        return id(part) if id(part) in self._shared else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], shared: dict[int, Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, address: int) -> Any:
        return self._shared[address]

    def receive(self) -> Any:
        try:
            return self.load()
        except (EOFError, pickle.UnpicklingError):
            raise _CommandEndedError(STOPPED) from None
