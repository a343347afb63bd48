"""The protocol of a source, which each kind of source implements in a file of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import ClassVar, Literal

from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Entry
from kms_pipeline.state.versions import IDLE, UNREAD, InputVersion, SourceState
from kms_pipeline.storage.listing import Listing

Read = Callable[[Listing], InputVersion]
"""Reads a listing's bytes. A run archives them, and a dry run only takes their checksums."""


@dataclass(frozen=True)
class Observation:
    """What a source was seen to hold for one period."""

    version: InputVersion | None
    """What the period would load. None while it has to wait."""
    state: SourceState | None = None
    waits_for: str = ""
    is_late: bool = False


@dataclass(frozen=True)
class History:
    """What the log says about a period's delivery. The earlier periods are read only if a source asks."""

    day: date
    entry: Entry
    now: datetime
    earlier_state: Callable[[], SourceState | None]
    earlier_checksums: Callable[[], set[str]]

    @property
    def pinned(self) -> InputVersion | None:
        return None if self.entry.idle else self.entry.version


class Source(ABC):
    """One table's source. A new kind needs only `feeds` and `archive`."""

    reads_again: ClassVar[Literal["when changed", "on refetch", "never"]] = "on refetch"
    """When a period that has an input version gets a new one."""

    def __init__(self, project: Project, stage: Workflow) -> None:
        self.project, self.stage, self.topic, self.table = project, stage, stage.topic, stage.table

    @staticmethod
    @abstractmethod
    def feeds(stage: Workflow) -> bool:
        """Whether the table's options ask for this kind of source."""

    @abstractmethod
    def archive(self, session: Session, day: date, listing: Listing) -> InputVersion:
        """Copies a period's delivery into the archive. No other method writes anything."""

    def listings(self, days: Sequence[date]) -> dict[date, Listing]:
        """Says cheaply whether each period's delivery is there."""
        return dict.fromkeys(days, Listing())

    def preview(self, listing: Listing) -> InputVersion:
        """What `archive` would return, as far as that can be told without it."""
        return UNREAD

    def observe(
        self, history: History, listing: Listing, read: Read, *, trust_etag: bool = True
    ) -> Observation:
        return self.absent(history, listing) if listing.waits_for else Observation(read(listing))

    def overruled(self, history: History, read: Read) -> SourceState | None:
        """What the source holds while `--file` or a skip takes its place, so that a change can be told later."""
        return None

    def narrowed(self, history: History, listing: Listing) -> Listing:
        """The part of a listing that belongs to the period."""
        return listing

    def is_overwritten(self, day: date) -> bool:
        """Whether new bytes belong to the next period, because that has the same file name."""
        return False

    def check(self) -> None:
        """Raises a KmsError if the source cannot be reached or read."""
        self.listings([max(self.stage.start, self.topic.last_due_day(datetime.now(UTC)))])

    def absent(self, history: History, listing: Listing) -> Observation:
        """A period whose delivery is not whole is skipped, awaited or late."""
        overdue = history.now >= self.topic.deadline_of(history.day)
        if not listing.files:
            if "any" in self.table.days and (overdue or self.topic.deadline is None):
                return Observation(IDLE)
            if self.table.missing == "skip" and overdue:
                return Observation(InputVersion(skip="missed", reason="no delivery came by the deadline"))
        return Observation(None, None, listing.waits_for or "", overdue and not listing.is_growing)
