"""The faults that are expected. Each is shown as one message, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from kms_pipeline.spec.secrets import redact


class KmsError(Exception):
    """A fault that stays until someone changes the delivery, the spec or the warehouse."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class UsageError(KmsError):
    """A wrong call or spec."""

    exit_status = 2


class DeliveryError(KmsError):
    """A delivery that cannot be loaded as it is."""


class TransientError(KmsError):
    """A fault that may pass by itself, such as an outage, and so is worth a retry."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f" Did you mean '{nearest[0]}'?"
    return f" Choose from: {', '.join(known)}." if known else ""
