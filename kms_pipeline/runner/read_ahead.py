"""Parses a replay's next delivery while the server writes the one before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import pairwise

from kms_pipeline.planning.actions import Action
from kms_pipeline.state.log import Step
from kms_pipeline.state.versions import IDLE
from kms_pipeline.steps.base import Work
from kms_pipeline.steps.raw import staging_again
from kms_pipeline.tables.shortcuts import are_allowed
from kms_pipeline.tables.stage import Staging, last_staged


class ReadAhead:
    """An error in a delivery is raised only when its own step takes the rows."""

    def __init__(self, work: Work, sequence: Sequence[Action]) -> None:
        raws = [a for a in sequence if a.workflow.traits.loads_delivery and a.version not in (None, IDLE)]
        # A stage step parses for itself, and may erase keys that the deliveries after it have to leave out.
        self._following = {one.step: after for one, after in pairwise(raws) if not after.staging}
        self._work = work
        self._begun: dict[Step, Staging] = {}

    @contextmanager
    def during(self, action: Action) -> Iterator[Staging | None]:
        """Gives the action's own delivery if that was begun, and begins the next."""
        with self._begun.pop(action.step, None) or nullcontext() as own:
            if (following := self._following.get(action.step)) and are_allowed():
                self._begin(following)
            yield own

    def _begin(self, raw: Action) -> None:
        assert raw.version
        stage = self._work.graph.layer("stage", raw.workflow)
        if not last_staged(self._work.session, stage, raw.day, raw.version):
            self._begun[raw.step] = staging_again(self._work, stage, raw.day, raw.version)

    def close(self) -> None:
        for staging in self._begun.values():
            staging.close()
