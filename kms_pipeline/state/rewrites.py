"""What a replay must know about an archived file from which rows were erased.

Such a file keeps its path, and so the checksum by which the log knows it. A manifest beside it describes the
new bytes. The manifest is written first and keeps its earlier entries, so it fits the file at every moment.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

MANIFEST = ".erased"


@dataclass(frozen=True)
class Rewrite:
    original: dict[str, str]
    """The checksums of the file as it was delivered, by their kind."""
    original_size: int
    size: int = 0
    rows: int = 0
    """How many rows were taken out, good or rejected."""
    unreadable_keys: int = 0
    """How many of them had no readable key. Such a row keeps a full delivery from deleting."""
    defaults: int = 0
    """How many defaults they used."""
    sums: dict[str, str] = field(default_factory=dict)
    """Their share of the totals that `control` compares."""
    shifts: list[list[int]] = field(default_factory=list)
    """Pairs of a line and a number: from that line on, the delivered file's lines were higher by that number."""
    format: dict[str, str] = field(default_factory=dict)
    """The format options that were detected from those rows, and cannot be detected without them."""
    columns: list[str] = field(default_factory=list)
    """The columns that only those rows had."""
    is_empty: bool = False
    """No row is left and the format cannot say so, which is why the file has no bytes and is not read."""


def decode_manifest(data: bytes) -> dict[str, Rewrite]:
    """By the SHA-256 of the rewritten bytes."""
    return {sha256: Rewrite(**entry) for sha256, entry in json.loads(data).items()}


def encode_manifest(rewrites: Mapping[str, Rewrite]) -> bytes:
    return json.dumps({sha256: asdict(rewrite) for sha256, rewrite in rewrites.items()}).encode()


def checksum_of(path: Path, kind: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, hashlib.new(kind, usedforsecurity=False).copy).hexdigest()


def rewrite_of(path: Path) -> Rewrite | None:
    """For a file that the archive has opened. None if it is as it was delivered."""
    manifest = path.with_name(MANIFEST)
    return decode_manifest(manifest.read_bytes()).get(checksum_of(path)) if manifest.exists() else None
