"""Finds the rows of a batch that name certain keys, while it knows those keys only by keyed hashes.

A quick hash of every row, in NumPy, picks the few candidates. HMAC-SHA256 decides about those.
"""

import hashlib
import hmac
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import islice, product
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask, Numbers
from kms_pipeline.parse.batch import Batch, Reject
from kms_pipeline.parse.values.canonical import canonical
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.types import INTEGER_BITS, ColumnType

Key = tuple[str, ...]
"""Its values as `spelled` gives them."""

# The literals that are spelled the one way already, and need no work in Python.
_PLAIN = dict.fromkeys((*INTEGER_BITS, "numeric"), r"^(0|-?[1-9][0-9]*)$") | {
    "date": r"^\d{4}-\d\d-\d\d$",
    "uuid": r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
}
_POSITIONS = 64
_SEPARATORS = ",;\t|"
_UNMISTAKABLE = 6  # A key of this many characters is taken to be meant wherever it stands in a broken record.
_MOST_GUESSES = 1000


def spelled(literal: str, type_: ColumnType, zone: ZoneInfo) -> str:
    """The spelling that a value is hashed in. A wider type gives the same one. Raises ValueError for no value."""
    try:
        match type_.kind:
            case "numeric":
                return canonical(literal, ColumnType("numeric"), zone)
            case "date":
                return date.fromisoformat(literal).isoformat()
            case "timestamptz":
                moment = datetime.fromisoformat(literal)
                return (
                    (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC).isoformat(" ")
                )
            case "boolean":
                return {"t": "true", "true": "true", "f": "false", "false": "false"}[literal.lower()]
            case "jsonb":
                return json.dumps(json.loads(literal), sort_keys=True)
        return canonical(literal, type_, zone)
    except (ArithmeticError, KeyError):
        raise ValueError(literal) from None


@dataclass(frozen=True)
class KeySet:
    secret: bytes
    hashes: Mapping[str, int]
    """Each key's hash, with its quick hash."""

    def including(self, keys: Iterable[Key]) -> "KeySet":
        added = list(keys)
        if not added:
            return self
        quick = self.quick_hashes([arrays.from_texts(values) for values in zip(*added, strict=True)])
        hashes = dict(zip(map(self.hash_of, added), quick.tolist(), strict=True))
        return KeySet(self.secret, {**self.hashes, **hashes})

    def hash_of(self, key: Key) -> str:
        return hmac.digest(self.secret, json.dumps(key).encode(), "sha256").hex()

    def __contains__(self, key: Key) -> bool:
        return self.hash_of(key) in self.hashes

    def holds(self, columns: Sequence[pa.Array]) -> Mask:
        """For each row of these spelled values, whether it is one of the keys."""
        quick, known = self.quick_hashes(columns), self._sorted
        found: Mask = known.take(np.searchsorted(known, quick), mode="clip") == quick
        rows = np.flatnonzero(found)
        keys = zip(*(arrays.take(column, rows).to_pylist() for column in columns), strict=True)
        found[rows] = [key in self for key in keys]
        return found

    def quick_hashes(self, columns: Sequence[pa.Array]) -> Numbers:
        """Tabulation hashing: the sum of one secret number for each byte and its position."""
        total = np.zeros(len(columns[0]), np.uint32)
        for number, texts in enumerate(columns):
            offsets = arrays.offsets_of(texts) - arrays.offsets_of(texts)[0]
            data = arrays.bytes_of(texts)
            positions = np.arange(len(data), dtype=np.int32) - np.repeat(offsets[:-1], np.diff(offsets))
            terms = self._numbers.take((positions + 17 * number) % _POSITIONS * 256 + data)
            sums = np.concatenate([np.zeros(1, np.uint32), np.cumsum(terms, dtype=np.uint32)])
            total += np.diff(sums[offsets])
        return total

    @cached_property
    def _numbers(self) -> Numbers:
        return np.frombuffer(hashlib.shake_256(self.secret).digest(_POSITIONS * 256 * 4), "<u4")

    @cached_property
    def _sorted(self) -> Numbers:
        return np.sort(np.array(list(self.hashes.values()), np.uint32))


