"""What a table's source holds for a day, and whether that is complete."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic
from kms_pipeline.storage import backends
from kms_pipeline.storage.base import SourceFile, Storage
from kms_pipeline.storage.patterns import (
    NameIndex,
    globs_of,
    is_temporary,
    matches,
    near_misses,
    number_in,
    same_but_digits,
    without_digits,
)

__all__ = ["Listing", "SourceFile", "find", "settled"]

K = TypeVar("K")


@dataclass(frozen=True)
class Listing:
    """What the source holds for one table and day."""

    files: tuple[SourceFile, ...] = ()
    """In the order of their names, or of their numbers."""
    waits_for: str | None = None
    """Why it cannot load yet; None if it is whole."""
    is_growing: bool = False
    """What it waits for is that its files stop changing."""
    sidecars: tuple[SourceFile, ...] = ()
    """The files that `control` reads."""
    numbers: tuple[int, int] | None = None
    missing: int | None = None
    """Both are for numbered batches, as in `SourceState`."""

    @cached_property
    def etag(self) -> str:
        """Changes whenever the bytes may have."""
        text = "\0".join(f"{file.name}\0{file.version}" for file in (*self.files, *self.sidecars))
        return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]

    def only(self, files: tuple[SourceFile, ...]) -> "Listing":
        """These of its numbered batches, with their sidecars."""
        numbers = {file.number for file in files}
        return replace(
            self, files=files, sidecars=tuple(one for one in self.sidecars if one.number in numbers)
        )


def find(project: Project, topic: Topic, table: Table, days: Sequence[date]) -> dict[date, Listing]:
    """Lists the files of all these periods at once."""
    source = table.source or topic.source
    if table.file is None or not days or not isinstance(source, str):
        return dict.fromkeys(days, Listing())
    globs = globs_of(table.file, days)
    markers = globs_of(table.ready, days) if table.ready else [""] * len(days)
    with backends.visit(backends.resolve(source, project.root)) as storage:
        found = storage.search(set(globs)) | (storage.search(set(markers)) if table.ready else {})
        # An absent mount must not pass for a day with no delivery, which `missing: skip` would let go.
        if not any(found.values()) and not storage.exists():
            raise TransientError(
                f"The source {storage.label} is not there. Mount or create it, or correct 'source'."
            )
        keys = dict(zip(zip(globs, markers, strict=True), days, strict=True))
        parts = {key: _parts(table, day, *key, found[key[0]]) for key, day in keys.items()}
        # Only for the first and the last missing period: one blocks the rest, and the other is the newest.
        missing = [keys[key] for key, files in parts.items() if not files]
        near = _near(storage, table, missing[:1] + missing[-1:])
        listings = {}
        for (glob, marker), files in parts.items():
            waits_for = None
            if not files:
                hint = f" (but there is {near[keys[glob, marker]]})" if keys[glob, marker] in near else ""
                waits_for = f"no file {_shown(storage.locate(glob), project.root)}{hint}"
            elif marker and all(is_temporary(file.name, marker) for file in found[marker]):
                waits_for = f"the marker {_shown(storage.locate(marker), project.root)} is not there"
            listings[glob, marker] = Listing(tuple(_with_version(storage, file) for file in files), waits_for)
        if table.control:
            listings = _with_sidecars(storage, table, keys, listings, project.root)
    return {day: listings[glob, marker] for day, glob, marker in zip(days, globs, markers, strict=True)}


def _parts(table: Table, day: date, glob: str, marker: str, found: list[SourceFile]) -> list[SourceFile]:
    files = [file for file in found if not is_temporary(file.name, glob) and not matches(marker, file.name)]
    if table.control:  # A sidecar's name may fit the table's pattern too.
        index = NameIndex(file.name for file in files)
        sidecars = {
            name for file in files for glob in _sidecars(table, day, file) for name in index.matching(glob)
        }
        files = [file for file in files if file.name not in sidecars]
    if table.is_numbered:
        [pattern] = globs_of(table.file or "", [day], number="{number}")
        numbered = (replace(file, number=number_in(pattern, file.name)) for file in files)
        return sorted(
            (file for file in numbered if file.number is not None), key=lambda file: file.number or 0
        )
    return files[-1:] if table.parts == "last" else files


def _sidecars(table: Table, day: date, file: SourceFile) -> list[str]:
    return [globs_of(pattern, [day])[0] for pattern in table.sidecars(file.name)]


def _with_sidecars(
    storage: Storage, table: Table, days: dict[K, date], listings: dict[K, Listing], root: Path
) -> dict[K, Listing]:
    """A delivery waits for its sidecars. A numbered batch without them counts as not there."""
    globs = {
        (key, file): _sidecars(table, days[key], file) for key, one in listings.items() for file in one.files
    }
    found = storage.search({glob for many in globs.values() for glob in many})
    found = {glob: [one for one in many if not is_temporary(one.name, glob)] for glob, many in found.items()}
    result = {}
    for key, listing in listings.items():
        lacking = {file: glob for file in listing.files for glob in globs[key, file] if not found[glob]}
        sidecars = dict.fromkeys(
            replace(one, number=file.number)
            for file in listing.files
            for glob in globs[key, file]
            for one in found[glob]
        )
        result[key] = replace(listing, sidecars=tuple(_with_version(storage, one) for one in sidecars))
        if table.is_numbered and len(lacking) < len(listing.files):
            result[key] = result[key].only(tuple(file for file in listing.files if file not in lacking))
        elif lacking and not listing.waits_for:
            name = _shown(storage.locate(next(iter(lacking.values()))), root)
            result[key] = replace(result[key], waits_for=f"the control file {name} is not there")
    return result


def settled(
    project: Project, topic: Topic, table: Table, listings: dict[date, Listing], *, sleep: bool = True
) -> dict[date, Listing]:
    """Without a marker, a file is whole once it has stayed as it is for `settle` seconds.

    With `sleep`, younger files are listed again when that time has passed. Without it, they wait.
    """
    if table.ready or not topic.settle:
        return listings
    now, whole = time.time(), {day: one for day, one in listings.items() if one.files and not one.waits_for}
    ages = {
        day: min(_age(file, now, sleep) for file in (*one.files, *one.sidecars)) for day, one in whole.items()
    }
    young = [day for day, age in ages.items() if age < topic.settle]
    if not young:
        return listings
    if not sleep:
        reason = f"the delivery has yet to stay unchanged for {topic.settle:g} s (settle)"
        return listings | {day: replace(whole[day], waits_for=reason, is_growing=True) for day in young}
    time.sleep(topic.settle - min(ages.values()))
    result = dict(listings)
    for day, listing in find(project, topic, table, young).items():
        if listing.etag != listings[day].etag:
            moving = next((file for file in listing.files if file not in listings[day].files), None)
            reason = f"{moving.name if moving else 'the delivery'} is still being written"
            result[day] = replace(
                listing, waits_for=listing.waits_for or reason, is_growing=bool(listing.files)
            )
    return result


def _age(file: SourceFile, now: float, can_sleep: bool) -> float:
    """A file whose time says nothing must be watched for the whole span, which a sensor leaves to its run.

    So does it where a server's time for a file is that of its folder, which may never come to rest.
    """
    modified = (
        file.modified if can_sleep or not backends.is_url(file.storage) else file.modified and file.mtime
    )
    if modified is None or modified.timestamp() > now + 1:
        return 0 if can_sleep else math.inf
    return max(0.0, now - modified.timestamp())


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


def near_files(project: Project, topic: Topic, table: Table, days: Sequence[date]) -> dict[date, str]:
    """For those of the periods that have one, the name of a file that nearly fits the table's pattern."""
    source = table.source or topic.source
    if not days or not isinstance(source, str):
        return {}
    with backends.visit(backends.resolve(source, project.root)) as storage:
        storage.search(globs_of(table.file or "", days))
        return _near(storage, table, days)


def _near(storage: Storage, table: Table, days: Sequence[date]) -> dict[date, str]:
    pattern = table.file or ""
    globs = dict(zip(days, globs_of(pattern, days), strict=True))
    loose = dict(zip(days, globs_of(without_digits(pattern), days), strict=True))
    guesses = {
        day: [*near_misses(glob), *([loose[day]] if loose[day] != glob else [])]
        for day, glob in globs.items()
    }
    found = storage.probe({guess for many in guesses.values() for guess in many})
    others = {
        day: [
            name
            for guess in many
            if not guess.endswith("*")
            for name in found.get(guess, ())
            if not matches(globs[day], name) and (guess != loose[day] or same_but_digits(globs[day], name))
        ]
        for day, many in guesses.items()
    }
    return {day: names[0].rpartition("/")[2] for day, names in others.items() if names}


def locate(project: Project, file: SourceFile) -> str:
    """Where a file lies, as a user would name it."""
    with backends.visit(file.storage) as storage:
        return _shown(storage.locate(file.name), project.root)


def _shown(location: str, root: Path) -> str:
    return location.removeprefix(f"{root}/")
