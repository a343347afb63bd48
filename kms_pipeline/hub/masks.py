"""Masks as SQL expressions for the views. No mask can raise an error, because an error might quote a value."""

from dataclasses import dataclass

from kms_pipeline.spec.hub import Constant, Mask
from kms_pipeline.spec.types import INTEGER_BITS, ColumnType
from kms_pipeline.sql.values import literal

ROUNDS = 6
SEEDS = ROUNDS + 1  # The last one draws the samples.
MAIL_DOMAIN = "@example.com"
_MOST_CHARACTERS = 32
_UNIQUE_BITS = 72  # Among ten million keys, two are equal once in a hundred million tables.


@dataclass(frozen=True)
class Masking:
    """One mask for a column and for all that reference it."""

    mask: Mask
    type: ColumnType
    """The narrowest of their types."""
    fixed: tuple[str, ...] = ()
    """Values that stay as they are, since they point to the singleton."""

    @property
    def mismatch(self) -> str | None:
        """The types that the mask is for, if this type is not one of them."""
        type_ = self.type
        if self.mask == "hash" and type_.kind in ("boolean", "time", "jsonb"):
            return "texts, numbers, uuids, dates and timestamps"
        if self.mask == "email" and not (type_.is_text and self._length > len(MAIL_DOMAIN)):
            return f"texts with room for more than {len(MAIL_DOMAIN)} characters"
        if self.mask == "last4" and not type_.is_text:
            return "texts"
        if self.mask == "year" and type_.kind not in ("date", "timestamp", "timestamptz"):
            return "dates and timestamps"
        return None

    @property
    def is_unique(self) -> bool:
        if self.mask == "hash":
            is_long = self.type.is_text and self._length * 6 >= _UNIQUE_BITS
            return is_long or self.type.kind in (*INTEGER_BITS, "uuid")
        return self.mask == "email" and (self._length - len(MAIL_DOMAIN)) * 4 >= _UNIQUE_BITS

    def sql(self, value: str, instance: str, zone: str) -> str:
        if isinstance(self.mask, Constant):
            return literal(self.mask.constant)
        if self.mask == "null":
            return "NULL"
        if self.mask == "year":
            return _year(value, self.type, zone)
        if self.type.kind in INTEGER_BITS:
            fixed = sorted({0, -1, *map(int, self.fixed)})
            return _permuted(f"{value}::bigint", INTEGER_BITS[self.type.kind] - 1, fixed, instance)
        if self.type.is_text:
            value = f"nullif(btrim({value}), '')"  # As the instance would have read it.
        masked = _last4(value) if self.mask == "last4" else self._hashed(value, instance)
        if self.fixed:
            return (
                f"CASE WHEN {value} IN ({', '.join(map(literal, self.fixed))}) THEN {value} ELSE {masked} END"
            )
        return masked

    @property
    def _length(self) -> int:
        return min(self.type.size or _MOST_CHARACTERS, _MOST_CHARACTERS)

    def _hashed(self, value: str, instance: str) -> str:
        type_ = self.type
        digest = f"sha256({of_secrets('secret', instance)} || {_bytes(value, type_)})"
        digits = f"encode({digest}, 'hex')"
        if self.mask == "email":
            return f"left({digits}, {self._length - len(MAIL_DOMAIN)}) || '{MAIL_DOMAIN}'"
        if type_.is_text and self._length * 4 < _UNIQUE_BITS:
            return f"translate(left(encode({digest}, 'base64'), {self._length}), '+/', '._')"
        if type_.is_text or type_.kind == "uuid":
            return f"left({digits}, {self._length})" + "::uuid" * (type_.kind == "uuid")
        number = f"('x' || left({digits}, 15))::bit(60)::bigint"
        if type_.is_number:
            return f"({number} % {10 ** min(type_.size or 9, 18)}) * 1e-{type_.scale}"
        if type_.kind == "date":
            return f"date '1950-01-01' + ({number} % 25567)::integer"
        start = f"{type_.sql} '1950-01-01 00:00+00'"
        return f"{start} + ({number} % {25567 * 86400}) * interval '1 second'"


def of_secrets(column: str, instance: str) -> str:
    """A subquery for a secret. It runs with the rights of the view's owner, and no plan shows its value."""
    return f"(SELECT {column} FROM hub.secrets WHERE instance = {literal(instance)})"


def _bytes(value: str, type_: ColumnType) -> str:
    """A value's bytes, which do not depend on the settings of the reader's session."""
    if type_.is_text:
        return f"convert_to({value}, 'UTF8')"
    if type_.kind == "numeric":
        return f"numeric_send(trim_scale({value}))"
    return f"float8send({value})" if type_.kind == "double" else f"{type_.kind}_send({value})"


def _last4(value: str) -> str:
    return (
        f"CASE WHEN length({value}) > 4 THEN repeat('*', length({value}) - 4) || right({value}, 4) "
        f"ELSE repeat('*', length({value})) END"
    )


def _year(value: str, type_: ColumnType, zone: str) -> str:
    truncated = {
        "date": f"{value} - (extract(doy FROM {value})::integer - 1)",
        "timestamp": f"date_trunc('year', {value})",
        "timestamptz": f"date_trunc('year', {value}, {literal(zone)})",
    }[type_.kind]
    return f"CASE WHEN {value} BETWEEN '0001-01-02' AND '9999-12-31' THEN {truncated} END"


def _permuted(value: str, bits: int, fixed: list[int], instance: str) -> str:
    """A permutation of whole numbers. A result that hits a fixed value is shuffled again."""
    among = f"IN ({', '.join(map(str, fixed))})"
    walk = shuffled = _shuffled("v", bits, instance)
    for _ in fixed:
        walk = f"""(SELECT CASE WHEN v {among} THEN {walk} ELSE v END
                    FROM (SELECT {shuffled} AS v OFFSET 0) AS step)"""
    return f"(SELECT CASE WHEN v {among} THEN v ELSE {walk} END FROM (SELECT {value} AS v) AS given)"


def _shuffled(value: str, bits: int, instance: str) -> str:
    """A Feistel network over the lowest bits. The sign stays, so the result fits wherever the value did.

    OFFSET 0 keeps the planner from writing each round out again inside the next.
    """
    low = (1 << (bits // 2)) - 1
    high = (1 << bits) - 1 - low
    rounds = f"SELECT {value} AS v"
    for number in range(1, ROUNDS, 2):
        first, second = (of_secrets(f"seeds[{n}]", instance) for n in (number, number + 1))
        half = f"(v # (hashint8extended((v & ~{low}::bigint) >> {bits // 2}, {first}) & {low}))"
        rounds = f"""SELECT {half} # (hashint8extended({half} & {low}, {second}) & {high}) AS v
                     FROM ({rounds} OFFSET 0) AS round"""
    return f"({rounds})"
