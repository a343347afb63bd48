"""Any other file system of fsspec, such as gs:// or abfs://."""

import posixpath
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import fsspec

from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline.storage.base import CHUNK_BYTES, SourceFile, Tree, label_of, without_queries

# Each back end has its own keys for these.
_TIMES = ("mtime", "last_modified", "updated", "LastModified", "modify", "modified", "created")
_VALIDATORS = ("etag", "ETag", "generation", *_TIMES)


class Other(Tree):
    def __init__(self, location: str) -> None:
        super().__init__(location, label_of(location))

    @cached_property
    def _mounted(self) -> tuple[Any, str]:
        try:
            fsspec.get_filesystem_class(self.location.partition("://")[0])
        except (ImportError, ValueError) as error:
            raise UsageError(f"Cannot use {self.label}: {error}") from None
        system, root = fsspec.url_to_fs(self.location, skip_instance_cache=True, use_listings_cache=False)
        return system, root

    @property
    def _system(self) -> Any:
        return self._mounted[0]

    def _path(self, name: str) -> str:
        return posixpath.join(self._mounted[1], name)

    def _list(self, folder: str) -> list[str]:
        with self._explained("list", folder), suppress(FileNotFoundError, NotADirectoryError):
            paths = self._system.ls(self._path(folder), detail=False)
            return [posixpath.basename(path.rstrip("/")) for path in paths]
        return []

    def probe(self, globs: Collection[str]) -> dict[str, list[str]]:
        return {}  # Each guess would be a round trip.

    def stat(self, names: Collection[str]) -> dict[str, SourceFile]:
        files = {}
        for name in names:
            with self._explained("read", name), suppress(FileNotFoundError):
                facts = self._system.info(self._path(name))
                if facts["type"] != "directory":
                    files[name] = self._file(name, facts)
        return files

    def _file(self, name: str, facts: dict[str, Any]) -> SourceFile:
        size = sum(map(len, self.read(name))) if facts.get("size") is None else int(facts["size"])
        validators = " ".join(str(facts[key]) for key in _VALIDATORS if facts.get(key))
        version, mtime = f"{size} {validators}" if validators else None, _time(facts)
        return SourceFile(name, size, mtime, version, self.location, mtime)

    def exists(self) -> bool:
        with self._explained("read"):
            return bool(self._system.exists(self._path("")))

    def read(self, name: str) -> Iterator[bytes]:
        with self._explained("read", name), self._system.open(self._path(name), "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def put(self, draft: Path, name: str) -> None:
        with self._explained("write", name):
            folder = posixpath.dirname(self._path(name))
            upload = f"{folder}/.{uuid.uuid4().hex}"
            self._system.makedirs(folder, exist_ok=True)
            self._system.put_file(str(draft), upload)
            self._system.mv(upload, self._path(name))

    def remove(self, name: str) -> None:
        with self._explained("delete", name):
            with suppress(FileNotFoundError):
                self._system.rm_file(self._path(name))
            if "/" in name:
                with suppress(OSError):  # It holds other files, or the file system has no folders.
                    self._system.rmdir(posixpath.dirname(self._path(name)))

    @contextmanager
    def _explained(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except KmsError:
            raise
        except Exception as error:  # Back ends share no class of errors.
            if isinstance(error, FileNotFoundError) and verb != "write":
                raise
            reason = without_queries(error) or type(error).__name__
            message = f"Cannot {verb} {self.locate(name)}: {reason}."
            if isinstance(error, PermissionError) and verb != "write":
                raise KmsError(f"{message} Check the credentials and their rights.") from None
            raise TransientError(f"{message} Check the network, the server and the credentials.") from None


def _time(facts: dict[str, Any]) -> datetime | None:
    value = next((facts[key] for key in _TIMES if facts.get(key)), None)
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value, UTC)
    if isinstance(value, str):
        for parse in (_ftp_time, datetime.fromisoformat, parsedate_to_datetime):
            with suppress(ValueError):
                return parse(value).astimezone(UTC)
    return value.astimezone(UTC) if isinstance(value, datetime) else None


def _ftp_time(text: str) -> datetime:
    """RFC 3659 writes a time as digits, in UTC."""
    return datetime.strptime(text.partition(".")[0], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
