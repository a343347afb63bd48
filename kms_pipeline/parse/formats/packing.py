"""Opens a file, through `convert`, gzip or zip if need be. What a file is follows from its first bytes."""

import codecs
import gzip
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from kms_pipeline.parse import capped, limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.child import Output, run_capped, run_filter
from kms_pipeline.spec.errors import DeliveryError, KmsError, TransientError
from kms_pipeline.spec.file_options import FileOptions

GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
_EMPTY_ZIP = b"PK\x05\x06"
_WORKBOOK_MEMBERS = ({"[Content_Types].xml"}, {"mimetype", "content.xml"})
_DEFLATE64 = 9
_WINDOW = 8 * limits.MB  # over which the packing ratio of a gzip is watched


class Content:
    """The bytes of a delivery, converted and unpacked. `check` raises when the work should stop."""

    def __init__(
        self, path: Path, name: str, options: FileOptions, member: str | None, check: Callable[[], None]
    ) -> None:
        self.name = name
        self.inner_name = name.lower()
        self.check = check
        self._outputs: list[Output] = []
        self._open: Callable[[], IO[bytes]] = lambda: path.open("rb")
        self._member: zipfile.ZipInfo | None = None
        self._is_measured = False
        size = path.stat().st_size
        self.room = limits.unpacked_room(size)
        self.decoded_room = limits.decoded_room(size)
        if options.convert:
            size = self._convert(options)
        self.inner_name = self.inner_name.removesuffix(".gz")
        with self._open() as file:
            magic = file.read(4)
            self._is_gzip = magic.startswith(GZIP)
            if self._is_gzip:
                file.seek(max(0, size - 4))
                # Where the file is cut off, these four bytes are not its size; no gzip packs 1,100 to one.
                stated = int.from_bytes(file.read(), "little")
                self.check_size(stated if size * 900 < stated < size * 1100 else 0)
        if magic in (ZIP, _EMPTY_ZIP):
            self._choose_member(member)
        elif member:
            raise DeliveryError(f"{name}: the format option 'member' is for a zip, and this is none.")
        self.is_packed = self._is_gzip or self._member is not None
        with self.open() as stream:
            self.start = stream.read(1024)

    def _convert(self, options: FileOptions) -> int:
        program = options.convert[0]
        with self._open() as source:
            try:
                output = run_filter(options.convert, options.root, source, self.check_size)
            except OSError as error:
                raise KmsError(
                    f"{self.name}: 'convert' cannot start {program}: {error.strerror}. "
                    "It is a list: a program, then its arguments."
                ) from None
        if output.status:
            output.close()
            raise TransientError(
                f"{self.name}: 'convert' failed, so nothing was read. {program} ended with exit status "
                f"{output.status}{': ' * bool(output.errors)}{output.errors}"
            )
        self._use(output)
        self.inner_name = re.sub(r"\.(gpg|pgp|asc|age|enc|bz2|xz|zst)$", "", self.inner_name)
        return output.size

    def _use(self, output: Output) -> None:
        self._outputs.append(output)
        self._open = output.open

    def close(self) -> None:
        for output in self._outputs:
            output.close()

    def _choose_member(self, pattern: str | None) -> None:
        with self._open() as file, zipfile.ZipFile(file) as archive:
            if not pattern and any(names <= set(archive.namelist()) for names in _WORKBOOK_MEMBERS):
                return
            members = [member for member in archive.infolist() if not _is_metadata(member)]
        fitting = [member for member in members if not pattern or name_fits(pattern, member.filename)]
        if len(fitting) != 1:
            names = "".join(f" {quoted(member.filename)}" for member in (fitting or members)[:5])
            problem = f"{len(fitting)} of them fit the member '{pattern}'" if pattern else "A table reads one"
            example = quoted((fitting or members)[0].filename) if members else ""
            raise DeliveryError(
                f"{self.name}: the zip holds {len(members)} file{'s' * (len(members) != 1)}"
                f"{names and ':'}{names}. {problem}. "
                + (
                    f"Name exactly one: format: {{member: {example}}}."
                    if members
                    else "Ask the sender for it again."
                )
            )
        member = fitting[0]
        if member.flag_bits & 1:
            raise DeliveryError(
                f"{self.name}: the zip has a password. Ask the sender for one without, or unpack it with 'convert'."
            )
        self.check_size(member.file_size)
        self.inner_name = member.filename.lower()
        if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            self._member = member
        elif member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            with self._open() as file:
                self._use(self.run_capped("unzip", [member.filename], file, limits.CHILD_MEMORY))
        elif member.compress_type == _DEFLATE64:
            raise DeliveryError(
                f"{self.name}: the zip is packed with Deflate64. Give the table convert: [funzip]."
            )
        else:
            raise DeliveryError(
                f"{self.name}: the zip is packed with the rare method {member.compress_type}. "
                "Give the table a program that unpacks it, under 'convert'."
            )

    def run_capped(
        self, job: str, arguments: Sequence[object], file: IO[bytes], memory: int, limit: str = ""
    ) -> Output:
        """`limit` describes the limit that the job checks, for the message."""
        output = run_capped(job, arguments, file, memory, lambda _: self.check())
        if output.status:
            output.close()
        if output.status == capped.DAMAGED:
            raise ValueError(output.errors.strip())
        if output.status == 1:
            raise TransientError(f"{self.name}: the program that reads it did not start: {output.errors}")
        if output.status:
            raise DeliveryError(
                f"{self.name}: it is too large once decoded. The limit for a file of its size is "
                f"{limit}{memory // limits.MB:,} MB of memory. Ask the sender for CSV, or for parts."
            )
        return output

    def check_size(self, unpacked: int) -> None:
        self.check()
        if unpacked > self.room:
            raise DeliveryError(
                f"{self.name}: it unpacks to more than the limit of {self.room // limits.MB:,} MB "
                "for a file of its size. Ask the sender for a plain file, or for parts."
            )

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._open() as file, self._unpacked(file) as stream:
            yield stream

    @contextmanager
    def _unpacked(self, file: IO[bytes]) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            if self._member:
                yield stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(self._member))
            elif self._is_gzip:
                yield cast(IO[bytes], stack.enter_context(gzip.open(file)))
            else:
                yield file

    def chunks(self, size: int) -> Iterator[bytes]:
        """Pieces of about that size, which end with a line where one ends nearby."""
        total = window_start = packed_start = 0
        with self._open() as file, self._unpacked(file) as stream:
            while chunk := stream.read(size) + stream.readline(size):
                if not self.start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    chunk += _rest_of_character(stream)
                total += len(chunk)
                self.check_size(total if self.is_packed else 0)
                if self._is_gzip and total - window_start >= _WINDOW:
                    if total - window_start > (file.tell() - packed_start) * limits.MAX_PACKING_RATIO:
                        self._measure()
                    window_start, packed_start = total, file.tell()
                yield chunk

    def _measure(self) -> None:
        """A gzip does not state its size reliably. Unpacking alone finds it much sooner than parsing would."""
        if not self._is_measured:
            total, self._is_measured = 0, True
            with self.open() as stream:
                while chunk := stream.read(_WINDOW):
                    self.check_size(total := total + len(chunk))

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For the formats that are read from their end."""
        with tempfile.TemporaryFile() if self.is_packed else self._open() as file:
            if self.is_packed:
                file.writelines(self.chunks(limits.BLOCK_BYTES))
                file.seek(0)
            yield file


def _rest_of_character(stream: Any) -> bytes:
    """So that a piece of a long line in UTF-8 is valid by itself."""
    rest = b""
    while len(rest) < 3 and b"\x80" <= stream.peek(1)[:1] < b"\xc0":
        rest += stream.read(1)
    return rest


def name_fits(pattern: str, name: str) -> bool:
    """A pattern with no folder fits a file in any folder."""
    literal = PurePosixPath(name).name if "/" not in pattern else name
    return bool(re.fullmatch("[^/]*".join(map(re.escape, pattern.split("*"))), literal))


def _is_metadata(member: zipfile.ZipInfo) -> bool:
    """Folders, and what macOS and Windows add to an archive."""
    path = PurePosixPath(member.filename)
    return (
        member.is_dir() or "__MACOSX" in path.parts or path.name.startswith(".") or path.name == "Thumbs.db"
    )
