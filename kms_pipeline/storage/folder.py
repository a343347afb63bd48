"""A folder on this machine, or one that is mounted on it."""

import os
import stat
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.storage.base import CHUNK_BYTES, SourceFile, Tree

_ABSENT = (FileNotFoundError, NotADirectoryError)


class Folder(Tree):
    """Listing uses strings: a sensor lists for every day and table, and Path would triple the time."""

    def __init__(self, location: str) -> None:
        super().__init__(location, location)

    def _list(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.locate(folder))  # noqa: PTH208
        except _ABSENT:
            return []
        except OSError as error:
            raise self._unreadable(folder, error) from None

    def stat(self, names: Collection[str]) -> dict[str, SourceFile]:
        files = {}
        for name in names:
            try:
                status = os.stat(self.locate(name))  # noqa: PTH116
            except _ABSENT:
                continue
            except OSError as error:
                raise self._unreadable(name, error) from None
            if stat.S_ISREG(status.st_mode):
                # A sender can set the time of modification back, as `cp -p` does, but not that of change.
                version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                mtime = datetime.fromtimestamp(status.st_mtime, UTC)
                modified = max(mtime, datetime.fromtimestamp(status.st_ctime, UTC))
                files[name] = SourceFile(name, status.st_size, modified, version, self.location, mtime)
        return files

    def exists(self) -> bool:
        return Path(self.location).is_dir()

    def read(self, name: str) -> Iterator[bytes]:
        try:
            with Path(self.location, name).open("rb", buffering=0) as file:
                # Only up to the present size, as the end of a growing file might never be reached.
                left = os.fstat(file.fileno()).st_size
                while left and (chunk := file.read(min(left, CHUNK_BYTES))):
                    left -= len(chunk)
                    yield chunk
        except _ABSENT:
            raise FileNotFoundError(name) from None
        except OSError as error:
            raise self._unreadable(name, error) from None

    def put(self, draft: Path, name: str) -> None:
        """The draft must be in this folder's file system. Raises OSError."""
        target = Path(self.location, name)
        _sync(draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)
        # The log will refer to this file, so its new folders must survive a power cut too.
        for folder in Path(name).parents:
            _sync(Path(self.location, folder))

    def remove(self, name: str) -> None:
        path = Path(self.location, name)
        try:
            path.unlink(missing_ok=True)
            if "/" in name and path.parent.is_dir() and not any(path.parent.iterdir()):
                path.parent.rmdir()
        except OSError as error:
            raise TransientError(
                f"Cannot delete {path}: {error.strerror}. Make its folder writable."
            ) from None

    def _unreadable(self, name: str, error: OSError) -> KmsError:
        message = f"Cannot read {self.locate(name)}: {error.strerror}."
        if isinstance(error, PermissionError):
            return KmsError(f"{message} Give the user {os.geteuid()} the right to read it.")
        return TransientError(f"{message} Check the disk or the mount.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
