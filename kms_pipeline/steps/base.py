"""What a step is given to work with, and what it hands back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date

from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step
from kms_pipeline.state.metrics import Metrics
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.form import Counts
from kms_pipeline.tables.pending_undo import PendingUndo
from kms_pipeline.tables.raw import Foreseen
from kms_pipeline.tables.stage import Staging
from kms_pipeline.tables.target import Target


class Listener:
    """Receives a run's progress, from any of its threads. This base class ignores it."""

    def say(self, line: str) -> None:
        """Reports a line of output from users' code, or a remark about the run."""

    def progress(self, what: str, done: int, total: int) -> None:
        """Reports how many steps of a replay are done."""


@dataclass(frozen=True)
class Written:
    """What a head start has done in a step's transaction."""

    counts: Counts
    rows: int
    """Those of the table afterwards, as it has counted them."""
    seconds: float = 0


@dataclass(eq=False)
class Task:
    """A step that is running, with what it has measured so far."""

    workflow: Workflow
    day: date
    version: InputVersion | None = None
    accepted: bool = False
    after_undo: bool = False
    recount: bool = True
    """A replay counts a table only in its first and last period, since each count reads the undone rows too."""
    pending: Mapping[Workflow, PendingUndo] = field(default_factory=dict)
    """The undos that a replay has put off."""
    read_ahead: Staging | None = None
    """Raw's delivery, if a replay has begun to parse it during the step before."""
    on_foreseen: Callable[[Foreseen], None] | None = None
    """Raw tells it which rows it is about to write, if another session can read them."""
    written: Written | None = None
    metrics: Metrics = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.buffer = RejectBuffer(self.workflow, self.day)

    @property
    def step(self) -> Step:
        return self.workflow, self.day

    @property
    def skipped(self) -> bool:
        return self.version is not None and self.version.skip is not None


@dataclass(frozen=True)
class Work:
    """What a step may use. The runner owns the session's transaction."""

    session: Session
    warehouse: Warehouse
    graph: Graph
    run_id: str
    listener: Listener

    @property
    def project(self) -> Project:
        return self.warehouse.project

    @property
    def archive(self) -> Archive:
        return Archive(self.project)


class Runnable(ABC):
    """The work of one kind of workflow for one period. It reports in the task's metrics and notes."""

    def __init__(self, work: Work, task: Task) -> None:
        self.work, self.task, self.session = work, task, work.session
        self.workflow, self.day = task.step

    def prepare(self) -> None:  # noqa: B027
        """Gives its table the right columns, before the load's transaction."""

    def provide(self) -> None:  # noqa: B027
        """Creates its table if that is missing, for a workflow that is about to read it."""

    @abstractmethod
    def run(self) -> None:
        """Works inside the runner's transaction, and raises to roll it back."""

    def _target(self) -> Target:
        task, pending = self.task, self.task.pending.get(self.workflow)
        return Target(self.session, *task.step, self.work.run_id, undone=task.after_undo, pending=pending)
