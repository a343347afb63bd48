"""The answers that the decision gives, as data."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from kms_pipeline.planning.actions import Action
from kms_pipeline.planning.request import Outcome
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.log import Step


@dataclass(frozen=True)
class Observe:
    """These steps' sources must be observed before anything can be decided."""

    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Skip:
    """There is nothing to do."""

    outcome: Outcome
    accept: bool = False
    """The step is to remember `--accept` for later replays."""


@dataclass(frozen=True)
class Blocked:
    """The step waits for another step or for its delivery. With an error it cannot run at all, and fails."""

    outcome: Outcome
    error: KmsError | None = None


@dataclass(frozen=True)
class Run:
    action: Action

    @property
    def actions(self) -> list[Action]:
        return self.action.with_staging


@dataclass(frozen=True)
class Replay:
    """One transaction undoes a group to `first_days`, and then runs its sequence."""

    group: tuple[Workflow, ...]
    first_days: Mapping[Workflow, date]
    asked: tuple[Action, ...]
    sequence: tuple[Action, ...]
    """The asked actions, and all undone steps with their own input versions."""

    @property
    def actions(self) -> list[Action]:
        return [part for action in self.sequence for part in action.with_staging]

    @property
    def asked_actions(self) -> list[Action]:
        return [part for action in self.asked for part in action.with_staging]


Decision = Observe | Skip | Blocked | Run | Replay
