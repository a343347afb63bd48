"""What a table's source holds for a day, and whether that is whole."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic
from kms_pipeline.storage import backends
from kms_pipeline.storage.base import SourceFile, Storage
from kms_pipeline.storage.patterns import globs_of, is_temporary, matches, near_misses

__all__ = ["Listing", "SourceFile", "find", "settled"]


@dataclass(frozen=True)
class Listing:
    """What the source holds for one table and day."""

    files: tuple[SourceFile, ...]
    """In name order."""
    etag: str
    """Changes whenever the bytes may have."""
    waits_for: str | None
    """Why it cannot load yet; None if it is whole."""


def find(project: Project, topic: Topic, table: Table, days: Sequence[date]) -> dict[date, Listing]:
    """An offer for each day, at once. A `query` or a hub is not asked here: it has no files."""
    source = table.source or topic.source
    if table.file is None or not days or not isinstance(source, str):
        return dict.fromkeys(days, Listing((), _etag(()), None))
    globs = globs_of(table.file, days)
    markers = globs_of(table.ready, days) if table.ready else [""] * len(days)
    with backends.visit(backends.resolve(source, project.root)) as storage:
        found = storage.search(set(globs)) | (storage.search(set(markers)) if table.ready else {})
        # An absent mount must not pass for a day with no delivery, which `missing: skip` would let go.
        if not any(found.values()) and not storage.exists():
            raise TransientError(
                f"The source {storage.label} is not there. Mount or create it, or correct 'source'."
            )
        parts = {
            (glob, marker): tuple(
                _with_version(storage, file)
                for file in found[glob]
                if not is_temporary(file.name, glob) and not matches(marker, file.name)
            )
            for glob, marker in zip(globs, markers, strict=True)
        }
        hints = _hints(storage, [glob for (glob, _), files in parts.items() if not files])
        listings = {}
        for (glob, marker), files in parts.items():
            waits_for = None
            if not files:
                waits_for = f"no file {_shown(storage.locate(glob), project.root)}{hints.get(glob, '')}"
            elif marker and all(is_temporary(file.name, marker) for file in found[marker]):
                waits_for = f"the marker {_shown(storage.locate(marker), project.root)} is not there"
            listings[glob, marker] = Listing(files, _etag(files), waits_for)
    return {day: listings[glob, marker] for day, glob, marker in zip(days, globs, markers, strict=True)}


def settled(
    project: Project, topic: Topic, table: Table, listings: dict[date, Listing]
) -> dict[date, Listing]:
    """Without a marker, a file is whole once it has stayed as it is for `settle` seconds."""
    if table.ready:
        return listings
    now = time.time()
    ages = {
        # A time in the future says nothing, so such a file is watched for the whole span.
        day: max(0.0, now - max(f.modified.timestamp() if f.modified else now for f in listing.files))
        for day, listing in listings.items()
        if listing.files and not listing.waits_for
    }
    young = [day for day, age in ages.items() if age < topic.settle]
    if not young:
        return listings
    time.sleep(topic.settle - min(ages.values()))
    result = dict(listings)
    for day, listing in find(project, topic, table, young).items():
        if listing.etag != listings[day].etag:
            moving = next((file for file in listing.files if file not in listings[day].files), None)
            reason = f"{moving.name if moving else 'the delivery'} is still being written"
            result[day] = replace(listing, waits_for=listing.waits_for or reason)
    return result


def _with_version(storage: Storage, file: SourceFile) -> SourceFile:
    """Where the storage has no validator for a file, the checksum of its bytes serves as one."""
    if file.version is not None:
        return file
    digest = hashlib.sha256()
    try:
        for chunk in storage.read(file.name):
            digest.update(chunk)
    except FileNotFoundError:
        raise TransientError(f"{storage.locate(file.name)} was removed while it was read.") from None
    return replace(file, version=digest.hexdigest())


def _etag(files: Sequence[SourceFile]) -> str:
    text = "\0".join(f"{file.name}\0{file.version}" for file in files)
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def _hints(storage: Storage, missing: list[str]) -> dict[str, str]:
    """Only for the first and the last missing day: one blocks the rest, and the other is today's news."""
    guesses = {glob: list(near_misses(glob)) for glob in missing[:1] + missing[-1:]}
    found = storage.probe({guess for many in guesses.values() for guess in many})
    return {
        glob: f" (but there is {near[0].rpartition('/')[2]})"
        for glob, many in guesses.items()
        if (near := [name for guess in many if not guess.endswith("*") for name in found.get(guess, ())])
    }


def _shown(location: str, root: Path) -> str:
    return location.removeprefix(f"{root}/")
