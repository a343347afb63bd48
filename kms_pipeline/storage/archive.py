"""The archive: every delivery's bytes, as TOPIC/TABLE/DAY/CHECKSUM/NAME. Loads read these copies."""

import hashlib
import posixpath
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.state.rewrites import MANIFEST, Rewrite, checksum_of, encode_manifest
from kms_pipeline.state.versions import InputVersion, Part
from kms_pipeline.storage import backends
from kms_pipeline.storage.address import split_name
from kms_pipeline.storage.base import CHUNK_BYTES, SourceFile, Storage
from kms_pipeline.storage.listing import Listing
from kms_pipeline.storage.rewritten import has_size, manifest_of, put_rewritten, rewrites_of

ABANDONED_SECONDS = 6 * 3600

_PATH = re.compile(
    r"[^/]+/[^/]+/(?P<day>\d{4}-\d\d-\d\d(T\d\d([-+]\d\d:\d\d)?)?)/(?P<sha256>[0-9a-f]{64})/[^/]+"
)

_LARGE_BYTES = 4 * CHUNK_BYTES
_just_stored: dict[str, dict[str, SourceFile]] = {}
"""The large files that this process has stored and not opened yet. It computed their checksums as it wrote them."""


@dataclass(frozen=True)
class Archived:
    day: date
    part: Part
    at: datetime | None


