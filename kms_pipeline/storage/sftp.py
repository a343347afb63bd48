"""A folder on an SFTP server.

fsspec's own back end trusts any host key, has no timeout on a transfer and pays a round trip per request.
"""

import posixpath
import stat
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import paramiko
from paramiko import sftp as protocol

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.storage.address import Address
from kms_pipeline.storage.base import SILENCE_SECONDS, SourceFile, Tree
from kms_pipeline.storage.sftp_login import OPTIONS, log_in

BLOCK_BYTES = 32768  # The most that every server must send at once.
IN_FLIGHT = 128


class Sftp(Tree):
    def __init__(self, location: str) -> None:
        self._address = Address.parse(location, OPTIONS)
        super().__init__(location, self._address.label)

    @cached_property
    def _sftp(self) -> paramiko.SFTPClient:
        client = self._resources.enter_context(log_in(self._address, self.label))
        channel = client.get_transport().open_session()
        channel.settimeout(SILENCE_SECONDS)
        channel.invoke_subsystem("sftp")
        return paramiko.SFTPClient(channel)

    def _path(self, name: str) -> str:
        """As with curl, /~/ is the user's home."""
        folder = self._address.path.rstrip("/") + "/"
        return posixpath.join("." + folder[2:] if folder.startswith("/~/") else folder, name)

    def _list(self, folder: str) -> list[str]:
        with self._explained("list", folder), suppress(FileNotFoundError):
            try:
                return [
                    entry.filename for entry in self._sftp.listdir_iter(self._path(folder), read_aheads=16)
                ]
            except UnicodeDecodeError:
                raise KmsError(
                    f"A name in {self.locate(folder)} is not UTF-8, so it cannot be listed. Rename it."
                ) from None
        return []

    def stat(self, names: Collection[str]) -> dict[str, SourceFile]:
        """A sender can set a file's time back, as `put -p` does. Its folder's time then shows its arrival."""
        found = {
            name: status
            for name, status in self._attributes(names).items()
            if not stat.S_ISDIR(status.st_mode or 0)
        }
        folders = self._attributes({posixpath.dirname(name) for name in found})
        files = {}
        for name, status in found.items():
            mtime = modified = _time(status)
            if mtime and (folder := folders.get(posixpath.dirname(name))):
                modified = max(mtime, _time(folder) or mtime)
            version = f"{status.st_size} {status.st_mtime}" if mtime else None
            files[name] = SourceFile(name, status.st_size, modified, version, self.location, mtime)
        return files

    def _attributes(self, names: Collection[str]) -> dict[str, paramiko.SFTPAttributes]:
        with self._explained("read"):
            answers = _ask(self._sftp, protocol.CMD_STAT, [(self._path(name),) for name in names])
        found = {}
        for name, answer in zip(names, answers, strict=True):
            with self._explained("read", name), suppress(FileNotFoundError):
                found[name] = paramiko.SFTPAttributes._from_msg(_content(self._sftp, answer))
        return found

    def exists(self) -> bool:
        with self._explained("read"), suppress(FileNotFoundError):
            return stat.S_ISDIR(self._sftp.stat(self._path("")).st_mode or stat.S_IFDIR)
        return False

    def read(self, name: str) -> Iterator[bytes]:
        with self._explained("read", name), self._sftp.open(self._path(name), "rb") as file:
            size, offset, block = file.stat().st_size, 0, BLOCK_BYTES
            while offset < size:
                offsets = range(offset, size, block)[:IN_FLIGHT]
                requests = [(file.handle, protocol.int64(start), block) for start in offsets]
                for answer in _ask(self._sftp, protocol.CMD_READ, requests):
                    chunk = b""
                    with suppress(EOFError):
                        chunk = _content(self._sftp, answer).get_string()
                    if not chunk:
                        return
                    offset += len(chunk)
                    yield chunk
                    if len(chunk) < block:  # The later answers would leave a gap.
                        block = len(chunk)
                        break

    def put(self, draft: Path, name: str) -> None:
        with self._explained("write", name):
            target = Path(self._path(name))
            for folder in reversed(target.parents):
                with suppress(OSError):  # It is there already, or else the upload says what is wrong.
                    self._sftp.mkdir(str(folder))
            upload = str(target.with_name(f".{uuid.uuid4().hex}"))
            self._sftp.put(str(draft), upload)
            try:
                self._sftp.posix_rename(upload, str(target))
            except OSError:  # An extension of OpenSSH's. The plain rename does not replace a damaged copy.
                with suppress(FileNotFoundError):
                    self._sftp.remove(str(target))
                self._sftp.rename(upload, str(target))

    def remove(self, name: str) -> None:
        with self._explained("delete", name):
            with suppress(FileNotFoundError):
                self._sftp.remove(self._path(name))
            if "/" in name:
                with suppress(OSError):  # It holds other files.
                    self._sftp.rmdir(posixpath.dirname(self._path(name)))

    @contextmanager
    def _explained(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            reason = getattr(error, "strerror", None) or str(error).rstrip(". :") or "the server is silent"
            message = f"Cannot {verb} {self.locate(name)}: {reason}."
            if verb == "write":
                raise TransientError(
                    f"{message} Check the server, its free space and the user's rights."
                ) from None
            if isinstance(error, FileNotFoundError):
                raise
            if isinstance(error, PermissionError):
                raise KmsError(f"{message} Ask the server's owner for the right to {verb} it.") from None
            raise TransientError(f"{message} Check the network and the server.") from None


def _time(status: paramiko.SFTPAttributes) -> datetime | None:
    return datetime.fromtimestamp(status.st_mtime, UTC) if status.st_mtime else None


# paramiko offers no public way to have many requests in flight, so its private one is kept in this file.


class _Answers(dict[int, tuple[int, paramiko.Message]]):
    def _async_response(self, kind: int, message: paramiko.Message, number: int) -> None:
        self[number] = kind, message


def _ask(
    sftp: paramiko.SFTPClient, command: int, requests: Sequence[tuple[Any, ...]]
) -> list[tuple[int, paramiko.Message]]:
    """One round trip for each IN_FLIGHT requests."""
    answers = _Answers()
    numbers: list[int] = []
    for first in range(0, len(requests), IN_FLIGHT):
        numbers += [
            sftp._async_request(answers, command, *one) for one in requests[first : first + IN_FLIGHT]
        ]
        while len(answers) < len(numbers):
            sftp._read_response()
    return [answers[number] for number in numbers]


def _content(sftp: paramiko.SFTPClient, answer: tuple[int, paramiko.Message]) -> paramiko.Message:
    kind, message = answer
    if kind == protocol.CMD_STATUS:
        sftp._convert_status(message)
    return message
