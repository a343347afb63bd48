"""Parses a replay's next delivery while the server writes the one before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import pairwise

from kms_pipeline.planning.actions import Action
from kms_pipeline.runner.perform import Performer
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step
from kms_pipeline.state.versions import IDLE
from kms_pipeline.tables.shortcuts import are_allowed
from kms_pipeline.tables.stage import Staging, last_staged


class ReadAhead:
    """An error in a delivery is raised only when its own step takes the rows."""

    def __init__(self, session: Session, performer: Performer, sequence: Sequence[Action]) -> None:
        self._performer, self._work = performer, performer.work(session)
        raws = [a for a in sequence if a.workflow.traits.loads_delivery and a.version not in (None, IDLE)]
        self._following = {one.step: after for one, after in pairwise(raws) if self._may_begin_early(after)}
        self._begun: dict[Step, Staging] = {}

    def _may_begin_early(self, raw: Action) -> bool:
        # A stage step parses for itself, and may erase keys that the deliveries after it have to leave out.
        # A user's converter may not be fit to run twice at once.
        is_plain = not raw.staging and not raw.workflow.table.convert
        return is_plain and are_allowed() and self._work.project.settings.parallel > 1

    @contextmanager
    def during(self, action: Action) -> Iterator[Staging | None]:
        """Gives the action's own delivery if that was begun, and begins the next."""
        with self._begun.pop(action.step, None) or nullcontext() as own:
            if following := self._following.get(action.step):
                with self._performer.blaming(following.step):
                    self._begin(following)
            yield own

    def _begin(self, raw: Action) -> None:
        assert raw.version
        session, stage = self._work.session, self._work.graph.layer("stage", raw.workflow)
        if not last_staged(session, stage, raw.day, raw.version):
            self._begun[raw.step] = Staging(session, stage, raw.day, raw.version, self._work.archive)

    def close(self) -> None:
        for staging in self._begun.values():
            staging.close()
