"""What every format is read into."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from kms_pipeline.parse.arrays import Mask, Numbers
from kms_pipeline.parse.batch import Reject


@dataclass(frozen=True)
class Block:
    lines: Numbers
    cells: Mapping[str, pa.Array]
    """By declared column, for those that the file has: texts with no nulls."""
    record: Callable[[int], str]
    """A row as it was delivered."""
    rejects: list[Reject] = field(default_factory=list)
    """The records that could not be split into cells."""
    native: Mapping[str, Mask] = field(default_factory=dict)
    """The cells that the file holds as numbers or dates, which need no detection of their spelling."""
    errors: Mapping[str, dict[int, str]] = field(default_factory=dict)
    """By column and row, the cells that the format itself has found to be bad, with the reason."""


class Source(Protocol):
    delimiter: str
    """A hint at the sender's decimal mark. Formats that programs write count as separated by commas."""

    def blocks(self) -> Iterator[Block]:
        """Each call starts again at the top of the file."""
