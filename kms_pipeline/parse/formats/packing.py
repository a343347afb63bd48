"""Opens a file, through gzip or zip if need be. What a file is follows from its first bytes."""

import gzip
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.spec.errors import DeliveryError

GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
_EMPTY_ZIP = b"PK\x05\x06"


class Content:
    """The bytes of a delivery, unpacked."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self.inner_name = name.lower().removesuffix(".gz")
        self._path = path
        self._member: zipfile.ZipInfo | None = None
        size = path.stat().st_size
        self._room = min(
            limits.MAX_UNPACKED_BYTES, max(limits.ANY_RATIO_BYTES, size * limits.MAX_PACKING_RATIO)
        )
        with path.open("rb") as file:
            magic = file.read(4)
            self._is_gzip = magic.startswith(GZIP)
            if self._is_gzip:
                file.seek(max(0, size - 4))
                # Where the file is cut off, these four bytes are not its size; no gzip packs 1,100 to one.
                stated = int.from_bytes(file.read(), "little")
                self.check_size(stated if size * 900 < stated < size * 1100 else 0)
        if magic in (ZIP, _EMPTY_ZIP):
            self._member = self._only_member()
        self.is_packed = self._is_gzip or self._member is not None
        with self.open() as stream:
            self.start = stream.read(1024)

    def _only_member(self) -> zipfile.ZipInfo | None:
        with zipfile.ZipFile(self._path) as archive:
            if "[Content_Types].xml" in archive.namelist():
                return None
            members = [member for member in archive.infolist() if not _is_metadata(member)]
        if len(members) != 1:
            names = "".join(f" {quoted(member.filename)}" for member in members[:5])
            raise DeliveryError(
                f"{self.name}: the zip holds {len(members)} files{names and ':'}{names}. "
                "It must hold exactly one; send parts as files of their own."
            )
        if members[0].flag_bits & 1:
            raise DeliveryError(f"{self.name}: the zip has a password. Ask the sender for one without.")
        self.check_size(members[0].file_size)
        self.inner_name = members[0].filename.lower()
        return members[0]

    def check_size(self, unpacked: int) -> None:
        if unpacked > self._room:
            raise DeliveryError(
                f"{self.name}: it unpacks to more than the limit of {self._room // limits.MB:,} MB "
                "for a file of its size. Ask the sender for a plain file, or for parts."
            )

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            if self._member:
                yield stack.enter_context(stack.enter_context(zipfile.ZipFile(self._path)).open(self._member))
            elif self._is_gzip:
                yield cast(IO[bytes], stack.enter_context(gzip.open(self._path)))
            else:
                yield stack.enter_context(self._path.open("rb"))

    def chunks(self, size: int) -> Iterator[bytes]:
        """Pieces of about that size, which end with a line where one ends nearby."""
        total = 0
        with self.open() as stream:
            while chunk := stream.read(size) + stream.readline(size):
                total += len(chunk)
                if self.is_packed:
                    self.check_size(total)
                yield chunk

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For the formats that are read from their end."""
        with tempfile.TemporaryFile() if self.is_packed else self.open() as file:
            if self.is_packed:
                file.writelines(self.chunks(limits.BLOCK_BYTES))
                file.seek(0)
            yield file


def _is_metadata(member: zipfile.ZipInfo) -> bool:
    """Folders, and what macOS and Windows add to an archive."""
    path = PurePosixPath(member.filename)
    return (
        member.is_dir() or "__MACOSX" in path.parts or path.name.startswith(".") or path.name == "Thumbs.db"
    )
