"""Runs a program from standard input to standard output: a user's converter, or a reader with limited memory."""

import io
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from kms_pipeline.parse.batch import printable
from kms_pipeline.usercode.supervisor import SupervisedProcess, last_lines

_KEPT_ERRORS = 4_000  # bytes, from the end


class Output:
    """A program's result, in a file that has no name. So nothing of it is left, however this process ends."""

    def __init__(self) -> None:
        self.file = TemporaryFile()  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)
        self.status = 0
        self.errors = ""
        """The last lines of its standard error."""

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Cursor(self))


class _Cursor(io.RawIOBase):
    """Reads at a position of its own, since a file with no name cannot be opened twice."""

    def __init__(self, output: Output) -> None:
        self._output, self._position = output, 0

    def fileno(self) -> int:
        return self._output.file.fileno()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._output.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self.fileno(), len(buffer), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def run_filter(
    command: Sequence[str], folder: Path, source: IO[bytes], check: Callable[[int], None]
) -> Output:
    """`check` is given the bytes written so far. If it raises, or this process dies, the program is killed."""
    output = Output()
    os.lseek(source.fileno(), 0, os.SEEK_SET)
    try:
        with TemporaryFile() as errors:

            def check_size() -> None:
                check(max(output.size, os.fstat(errors.fileno()).st_size))

            child = SupervisedProcess(command, folder, {}, output.file, source=source, errors=errors)
            output.status = child.wait(check_size)
            check_size()
            lines = last_lines(errors, _KEPT_ERRORS)
    except BaseException:
        output.close()
        raise
    output.errors = printable(" ".join(line.strip() for line in lines[-3:])[-500:])
    return output


def run_capped(
    job: str, arguments: Sequence[object], source: IO[bytes], memory: int, check: Callable[[int], None]
) -> Output:
    """Runs a function of `capped.py`. A library that runs out of memory there ends only that process."""
    script = Path(__file__).with_name("capped.py")
    command = [sys.executable, "-P", str(script), str(memory), job, *map(str, arguments)]
    return run_filter(command, Path(), source, check)
