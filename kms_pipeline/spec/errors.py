"""The errors that are expected. Each is shown as one message, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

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


class DeliveryError(KmsError):
    """A delivery that cannot be loaded as it is."""


class TransientError(KmsError):
    """An error that may go away by itself, such as an outage, so that a retry is worthwhile."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f" Did you mean '{nearest[0]}'?"
    return f" Choose from: {', '.join(known)}." if known else ""
