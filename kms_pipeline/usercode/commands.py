"""Runs a user's command in a child process, and passes on its output."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from tempfile import TemporaryFile

from kms_pipeline.spec.calendar import default_layout, spell
from kms_pipeline.spec.delivery import DATE_FIELD
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.secrets import redact
from kms_pipeline.usercode.supervisor import SupervisedProcess

_KEPT_OUTPUT = 64_000  # bytes, from the end
POLL_SECONDS = 0.1  # between checks of the time limit


def with_day(command: Sequence[str], day: date) -> list[str]:
    return [
        DATE_FIELD.sub(lambda field: spell(day, field[1] or default_layout(day)), word) for word in command
    ]


def run_command(
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    say: Callable[[str], None],
    check: Callable[[], None],
) -> None:
    """With no shell. When `check` raises or this process dies, the command is killed together with its children."""
    with TemporaryFile() as output:
        try:
            supervised = SupervisedProcess(command, folder, variables, output)
        except OSError as error:
            raise KmsError(
                f"cannot start {command[0]}: {error.strerror}. A command is a list: a program, then its arguments"
            ) from None
        child = supervised.process
        try:
            while child.poll() is None:
                check()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_SECONDS)
        finally:
            supervised.close()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_OUTPUT))
            lines = [
                line for line in redact(output.read().decode(errors="replace")).splitlines() if line.strip()
            ]
            for line in lines:
                say(line)
    if child.returncode:
        last = f": {lines[-1][:1000]}" if lines else ""
        raise TransientError(f"it ended with exit status {child.returncode}{last}")
