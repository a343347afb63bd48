"""The errors that are expected. Each is shown as one message, never as a traceback."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from tempfile import gettempdir

from kms_pipeline.spec.secrets import redact


class KmsError(Exception):
    """An error that stays until someone changes the delivery, the spec or the warehouse.

    `details` is longer text for the logs, such as the traceback of a user's function.
    """

    exit_status = 1

    def __init__(self, message: str, *, details: str = "") -> None:
        super().__init__(redact(message))
        self.details = redact(details)


class UsageError(KmsError):
    """A wrong call or spec."""

    exit_status = 2


@dataclass(frozen=True)
class SpecProblem:
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class SpecError(UsageError):
    """All errors that were found in a project's files, one on each line."""

    def __init__(self, problems: Sequence[SpecProblem]) -> None:
        self.problems = [SpecProblem(one.file, one.line, redact(one.message)) for one in problems]
        super().__init__("\n".join(map(str, self.problems)))

    def __reduce__(self) -> tuple[type["SpecError"], tuple[list[SpecProblem]]]:
        return SpecError, (self.problems,)


class DeliveryError(KmsError):
    """A delivery that cannot be loaded as it is."""


class TransientError(KmsError):
    """An error that may go away by itself, such as an outage, so that a retry is worthwhile."""


def no_room(error: OSError) -> str:
    """Ends the message about a temporary file that cannot be written."""
    return f"in {gettempdir()}: {error.strerror or error}. Make room there, or name another folder in TMPDIR."


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f" Did you mean '{nearest[0]}'?"
    return f" Choose from: {', '.join(known)}." if known else ""
