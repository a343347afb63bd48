"""Runs a user's command in a child process, and passes on its output."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from tempfile import TemporaryFile

from kms_pipeline.spec.calendar import default_layout, spell
from kms_pipeline.spec.delivery import DATE_FIELD
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.usercode.supervisor import SupervisedProcess, last_lines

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
        try:
            status = supervised.wait(check)
        finally:
            lines = last_lines(output, _KEPT_OUTPUT)
            for line in lines:
                say(line)
    if status:
        last = f": {lines[-1][:1000]}" if lines else ""
        raise TransientError(f"it ended with exit status {status}{last}")
