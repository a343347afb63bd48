"""A source that is numbered batches. Each loads once, in the order of the numbers."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from datetime import date
from operator import attrgetter

from kms_pipeline.sources.base import History, Observation, Read
from kms_pipeline.sources.files import FileSource
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.versions import IDLE, InputVersion, SourceState
from kms_pipeline.storage.listing import Listing
from kms_pipeline.storage.patterns import globs_of, number_in

_NUMBER = attrgetter("number")


class NumberedSource(FileSource):
    """A period takes the unbroken run of numbers that follows the last period's, and remembers that range."""

    @staticmethod
    def feeds(stage: Workflow) -> bool:
        return stage.table.is_numbered

    def is_overwritten(self, day: date) -> bool:
        return False

    def narrowed(self, history: History, listing: Listing) -> Listing:
        files, own = listing.files, history.entry.observed and history.entry.observed.numbers
        if not own and not files:
            return listing
        first, last = own or (start := self._first_number(history, listing), start - 1)
        missing = None
        if self._takes_more(history):
            for number in map(_NUMBER, files[bisect_right(files, last, key=_NUMBER) :]):
                if number > last + 1:
                    missing = last + 1
                    break
                last = number
        taken = files[bisect_left(files, first, key=_NUMBER) : bisect_right(files, last, key=_NUMBER)]
        narrowed = replace(listing.only(taken), numbers=(first, last), missing=missing)
        if missing is not None and (not taken or self._has_own_names(history.day)):
            later = files[bisect_right(files, missing, key=_NUMBER)]
            return replace(narrowed, waits_for=f"batch {missing} is missing, and {later.name} waits for it")
        return narrowed if taken else replace(narrowed, waits_for=f"batch {last + 1} has not come")

    def observe(
        self, history: History, listing: Listing, read: Read, *, trust_etag: bool = True
    ) -> Observation:
        listing, pinned, last = self.narrowed(history, listing), history.pinned, history.entry.observed
        if listing.waits_for:
            if pinned and not listing.is_growing:
                return Observation(pinned, last)
            return self._without_batches(history, listing)
        if pinned and last and trust_etag and last.shows(listing.etag):
            return Observation(pinned, replace(last, missing=listing.missing))
        version = self._with_removed_batches(history, read(listing))
        state = self.state_of(listing, version)
        if pinned and last and last.checksums == state.checksums:
            return Observation(pinned, state)
        if pinned and pinned.skip == "asked" and last and last.numbers and state.numbers != last.numbers:
            version = self._after(history.day, version, last.numbers[1])
        return Observation(version, state)

    def overruled(self, history: History, read: Read) -> SourceState:
        """To skip a period that waits for a missing batch is to go on without that batch."""
        state = super().overruled(history, read)
        if history.pinned or state.missing is None or not state.numbers:
            return state
        if state.numbers[0] <= state.numbers[1]:
            return replace(state, missing=None)
        files = self.listings([history.day])[history.day].files
        following = _NUMBER(files[bisect_right(files, state.missing, key=_NUMBER)])
        return replace(state, numbers=(state.numbers[0], following - 1), missing=None)

    def state_of(self, listing: Listing, version: InputVersion) -> SourceState:
        return replace(super().state_of(listing, version), numbers=listing.numbers, missing=listing.missing)

    def _first_number(self, history: History, listing: Listing) -> int:
        """Names that hold the period too may count from 1 again in each."""
        earlier, lowest = history.earlier_state(), _NUMBER(listing.files[0])
        if not earlier or not earlier.numbers:
            return int(lowest)
        following = earlier.numbers[1] + 1
        return min(lowest, 1) if self._has_own_names(history.day) and lowest < following else following

    def _takes_more(self, history: History) -> bool:
        """A new batch waits for the next period, unless the newest is still incomplete or no other will come."""
        day, entry = history.day, history.entry
        if not entry.version or self._has_own_names(day):
            return True
        if entry.version.skip == "asked" and day != self.stage.end:
            return False
        incomplete = entry.idle or bool(entry.observed and entry.observed.missing is not None)
        return day == self.stage.end or (incomplete and day == self.topic.last_due_day(history.now))

    def _has_own_names(self, day: date) -> bool:
        calendar = self.topic.calendar
        return not self._share_a_name(day, calendar.next(day))

    def _without_batches(self, history: History, listing: Listing) -> Observation:
        """A gap waits. A period with no new batch at all is skipped, as with `days: any`."""
        overdue = history.now >= self.topic.deadline_of(history.day)
        if listing.missing is not None:
            return Observation(None, None, listing.waits_for or "", overdue)
        if listing.files or self._has_own_names(history.day) or (self.topic.deadline and not overdue):
            return self.absent(history, listing)
        return Observation(IDLE)

    def _with_removed_batches(self, history: History, version: InputVersion) -> InputVersion:
        """Senders clean up old batches, which takes nothing back."""
        found = {self._number(history.day, part.name) for part in version.parts}
        if not history.pinned or None in found:
            return version
        gone = [
            part
            for part in history.pinned.parts
            if self._number(history.day, part.name) not in {*found, None}
        ]
        parts = sorted([*gone, *version.parts], key=lambda part: self._number(history.day, part.name) or 0)
        sidecars = {part.name: part for part in (*history.pinned.sidecars, *version.sidecars)} if gone else {}
        return replace(version, parts=tuple(parts), sidecars=tuple(sidecars.values()) or version.sidecars)

    def _after(self, day: date, version: InputVersion, skipped: int) -> InputVersion:
        parts = tuple(
            part for part in version.parts if (self._number(day, part.name) or skipped + 1) > skipped
        )
        return replace(version, parts=parts)

    def _number(self, day: date, name: str) -> int | None:
        pattern = globs_of(self.table.file or "", [day], number="{number}")[0]
        return number_in(pattern.rpartition("/")[2], name.rpartition("/")[2])
