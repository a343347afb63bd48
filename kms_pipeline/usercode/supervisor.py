"""Child processes that do not outlive this one, not even after `kill -9`."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from kms_pipeline.spec.secrets import redact

_POLL_SECONDS = 0.05

# Its input ends when this process does, however that comes about. Linux's signal on a parent's death
# would reach no grandchild, and macOS has none.
_WATCHER = "import os, signal, sys; os.killpg(int(sys.stdin.read()), signal.SIGKILL)"


class SupervisedProcess:
    """A command in a session of its own, which Ctrl-C does not reach, and a watcher that kills its group."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        variables: Mapping[str, str],
        output: IO[bytes] | None = None,
        *,
        source: IO[bytes] | None = None,
        errors: IO[bytes] | None = None,
    ) -> None:
        """It reads `source`, if any. Its standard error goes to `errors`, or else to `output`."""
        with ExitStack() as stack:
            watcher = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WATCHER],
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(watcher)
            stack.callback(watcher.kill)
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **variables},
                stdin=source or subprocess.DEVNULL,
                stdout=output,
                stderr=errors or output,
                start_new_session=True,
            )
            stack.callback(self._end)
            print(self.process.pid, file=watcher.stdin, flush=True)
            self._stack = stack.pop_all()

    def wait(self, check: Callable[[], None]) -> int:
        """Returns the exit status. `check` is called meanwhile, and if it raises, the command is killed."""
        with self._stack:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return self.process.wait(_POLL_SECONDS)
                check()

    def signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # The second is macOS's answer for zombies.
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        """Kills the command with its children, unless it has ended. What it has left running then goes on."""
        self._stack.close()

    def _end(self) -> None:
        if self.process.poll() is None:
            self.signal_group(signal.SIGKILL)
            self.process.wait()


def last_lines(output: IO[bytes], size: int) -> list[str]:
    """The lines in the last so many bytes of a command's output, without blank ones and without secrets."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - size))
    return [line for line in redact(output.read().decode(errors="replace")).splitlines() if line.strip()]