@dataclass(frozen=True)
class KeyFilter:
    table: Table
    zone: ZoneInfo
    rules: Sequence[tuple[tuple[str, ...], KeySet]]
    """Columns of the table, each with the keys that are sought in them. No set is empty."""
    values: re.Pattern[str] | None = None
    """Other values by which a record is recognised whose key cannot be read."""

    def rows(self, rows: pa.Table) -> Mask:
        found = np.zeros(rows.num_rows, np.bool_)
        for names, keys in self.rules if rows.num_rows else ():
            found |= keys.holds([self._spelled_column(name, rows[name].combine_chunks()) for name in names])
        return found

    def names(self, reject: Reject) -> bool:
        """Whether a rejected row is one of those sought."""
        known = reject.literals() if reject.literals else {}
        known = known | dict(zip(self.table.key, reject.key or (), strict=False))
        if known and (reject.key is not None or not self.table.key):
            return any(self.key_of(known, names) in keys for names, keys in self.rules)
        return self.is_in(reject.record)

    def is_in(self, record: str) -> bool:
        """Whether a record that could not be read seems to be one of those sought."""
        if self.values and self.values.search(record):
            return True
        return any(
            key in keys
            for names, keys in self.rules
            for key in islice(product(*(self._guesses(name, record) for name in names)), _MOST_GUESSES)
        )

    def key_of(self, literals: Mapping[str, str | None], names: Sequence[str]) -> Key:
        """It is empty if a value is missing."""
        values = [literals.get(name) for name in names]
        return () if None in values else tuple(map(self._spelled, names, map(str, values)))

    def drop(self, batch: Batch) -> Batch:
        """The batch without the rows that are sought, which it counts as erased."""
        found = self.rows(batch.rows)
        named = {reject.line: reject for reject in batch.rejects if self.names(reject)}
        if not named and not found.any():
            return batch
        return replace(
            batch,
            rows=batch.rows.filter(arrays.from_mask(~found)) if found.any() else batch.rows,
            rejects=[reject for reject in batch.rejects if reject.line not in named],
            erased=batch.erased + int(found.sum()) + len(named),
            erased_without_key=batch.erased_without_key + sum(one.key is None for one in named.values()),
        )

    def _spelled(self, name: str, literal: str) -> str:
        try:
            return spelled(literal, self.table.columns[name].type, self.zone)
        except ValueError:  # PostgreSQL knows a few values that Python does not, such as infinity.
            return literal

    def _spelled_column(self, name: str, literals: pa.Array) -> pa.Array:
        type_, literals = self.table.columns[name].type, literals.fill_null(arrays.scalar(""))
        if type_.is_text:
            return literals
        rows = np.flatnonzero(~arrays.matching(literals, _PLAIN.get(type_.kind, "^$")))
        if not len(rows):
            return literals
        found, codes = arrays.distinct(arrays.take(literals, rows))
        values = arrays.from_texts([self._spelled(name, literal) for literal in found])
        return arrays.overwrite(literals, [(rows, arrays.take(values, codes))])

    def _guesses(self, name: str, record: str) -> set[str]:
        column, guesses = self.table.columns[name], set()
        for text in self._places(name, record):
            text = text.strip(f" \"'{column.strip}")
            with suppress(ValueError):
                if len(text) < 1000 and not (column.type.is_number and re.search("[eE]", text)):
                    guesses.add(spelled(column.map.get(text, text), column.type, self.zone))
        return guesses

    def _places(self, name: str, record: str) -> Iterator[str]:
        """The texts that may be a column's value: at its position, after its name, or long enough to be sure."""
        column = self.table.columns[name]
        if column.position and column.position.last:
            yield record[column.position.first - 1 : column.position.last]
            return
        read = [other for other, options in self.table.columns.items() if not options.value]
        index = column.position.first - 1 if column.position else read.index(name) if name in read else 0
        for separator in self.table.format.delimiter or _SEPARATORS:
            yield from record.split(separator, index + 1)[index : index + 1]
        for label in (name, *column.from_):
            last = re.escape(re.split("[./@]", label)[-1])
            pattern = rf"""(?i)(?<!\w){last}["']?\s*[:=>]\s*("[^"]*"|[^,;<>}}\s]+)"""
            yield from re.findall(pattern, record)
        yield from re.findall(rf'[^{_SEPARATORS}"<>]{{{_UNMISTAKABLE},}}', record)
