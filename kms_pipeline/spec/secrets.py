"""Keeps passwords and tokens out of everything that is printed or stored."""

import re
from urllib.parse import unquote

_URL_PASSWORD = re.compile(r"(://[^:/\s]*:)(\S+)(@)")
_PARAMETER = re.compile(r"(?i)([?&;](?:\w*password|pwd|pass|\w*secret\w*|\w*token|sig)=)([^&;\s]+)()")
# A shorter password, such as "etl", also occurs as an ordinary word. It is hidden inside URLs only.
_SHORTEST = 6

_known: set[str] = set()


def conceal(secret: str) -> None:
    """From now on, hide this text wherever it occurs."""
    if len(secret) >= _SHORTEST:
        _known.update((secret, unquote(secret)))


def conceal_passwords(url: str) -> None:
    """From now on, hide the passwords in this URL, also where a library quotes them alone."""
    for pattern in (_URL_PASSWORD, _PARAMETER):
        for match in pattern.finditer(url):
            # A password such as "postgres" that repeats a visible part of its URL cannot be kept secret.
            if url.count(match[2]) == 1:
                conceal(match[2])


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _PARAMETER.sub(r"\1***", _URL_PASSWORD.sub(r"\1***\3", text))
