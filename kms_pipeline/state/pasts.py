"""The past that forecasts are made from, for steps that run period after period."""

from collections.abc import Sequence
from datetime import date

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.forecasts import Past, read_past

_MOST_WORKFLOWS = 100  # A stage's past can take a megabyte.


class Pasts:
    """Reads each earlier period once.

    It holds only while nothing changes those periods: within one replay, or under a topic's lock until a replay.
    """

    def __init__(self) -> None:
        self._known: dict[Workflow, dict[tuple[date, bool], Past | None]] = {}

    def read(
        self, session: Session, workflow: Workflow, periods: Sequence[date], profiled_since: date | None
    ) -> list[Past]:
        """As `read_past`, for periods that are in order."""
        known = self._known.get(workflow, {})
        wanted = [(period, profiled_since is not None and period >= profiled_since) for period in periods]
        unknown = [key[0] for key in wanted if key not in known]
        found = {past.period: past for past in read_past(session, workflow, unknown, profiled_since)}
        pasts = {key: known.get(key) or found.get(key[0]) for key in wanted}
        if known or len(self._known) < _MOST_WORKFLOWS:
            self._known[workflow] = pasts
        return [past for past in pasts.values() if past]

    def forget(self) -> None:
        self._known.clear()
