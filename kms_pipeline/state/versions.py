"""What the log remembers of a day's delivery: the bytes that it used, and those that it last saw."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

PULLED_ENDING = ".hub.parquet"


@dataclass(frozen=True)
class Part:
    """One archived file of a delivery."""

    name: str
    """As the sender called it. Its ending tells the format."""
    sha256: str
    size: int
    path: str
    """Inside the archive, so that an archive can move."""

    @property
    def is_pulled(self) -> bool:
        """A hub has written it, and not the sender."""
        return self.name.endswith(PULLED_ENDING)


@dataclass(frozen=True, eq=False)
class InputVersion:
    parts: tuple[Part, ...] = ()
    full: bool = False
    skip: Literal["idle", "missed", "unchanged", "asked"] | None = None
    """Why there are no parts: not a day of deliveries, `missing: skip`, the same reference file, `kms skip`."""
    reason: str | None = None

    @property
    def checksums(self) -> tuple[str, ...]:
        return tuple(part.sha256 for part in self.parts)

    def __eq__(self, other: object) -> bool:
        """The same bytes under another name are the same delivery."""
        return isinstance(other, InputVersion) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.checksums, self.full, self.skip

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "InputVersion":
        return cls(**{**stored, "parts": tuple(Part(**part) for part in stored["parts"])})


IDLE = InputVersion(skip="idle", reason="no delivery on this day")
UNCHANGED = InputVersion(skip="unchanged", reason="the reference file has not changed")


@dataclass(frozen=True)
class SourceState:
    """The source at the last look. It differs from the pin after `--file` or a skip."""

    checksums: tuple[str, ...] = ()
    etag: str = ""
    """Of the files' names, sizes and times when they were last read. While it stays, so do the bytes."""
    resent: bool = False
    """The source has been seen to hold other bytes since, and they are not loaded."""

    def to_json(self) -> dict[str, Any]:
        return {"checksums": self.checksums, "stamp": self.etag, "resent": self.resent}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SourceState":
        return cls(tuple(stored["checksums"]), stored["stamp"], stored["resent"])


UNSEEN = SourceState(etag="unseen")
"""The source was down when it was overruled. What it holds at the next look counts as what it held then."""
