"""One archived file of a delivery."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    name: str
    """As the sender called it. Its ending tells the format."""
    sha256: str
    size: int
    path: str
    """Inside the archive, so that an archive can move."""
