"""Applies a column's options to its cells: clean, type, allow, default, require."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask, Numbers
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.values import plain
from kms_pipeline.parse.values.canonical import canonical
from kms_pipeline.parse.values.convention import Group
from kms_pipeline.parse.values.moments import MomentType
from kms_pipeline.parse.values.numbers import NumberType, without_overpunch
from kms_pipeline.parse.values.shapes import Typed
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format

REQUIRED = "is empty, but a value is required"


@dataclass(frozen=True)
class Cleaned:
    texts: pa.Array
    """Empty where the value is null."""
    groups: list[Group]


@dataclass(frozen=True)
class Outcome:
    literals: pa.Array
    defaulted: Mask
    reasons: dict[int, str]
    """Why each bad row is rejected, by its index."""

    def with_errors(self, reasons: dict[int, str]) -> "Outcome":
        bad = np.zeros(len(self.literals), np.bool_)
        bad[list(reasons)] = True
        return Outcome(arrays.replace(self.literals, bad, None), self.defaulted, self.reasons | reasons)


class ColumnReader:
    def __init__(
        self, name: str, column: Column, format_: Format, *, is_key: bool, zone: ZoneInfo, delimiter: str
    ) -> None:
        self.name = name
        self._column = column
        self._nulls = format_.null_values
        self._is_key = is_key
        self._required = column.required or is_key
        self._zone = zone
        self.spelled: NumberType | MomentType | None = None
        """For the types whose spelling differs from file to file."""
        if column.type.is_number:
            self.spelled = NumberType(column.type, delimiter)
        elif column.type.is_moment:
            self.spelled = MomentType(column.type.kind, column.formats, zone, format_.date_order)
        self._default = None if column.fallback is None else self._literals([column.fallback])[0]
        self._allowed = {canonical(value, column.type, zone) for value in self._literals(column.values)}
        self._map = column.map
        if column.scale:  # The spec's own numbers, as above, have their decimal point.
            self.spelled = NumberType(column.type, delimiter, column.scale)
            self._map = {text: _unscaled(value, column.scale) for text, value in column.map.items()}

    def clean(self, cells: pa.Array, native: Mask | None) -> Cleaned:
        """`native` marks the cells that the file holds as numbers or dates, not as their spelling."""
        native = np.zeros(len(cells), np.bool_) if native is None else native
        texts = self._without_nulls(arrays.trimmed(cells))
        if self._column.strip:
            texts = self._without_nulls(arrays.trimmed(pc.utf8_trim(texts, self._column.strip + " ")))
        if mapping := self._map:
            mapped = arrays.among(texts, list(mapping))
            rows = np.flatnonzero(mapped)
            found, codes = arrays.distinct(arrays.take(texts, rows))
            values = arrays.take(arrays.from_texts([mapping[text] for text in found]), codes)
            texts, native = arrays.overwrite(texts, [(rows, values)]), native | mapped
        if self._column.overpunch:
            texts = without_overpunch(texts)
        return Cleaned(texts, list(self.spelled.groups(texts, native)) if self.spelled else [])

    def finish(self, cleaned: Cleaned, answer: str, *, absent: bool = False) -> Outcome:
        """`required` does not apply to an optional column that is absent from the file."""
        texts = cleaned.texts
        typed = self._convert(cleaned, answer)
        literals = arrays.overwrite(texts, typed.rewritten)
        empty = arrays.sizes_of(texts) == 0
        invalid = np.zeros(len(texts), np.bool_)
        for rows, _ in typed.errors:
            invalid[rows] = True
        if self._allowed:
            disallowed = self._not_allowed(literals, np.flatnonzero(~empty & ~invalid))
            typed.refuse(disallowed, f"is not one of the allowed values: {_some(self._column.values)}")
            invalid[disallowed] = True
        has_default = self._default is not None
        uses_default = self._column.invalid == "default" and (has_default or not self._required)
        reasons: dict[int, str] = {}
        for rows, reason in () if uses_default else typed.errors:
            for row, value in zip(rows.tolist(), arrays.take(texts, rows).to_pylist(), strict=True):
                reasons.setdefault(row, f"{quoted(value)} {reason}")
        if self._required and not has_default and (self._is_key or not absent):
            reasons |= dict.fromkeys(np.flatnonzero(empty).tolist(), REQUIRED)
        defaulted = (empty & has_default) | (invalid & uses_default)
        return Outcome(arrays.replace(literals, empty | invalid, self._default), defaulted, reasons)

    def _convert(self, cleaned: Cleaned, answer: str) -> Typed:
        if self.spelled:
            return self.spelled.convert(cleaned.groups, answer)
        return plain.convert(cleaned.texts, self._column.type)

    def _without_nulls(self, texts: pa.Array) -> pa.Array:
        return arrays.replace(texts, arrays.among(texts, self._nulls), "") if self._nulls else texts

    def _not_allowed(self, literals: pa.Array, rows: Numbers) -> Numbers:
        found, codes = arrays.distinct(arrays.take(literals, rows))
        allowed = [canonical(value, self._column.type, self._zone) in self._allowed for value in found]
        return rows[~np.array(allowed, np.bool_)[codes]]

    def _literals(self, values: Sequence[str]) -> list[str]:
        """Values of the spec, which pass the same checks as delivered ones."""
        if not values:
            return []
        texts = arrays.from_texts(values)
        groups = list(self.spelled.groups(texts, np.ones(len(texts), np.bool_))) if self.spelled else []
        typed = self._convert(Cleaned(texts, groups), "")
        for rows, reason in typed.errors:
            raise DeliveryError(
                f"In the spec of the column '{self.name}', {quoted(values[rows[0]])} {reason}."
            )
        literals: list[str] = arrays.overwrite(texts, typed.rewritten).to_pylist()
        return literals


def _unscaled(value: str, scale: int) -> str:
    if not (match := re.fullmatch(rf"([-+]?[0-9]+)(?:\.([0-9]{{1,{scale}}})0*)?", value)):
        return value
    return match[1] + (match[2] or "").ljust(scale, "0")


def _some(values: Sequence[str]) -> str:
    return ", ".join(values[:10]) + ", ..." * (len(values) > 10)
