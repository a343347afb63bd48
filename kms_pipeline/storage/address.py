"""The parts of an S3 or SFTP URL."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from kms_pipeline.spec.errors import UsageError, suggestion

# A password comes from a variable as it is, so it may hold "/", "@", "?" and "#". It ends at the last "@".
_URL = re.compile(
    r"(?P<scheme>\w+)://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)??"
    r"(?P<host>\[[0-9a-fA-F:]+\]|[^:/?@]+)(?::(?P<port>\d+))?(?P<path>/[^?@]*)?(?:\?(?P<options>[^@]*))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Address:
    scheme: str
    user: str | None
    password: str | None = field(repr=False)
    host: str
    port: int | None
    path: str
    options: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str, known_options: tuple[str, ...]) -> "Address":
        match = _URL.fullmatch(url)
        if not match or int(match["port"] or 0) > 65535:
            raise UsageError(
                f"{url} should look like scheme://user@host/folder. Write an '@' in a path as %40."
            )
        # Not parse_qs: it reads "+" as a space, and fingerprints and tokens hold it.
        pairs = [option.partition("=") for option in (match["options"] or "").split("&") if option]
        for name, _, _ in pairs:
            if name not in known_options:
                raise UsageError(f"{url}: unknown option '{name}'.{suggestion(name, known_options)}")
        return cls(
            scheme=match["scheme"],
            user=match["user"] and unquote(match["user"]),
            password=match["password"] and unquote(match["password"]),
            host=match["host"],
            port=int(match["port"]) if match["port"] else None,
            path=unquote(match["path"] or "/"),
            options={name: unquote(value) for name, _, value in pairs},
        )

    @property
    def label(self) -> str:
        port = f":{self.port}" if self.port else ""
        return f"{self.scheme}://{self.host}{port}{quote(self.path.rstrip('/'), safe='/~ =')}"


def split_name(url: str) -> tuple[str, str]:
    """The URL of a file's folder, and the file's name. The options stay with the folder."""
    match = _URL.fullmatch(url)
    if not match or not match["path"]:
        raise UsageError(f"{url} names no file.")
    folder, _, name = match["path"].rpartition("/")
    return f"{url[: match.start('path')]}{folder}/{url[match.end('path') :]}", unquote(name)
