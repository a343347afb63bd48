"""Sorts a column's values by shape: the value with each digit written as 9.

A million prices or timestamps have only a few shapes. So Python checks each shape once, with all the care
that a pattern allows, and what depends on the digits is arithmetic on whole arrays.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask, Numbers

ZERO = ord("0")
_NINES = bytes.maketrans(b"012345678", b"999999999")


class Shape:
    """The values of a column that have one shape, or some of them."""

    def __init__(self, text: str, column: pa.Array, find_rows: Callable[[], Numbers]) -> None:
        self.text = text
        self.column = column
        self._find_rows = find_rows

    @cached_property
    def rows(self) -> Numbers:
        return self._find_rows()

    @cached_property
    def values(self) -> pa.Array:
        return self.column if len(self.rows) == len(self.column) else arrays.take(self.column, self.rows)

    def only(self, where: Mask) -> "Shape":
        return self if where.all() else Shape(self.text, self.column, lambda: self.rows[where])

    def digits(self, match: re.Match[str], group: str) -> list[Numbers]:
        """For each digit that a group of a match on the shape covers, that byte of every value."""
        start, end = match.span(group)
        if start < 0:
            return []
        matrix = arrays.bytes_of(self.values).reshape(len(self.rows), -1)
        covered = enumerate(self.text[start:end].encode(), len(self.text[:start].encode()))
        return [matrix[:, position] for position, byte in covered if byte == ord("9")]


def shapes_of(column: pa.Array) -> Iterator[Shape]:
    """Empty values are left out."""
    offsets = arrays.offsets_of(column)
    nines = arrays.bytes_of(column).tobytes().translate(_NINES)
    first = nines[: offsets[1] - offsets[0]] if len(column) else b""
    if first and (np.diff(offsets) == len(first)).all() and nines == first * len(column):
        yield Shape(first.decode(), column, partial(np.arange, len(column)))
        return
    texts, codes = arrays.distinct(arrays.from_offsets(offsets - offsets[0], nines))
    order: list[Numbers] = []

    def rows_of(code: int) -> Numbers:
        if len(texts) < 32:
            return np.flatnonzero(codes == code)
        if not order:
            order.extend(np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))))
        return order[code]

    for code, text in enumerate(texts):
        if text:
            yield Shape(text, column, partial(rows_of, code))


def number(digits: list[Numbers]) -> Numbers:
    total = digits[0].astype(np.int32)
    for digit in digits[1:]:
        total *= 10
        total += digit
    total -= int("1" * len(digits)) * ZERO
    return total


def all_zero(digits: list[Numbers], count: int) -> Mask:
    zero = np.ones(count, np.bool_)
    for digit in digits:
        zero &= digit == ZERO
    return zero


def assemble(characters: Sequence[Numbers | int], count: int) -> pa.Array:
    """Texts from their bytes, each of which is either the same in all of them or an array."""
    matrix = np.empty((count, len(characters)), np.uint8)
    for position, character in enumerate(characters):
        matrix[:, position] = character
    return arrays.from_matrix(matrix)


@dataclass
class Typed:
    """What typing does to a column. A value in neither list is a literal as it stands."""

    rewritten: list[tuple[Numbers, pa.Array]] = field(default_factory=list)
    errors: list[tuple[Numbers, str]] = field(default_factory=list)
    """Rows, and the words that follow the value in their reason."""

    def refuse(self, rows: Numbers, reason: str) -> None:
        if len(rows):
            self.errors.append((rows, reason))