class Archive:
    def __init__(self, project: Project) -> None:
        self._project, self._root = project, project.root
        self._location = backends.resolve(project.settings.archive, project.root)
        self._is_remote = backends.is_url(self._location)

    def store(
        self, topic: str, table: str, day: date, listing: Listing, *, repeats: bool = False
    ) -> tuple[Part, ...]:
        """Archives the listing's files. Those with the same bytes count once, unless there may be `repeats`."""
        if not listing.files:
            return ()
        # Parts in several folders may share a name, and a reject must still say which one it is from.
        folder = posixpath.commonpath([posixpath.dirname(file.name) for file in listing.files])
        with backends.visit(listing.files[0].storage) as source:
            named = ((file.name[len(folder) :].lstrip("/"), file) for file in listing.files)
            parts = [
                self._store(topic, table, day, name, source.read_unchanged(file)) for name, file in named
            ]
        return tuple(parts) if repeats else _distinct(parts)

    def store_file(self, topic: str, table: str, day: date, file: str, name: str | None = None) -> Part:
        """A path or a URL. A relative path starts in the current folder, or else in the project."""
        location, own_name = self._find(file)
        with backends.visit(location) as source:
            chunks = source.read_unchanged(_existing(source, own_name))
            if archived := _PATH.search(source.locate(own_name)):
                if rewrites_of(source, own_name):
                    return self._store_rewritten(source, own_name, f"{topic}/{table}/{day}", name)
                chunks = _checked(chunks, archived["sha256"], source.locate(own_name))
            return self._store(topic, table, day, name or posixpath.basename(own_name), chunks)

    def preview_file(self, file: str) -> Part:
        """The part that `store_file` would return, without storing anything."""
        location, name = self._find(file)
        with backends.visit(location) as source:
            return unarchived([_existing(source, name)], repeats=False)[0]

    def check_present(self, version: InputVersion) -> None:
        """Raises if one of its files is gone or has another size, which is quicker than reading them."""
        for part in (*version.parts, *version.sidecars):
            with backends.visit(self._location) as archive:
                file, location = archive.stat([part.path]).get(part.path), archive.locate(part.path)
                is_whole = file and has_size(archive, part.path, file.size, part.size)
            if not is_whole:
                state = "damaged: its size has changed" if file else "gone"
                raise KmsError(f"The archived file {location} is {state}. {_way_out(location)}")

    @contextmanager
    def open(self, part: Part, check: Callable[[], None] = lambda: None) -> Iterator[Path]:
        """A local file with the part's bytes. `check` raises if the reading should stop."""
        if not self._is_remote:
            with backends.visit(self._location) as archive:
                if not _is_just_stored(archive, part.path):
                    for _ in _verified(archive, part):
                        check()
            yield Path(self._location, part.path)
            return
        with tempfile.TemporaryDirectory(prefix="kms-") as folder:
            copy = Path(folder, posixpath.basename(part.path))
            with (
                backends.visit(self._location) as archive,
                _writing(copy.parent.parent),
                copy.open("wb") as file,
            ):
                for chunk in _verified(archive, part):
                    check()
                    file.write(chunk)
                if rewrites := rewrites_of(archive, part.path):
                    copy.with_name(MANIFEST).write_bytes(encode_manifest(rewrites))
            yield copy

    def has(self, part: Part) -> bool:
        """Whether a file of the part's size is there. Only `open` reads it."""
        with backends.visit(self._location) as archive:
            file = archive.stat([part.path]).get(part.path)
            return file is not None and has_size(archive, part.path, file.size, part.size)

    def is_rewritten(self, part: Part) -> bool:
        with backends.visit(self._location) as archive:
            return bool(rewrites_of(archive, part.path))

    def rewrite(self, part: Part, new: Path, rewrite: Rewrite) -> None:
        """Puts other bytes in the part's place, from which rows were erased."""
        with backends.visit(self._location) as archive, new.open("rb") as file:
            rewrites = rewrites_of(archive, part.path) | {checksum_of(new): rewrite}
            put_rewritten(
                archive, self._draft, part.path, iter(lambda: file.read(CHUNK_BYTES), b""), rewrites
            )

    def _store_rewritten(self, source: Storage, own_name: str, folder: str, name: str | None) -> Part:
        """An archived file from which rows were erased goes on counting as the file that was delivered."""
        rewrites, base = rewrites_of(source, own_name), posixpath.basename(own_name)
        first = next(iter(rewrites.values()))
        sha256 = first.original["sha256"]
        part = Part(name or base, sha256, first.original_size, f"{folder}/{sha256}/{base}")
        if not self.has(part):
            chunks = _checked(source.read(own_name), sha256, source.locate(own_name), lambda: rewrites)
            with backends.visit(self._location) as archive:
                put_rewritten(archive, self._draft, part.path, chunks, rewrites)
        return part

    def remove(self, part: Part) -> None:
        with backends.visit(self._location) as archive:
            archive.remove(part.path)
            archive.remove(manifest_of(part.path))

    def remove_drafts(self, seconds: float = ABANDONED_SECONDS, *, wait: bool = False) -> None:
        """Those that nobody has written to for this long. With `wait`, it also finds out about the younger ones."""
        for draft in () if self._is_remote else Path(self._location, ".incoming").glob("*"):
            with suppress(OSError):  # Another run may be quicker.
                written = draft.stat().st_mtime
                due = min(written, time.time()) + seconds
                while wait and time.time() < due and draft.stat().st_mtime == written:
                    time.sleep(0.1)
                if time.time() >= due and draft.stat().st_mtime == written:
                    draft.unlink()

    def locate(self, part: Part) -> str:
        with backends.visit(self._location) as archive:
            return archive.locate(part.path)

    def versions(self, topic: str, table: str, day: date | None = None) -> list[tuple[date, Part]]:
        return [(one.day, one.part) for one in self.arrivals(topic, table, [day] if day else None)]

    def arrivals(self, topic: str, table: str, days: Sequence[date] | None = None) -> list[Archived]:
        """The archived files of these periods or of all, by period and then by their arrival in the archive."""
        spec = self._project.graph(topic).topic
        calendar, folders = (
            spec.calendar,
            [table, *filter(None, [table in spec.tables and spec.tables[table].was])],
        )
        globs = [
            f"{topic}/{folder}/{day}/*/*" for folder in folders for day in (["*"] if days is None else days)
        ]
        with backends.visit(self._location) as archive:
            files = [file for found in archive.search(globs).values() for file in found]
        found = [
            Archived(
                calendar.read(match["day"])[0],
                Part(_name(file), match["sha256"], file.size, file.name),
                file.mtime,
            )
            for file in files
            if (match := _PATH.fullmatch(file.name)) and not _name(file).startswith(".")
        ]
        return sorted(found, key=lambda one: (one.day, one.at.timestamp() if one.at else 0))

    def _find(self, file: str) -> tuple[str, str]:
        """The place of a file, and its name there."""
        if self._is_remote:
            # What `locate` printed has no credentials, so it is read with the archive's own.
            with backends.visit(self._location) as archive:
                if file.startswith(archive.locate("")):
                    return self._location, file.removeprefix(archive.locate(""))
        location = backends.resolve(file, Path.cwd())
        if backends.is_url(location):
            return split_name(location)
        in_project = Path(backends.resolve(file, self._root))
        path = in_project if in_project.exists() and not Path(location).exists() else Path(location)
        return str(path.parent), path.name

    def _store(self, topic: str, table: str, day: date, name: str, chunks: Iterable[bytes]) -> Part:
        name = name.encode(errors="surrogateescape").decode(errors="replace")
        digest = hashlib.sha256()
        with self._draft() as draft, backends.visit(self._location) as archive:
            with draft.open("xb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                size = file.tell()
            folder = f"{topic}/{table}/{day}/{digest.hexdigest()}"
            copies = [f for f in archive.search([f"{folder}/*"])[f"{folder}/*"] if _name(f)[0] != "."]
            path = copies[0].name if copies else f"{folder}/{posixpath.basename(name).lstrip('.') or 'file'}"
            if not copies or _sha256(archive.read(path)) not in (
                digest.hexdigest(),
                *rewrites_of(archive, path),
            ):
                archive.put(draft, path)
                if size >= _LARGE_BYTES and not self._is_remote:
                    _just_stored[archive.locate(path)] = archive.stat([path])
        return Part(name, digest.hexdigest(), size, path)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Where a file grows until its checksum, and so its path, is known."""
        if self._is_remote:
            with _writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory(prefix="kms-") as folder:
                yield Path(folder, "draft")
            return
        draft = Path(self._location, ".incoming", uuid.uuid4().hex)
        with _writing(Path(self._location)):
            draft.parent.mkdir(parents=True, exist_ok=True)
            self.remove_drafts()
            try:
                yield draft
            finally:
                draft.unlink(missing_ok=True)


def unarchived(files: Sequence[SourceFile], *, repeats: bool) -> tuple[Part, ...]:
    """The parts that `Archive.store` would return, without storing anything, and so without their paths."""
    if not files:
        return ()
    with backends.visit(files[0].storage) as source:
        parts = [Part(_name(file), _sha256(source.read_unchanged(file)), file.size, "") for file in files]
    return tuple(parts) if repeats else _distinct(parts)


def _distinct(parts: Sequence[Part]) -> tuple[Part, ...]:
    firsts = {part.sha256: part for part in reversed(parts)}
    return tuple(firsts[sha256] for sha256 in dict.fromkeys(part.sha256 for part in parts))


def _existing(source: Storage, name: str) -> SourceFile:
    if not (found := source.stat([name]).get(name)):
        raise UsageError(f"There is no file {source.locate(name)}. Check the path.")
    return found


def _name(file: SourceFile) -> str:
    return posixpath.basename(file.name)


def _sha256(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _is_just_stored(archive: Storage, path: str) -> bool:
    """Whether a file is still as it was written, by its size and its times of modification and of change."""
    stored = _just_stored.pop(archive.locate(path), None)
    return bool(stored) and stored == archive.stat([path])


def _verified(archive: Storage, part: Part) -> Iterator[bytes]:
    location = archive.locate(part.path)
    try:
        yield from _checked(
            archive.read(part.path), part.sha256, location, lambda: rewrites_of(archive, part.path)
        )
    except FileNotFoundError:
        raise KmsError(f"The archived file {location} is gone. {_way_out(location)}") from None


def _checked(
    chunks: Iterable[bytes], sha256: str, location: str, others: Callable[[], Container[str]] = tuple
) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != sha256 and digest.hexdigest() not in others():
        raise KmsError(
            f"The archived file {location} is damaged: its checksum has changed. {_way_out(location)}"
        )


def _way_out(location: str) -> str:
    topic, table, day = location.split("/")[-5:-2]
    return (
        "Restore it from a backup, or load a copy from outside the archive with "
        f"'kms run {topic} --day {day} --only {table} --file FILE'."
    )


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransientError(
            f"Cannot write the archive's copy in {folder}: {error.strerror or error}. "
            "Make room there, or make it writable."
        ) from None
