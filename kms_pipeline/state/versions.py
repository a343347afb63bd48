"""What the log remembers of a delivery: the input version that was loaded, and the source's last state."""

from dataclasses import asdict, dataclass, replace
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
    """The archived files that a period loads, also in a replay. The log stores it in the column `pin`."""

    parts: tuple[Part, ...] = ()
    full: bool = False
    skip: Literal["idle", "missed", "unchanged", "asked"] | None = None
    """Why there are no parts: not a day of deliveries, `missing: skip`, the same reference file, `kms skip`."""
    reason: str | None = None
    sidecars: tuple[Part, ...] = ()
    """The files that `control` reads."""

    @property
    def checksums(self) -> tuple[str, ...]:
        return tuple(part.sha256 for part in (*self.parts, *self.sidecars))

    def __eq__(self, other: object) -> bool:
        """The same bytes under another name are the same delivery."""
        return isinstance(other, InputVersion) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.checksums, self.full, self.skip

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or key != "sidecars"}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "InputVersion":
        files: dict[str, Any] = {
            key: tuple(Part(**part) for part in stored.get(key, ())) for key in ("parts", "sidecars")
        }
        return cls(**stored | files)


IDLE = InputVersion(skip="idle", reason="no delivery on this day")
UNCHANGED = InputVersion(skip="unchanged", reason="the reference file has not changed")
UNREAD = InputVersion((Part("", "unread", 0, ""),))
"""Stands for bytes that a plan or a dry run has not read. They count as new."""


@dataclass(frozen=True)
class SourceState:
    """The source as it was last observed, stored in the column `look`.

    It differs from the input version after `--file` or a skip.
    """

    checksums: tuple[str, ...] = ()
    etag: str = ""
    """Of the files' names, sizes and times when they were last read. While it stays, so do the bytes."""
    resent: bool = False
    """The source has been seen to hold other bytes since, and they are not loaded."""
    change: Literal["lost parts", "more batches"] | None = None
    """How those other bytes differ, where that decides whether they load unasked."""
    numbers: tuple[int, int] | None = None
    """The first and the last of the period's numbered batches."""
    missing: int | None = None
    """The batch at which the period had to stop, although later ones were there."""

    def shows(self, etag: str) -> bool:
        """Whether a listing with this etag has the bytes that are loaded."""
        return self.etag == etag and not self.resent

    def unchanged(self) -> "SourceState":
        """The state once the other bytes have gone from the source."""
        return replace(self, etag="", resent=False, change=None)

    def to_json(self) -> dict[str, Any]:
        stored = {key: value for key, value in asdict(self).items() if value is not None}
        return {"stamp": stored.pop("etag"), **stored}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SourceState":
        numbers = tuple(stored["numbers"]) if "numbers" in stored else None
        known = tuple(stored["checksums"]), stored["stamp"], stored["resent"]
        return cls(*known, stored.get("change"), numbers, stored.get("missing"))


UNSEEN = SourceState(etag="unseen")
"""The source was down when it was overruled. What it is next seen to hold counts as what it held then."""
