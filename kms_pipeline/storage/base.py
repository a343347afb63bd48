"""The interface of a storage, which holds the files of a source or of the archive."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.secrets import redact
from kms_pipeline.storage.patterns import NameIndex, head

CHUNK_BYTES = 2**20
CONNECT_SECONDS = 10
SILENCE_SECONDS = 60
ARCHIVED_OBJECT = (
    "The object is in an archive storage class of S3, such as Glacier. "
    "Restore it with 'aws s3api restore-object', and run again once that is done."
)


def label_of(url: str) -> str:
    """The URL without its password and its query."""
    return redact(url).partition("?")[0].rstrip("/")


def without_queries(error: Exception) -> str:
    """A library's message may quote a signed link, whose query is a secret."""
    return re.sub(r"\?\S+", "?***", str(error)).rstrip(".")


@dataclass(frozen=True)
class SourceFile:
    name: str
    """The path below the storage's location, with slashes."""
    size: int
    """0 also where a web server does not say it."""
    modified: datetime | None = field(compare=False)
    """The latest time at which the file may have changed at the source; None if the storage cannot tell."""
    version: str | None
    """Changes whenever the bytes may have. None if only the bytes themselves can tell."""
    storage: str = field(repr=False)
    """The location of its storage. It may hold a password."""
    mtime: datetime | None = field(default=None, compare=False)
    """The time that the storage shows for the file. A sender can set it, and a copy can keep it."""
    number: int | None = None
    """Its `{number}`, if it is a numbered batch."""


class Storage(ABC):
    """Names are relative to the location. Every error is a KmsError, unless a method says otherwise."""

    def __init__(self, location: str, label: str) -> None:
        self.location = location
        self.label = label
        """The location without its secrets and options."""
        self._resources = ExitStack()

    def close(self) -> None:
        self._resources.close()

    def locate(self, name: str) -> str:
        return name if name.startswith("/") else f"{self.label.rstrip('/')}/{name}"

    def read_unchanged(self, file: SourceFile) -> Iterator[bytes]:
        """Yields the file's bytes, then raises unless it is still the file that was listed."""
        size, since = 0, datetime.now(UTC)
        with suppress(FileNotFoundError):
            for chunk in self.read(file.name):
                size += len(chunk)
                yield chunk
            if self._is_unchanged(file, size, since):
                return
        raise TransientError(
            f"{self.locate(file.name)} changed while it was read. It loads once the sender is done with it."
        )

    def _is_unchanged(self, file: SourceFile, size_read: int, since: datetime) -> bool:
        now = self.stat([file.name]).get(file.name)
        return now is not None and size_read == file.size == now.size and now.version in (None, file.version)

    @abstractmethod
    def search(self, globs: Collection[str]) -> dict[str, list[SourceFile]]:
        """Returns each glob's files in name order."""

    @abstractmethod
    def probe(self, globs: Collection[str]) -> dict[str, list[str]]:
        """Returns names near the last search that match these globs, where that needs few requests."""

    @abstractmethod
    def stat(self, names: Collection[str]) -> dict[str, SourceFile]:
        """Describes those of the names that exist as files."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether the location itself exists."""

    @abstractmethod
    def read(self, name: str) -> Iterator[bytes]:
        """Raises FileNotFoundError if the file is not there."""

    @abstractmethod
    def put(self, draft: Path, name: str) -> None:
        """Stores a local file under this name. It appears whole or not at all."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Deletes a file, and its folder if that is empty then. A file that is not there is no error."""


class Tree(Storage):
    """A storage that is listed folder by folder."""

    def __init__(self, location: str, label: str) -> None:
        super().__init__(location, label)
        self._listings: dict[str, NameIndex] = {}

    def search(self, globs: Collection[str]) -> dict[str, list[SourceFile]]:
        """No folder is listed twice, and none for a name with no star."""
        names = {glob: self._expand(glob) for glob in globs}
        files = self.stat({name for found in names.values() for name in found})
        return {glob: [files[name] for name in found if name in files] for glob, found in names.items()}

    def probe(self, globs: Collection[str]) -> dict[str, list[str]]:
        return {glob: [file.name for file in files] for glob, files in self.search(globs).items()}

    def _expand(self, glob: str) -> list[str]:
        if "*" not in glob:
            return [glob]
        folder = head(glob)[: head(glob).rfind("/") + 1]
        step, slash, rest = glob[len(folder) :].partition("/")
        if folder not in self._listings:
            self._listings[folder] = NameIndex(self._list(folder))
        found = [folder + name + slash for name in self._listings[folder].matching(step)]
        if not slash:
            return found
        # A "*" in a folder's own name would be read as a wildcard.
        folders = [name for name in found if "*" not in name]
        return sorted(name for inner in folders for name in self._expand(inner + rest))

    @abstractmethod
    def _list(self, folder: str) -> list[str]:
        """The names in a folder; none if it is not there."""
