"""Turns "run these days" into requests, one a day. The first that meets a correction does it for all."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from kms_pipeline.planning.request import Report, Request
from kms_pipeline.runner.catch_up import CatchUp
from kms_pipeline.spec.calendar import WEEKDAYS
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.log import Step, read_log
from kms_pipeline.steps.base import Listener
from kms_pipeline.storage.listing import find


class AskedDays:
    """Is used like `CatchUp`. It ends with the topic's own steps that a correction has made stale."""

    def __init__(self, warehouse: Warehouse, request: Request, listener: Listener | None = None) -> None:
        """The request names the steps of all the days."""
        with warehouse.session() as session:
            self._request = replace(request, since=session.value("SELECT now()"))
        self._warehouse, self._listener = warehouse, listener
        self._days: Iterator[date] = iter(sorted({day for _, day in request.steps}))
        self._failed: set[Step] = set()
        self._stale = CatchUp(warehouse, [request.graph], only_stale=True, watching=False, listener=listener)
        self._corrected = False

    def next_request(self) -> Request | None:
        for day in self._days:
            request = replace(self._request, day=day, steps=self._request.steps - self._failed)
            if request.workflows and not self._is_idle(request):
                return request
        return self._stale.next_request() if self._corrected else None

    def record(self, request: Request, report: Report) -> None:
        self._failed.update((outcome.workflow, outcome.day) for outcome in report.problems)
        self._corrected |= any(correction.stale for correction in report.corrections)
        self._stale.record(request, report)

    def _is_idle(self, request: Request) -> bool:
        """A day on which nothing is delivered gets no run."""
        workflows, day = request.workflows, request.day
        if request.file or request.skip is not None or not _rest_some_days(workflows):
            return False
        CatchUp(
            self._warehouse, [request.graph], until=day, watching=False, listener=self._listener
        ).next_request()
        with self._warehouse.session() as session:
            log = read_log(session, workflows, day, day)
        try:
            return all(
                log[w, day].fresh
                and log[w, day].idle
                and not find(self._warehouse.project, w.topic, w.table, [day])[day].files
                for w in workflows
            )
        except KmsError:
            return False


def _rest_some_days(workflows: Sequence[Workflow]) -> bool:
    return all(workflow.is_layer and set(workflow.table.days) != set(WEEKDAYS) for workflow in workflows)
