"""Keeps passwords and tokens out of everything that is printed or stored."""

import os
import re
from urllib.parse import quote, unquote

_URL_PASSWORD = re.compile(r"(://[^:/\s]*:)(\S+)(@)")
_PARAMETER = re.compile(r"(?i)([?&;](?:\w*password|pwd|pass|\w*secret\w*|\w*token|sig)=)([^&;\s]+)()")
_SECRET_NAME = re.compile(
    r"(?i)pass(word|wd|phrase|code)|secret|token|credential|api_?key|.pwd(_|$)|^pwd_"
    r"|(pass|(^|_)(pw|key|auth|pin|sig|signature|sas))\d*(_|$)"
)
_PATH_NAME = re.compile(r"(?i)^oldpwd$|(file|path|dir|sock)$")
# A short password, such as "etl", also occurs as an ordinary word. It is hidden inside URLs only.
_SHORTEST = 6
_SHORTEST_WORD = 4
_SHORTEST_UNUSED = 10

_known: set[str] = set()


def conceal(secret: str) -> None:
    """From now on, hides this text wherever it occurs, also as a URL, a shell or Python would quote it."""
    if len(secret) >= _SHORTEST:
        quoted = (
            quote(secret, safe="", errors="replace"),
            secret.replace("'", "'\"'\"'"),
            repr(secret)[1:-1],
        )
        lines = (line.strip() for line in secret.splitlines())
        _known.update(text for text in (secret, unquote(secret), *quoted, *lines) if len(text) >= _SHORTEST)


def conceal_variable(name: str, value: str) -> None:
    """From now on, hides the value of an environment variable, if its name says that it is a secret."""
    if _SECRET_NAME.search(name) and not _PATH_NAME.search(name):
        conceal(value)
        if _SHORTEST_WORD <= len(value) < _SHORTEST and value.lower() not in ("true", "false"):
            _known.add(value)


def conceal_environment() -> None:
    """A command inherits all variables, and may print one that no spec names."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_UNUSED:
            conceal_variable(name, value)


def conceal_passwords(url: str) -> None:
    """From now on, hides the passwords in this URL, also where a library quotes them alone."""
    for pattern in (_URL_PASSWORD, _PARAMETER):
        for match in pattern.finditer(url):
            # A password such as "postgres" that repeats a visible part of its URL cannot be kept secret.
            if url.count(match[2]) == 1:
                conceal(match[2])


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return _PARAMETER.sub(r"\1***", _URL_PASSWORD.sub(r"\1***\3", text))
