"""A source that is files with the period in their names, or a reference file with one name for all."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime

from kms_pipeline.sources.base import History, Observation, Read, Source
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import UNCHANGED, UNSEEN, InputVersion, SourceState
from kms_pipeline.storage import backends
from kms_pipeline.storage.archive import Archive, unarchived
from kms_pipeline.storage.listing import Listing, find
from kms_pipeline.storage.patterns import globs_of


class FileSource(Source):
    reads_again = "when changed"

    @staticmethod
    def feeds(stage: Workflow) -> bool:
        return stage.table.file is not None

    def listings(self, days: Sequence[date]) -> dict[date, Listing]:
        return find(self.project, self.topic, self.table, days)

    def archive(self, session: Session, day: date, listing: Listing) -> InputVersion:
        archive, where = Archive(self.project), (self.topic.name, self.stage.subtopic, day)
        sidecars = archive.store(*where, Listing(listing.sidecars), repeats=True)
        return InputVersion(archive.store(*where, listing, repeats=self.table.is_numbered), sidecars=sidecars)

    def preview(self, listing: Listing) -> InputVersion:
        parts = unarchived(listing.files, repeats=self.table.is_numbered)
        return InputVersion(parts, sidecars=unarchived(listing.sidecars, repeats=True))

    def check(self) -> None:
        """Also starts to read a file, since a storage may list what it does not let us read."""
        days = [self.stage.start, max(self.stage.start, self.topic.last_due_day(datetime.now(UTC)))]
        for file in [file for listing in self.listings(days).values() for file in listing.files][-1:]:
            with backends.visit(file.storage) as storage:
                for _ in storage.read_unchanged(file):
                    break

    def is_overwritten(self, day: date) -> bool:
        return self._share_a_name(day, self.topic.calendar.next(day))

    def observe(
        self, history: History, listing: Listing, read: Read, *, trust_etag: bool = True
    ) -> Observation:
        day, pinned, last = history.day, history.pinned, history.entry.observed
        continues = self._share_a_name(self.topic.calendar.previous(day), day)
        earlier = history.earlier_state() if continues else None
        if listing.waits_for:
            if pinned and not listing.is_growing:
                return Observation(pinned, last.unchanged() if last and last.resent else last)
            return (
                Observation(UNCHANGED, earlier)
                if earlier and not listing.files
                else self.absent(history, listing)
            )
        if pinned and last and trust_etag and last.shows(listing.etag):
            return Observation(pinned, last)
        if not pinned and earlier and earlier.shows(listing.etag):
            return Observation(UNCHANGED, earlier)
        version = read(listing)
        state = self.state_of(listing, version)
        if pinned and last and (last.checksums == state.checksums or last == UNSEEN):
            return Observation(pinned, state)
        if earlier and earlier.checksums == state.checksums:
            return Observation(UNCHANGED, state)
        return Observation(self._new_parts(history, version) if earlier else version, state)

    def overruled(self, history: History, read: Read) -> SourceState:
        try:
            listing = self.narrowed(history, self.listings([history.day])[history.day])
            return self.state_of(listing, read(listing) if listing.files else InputVersion())
        except KmsError:
            return UNSEEN  # A repair must work while the source is down.

    def state_of(self, listing: Listing, version: InputVersion) -> SourceState:
        return SourceState(version.checksums, listing.etag)

    def _share_a_name(self, *days: date) -> bool:
        return len(set(globs_of(self.table.file or "", days))) == 1

    def _new_parts(self, history: History, version: InputVersion) -> InputVersion:
        """A table without a key only appends, so it leaves out the files that earlier periods have loaded."""
        if self.table.key or "*" not in (self.table.file or ""):
            return version
        loaded = history.earlier_checksums()
        parts = tuple(part for part in version.parts if part.sha256 not in loaded)
        return replace(version, parts=parts) if parts else UNCHANGED
