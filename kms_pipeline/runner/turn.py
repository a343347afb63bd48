"""One turn at a topic: its lock, and the housekeeping at both ends, for requests that follow each other."""

from contextlib import ExitStack
from functools import cached_property
from time import monotonic

from kms_pipeline.planning.request import Report, Request
from kms_pipeline.runner.attempts import Attempts
from kms_pipeline.runner.prepare import clean_up, follow_spec, holding_topic
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.pasts import Pasts
from kms_pipeline.steps.base import Listener

# After so many seconds a turn takes no further request, so that others get the topic and the plan is made anew.
SECONDS = 2.0


class Turn(ExitStack):
    """Small periods share one, since the housekeeping costs as much as their load."""

    def __init__(self, warehouse: Warehouse, last: Request, listener: Listener) -> None:
        super().__init__()
        self.warehouse, self.listener, self._last = warehouse, listener, last
        self.is_over = self._has_loaded = False
        self.pasts = Pasts()
        self._deadline = monotonic() + SECONDS

    @cached_property
    def topic(self) -> tuple[Session, dict[str, KmsError]]:
        """The session that holds the lock, and the tables that do not fit their spec. The first use waits for it."""
        graph = self._last.graph
        session = self.enter_context(holding_topic(self.warehouse, graph, self.listener))
        return session, follow_spec(session, self.warehouse.project, graph, graph.topic.tables)

    def conclude(self, request: Request, attempts: Attempts, report: Report) -> None:
        """Cleans up after a request. Anything but a plain load ends the turn, since the plan did not foresee it."""
        self._has_loaded |= report.has_loaded
        self.is_over = bool(
            request is self._last or report.problems or report.corrections or monotonic() > self._deadline
        )
        prunes = self.is_over and self._has_loaded
        clean_up(self.warehouse, request.graph, attempts, report, self.listener, prunes=prunes)
        if self.is_over:
            self.close()
