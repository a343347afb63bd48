"""Whole numbers, numerics and doubles."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask, Numbers
from kms_pipeline.parse.values.convention import ANY, DECIMAL, Group, against
from kms_pipeline.parse.values.shapes import ZERO, Shape, Typed, all_zero, assemble, shapes_of
from kms_pipeline.spec.types import INTEGER_BITS, ColumnType

MAX_DIGITS = 1000  # on either side of the mark: the most that a numeric can be declared with

_OVERPUNCHED = b"{ABCDEFGHI}JKLMNOPQR"
_LAST_DIGITS = bytes.maketrans(_OVERPUNCHED, b"0123456789" * 2)
_SIGNS = bytes.maketrans(_OVERPUNCHED, b"+" * 10 + b"-" * 10)
_PLAIN = re.compile(r"-?9+(\.9+)?")


def _spelling(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"9{{1,3}}(?P<by>[{other} '’\u00a0\u202f\u2009])999(?:(?P=by)999)*"
    lakhs = "|99?(?:,99)+,999" if other == "," else ""
    return re.compile(
        rf"(?:(?P<open>\()|(?P<sign>[-+−]) ?)?(?=[{mark}]?9)(?P<whole>9*|{thousands}{lakhs})"
        rf"(?:[{mark}](?P<fraction>9*))?(?:[eE](?P<exponent_sign>[-+]?)(?P<exponent>9{{1,4}}))?"
        r"(?(open)\)|(?(sign)|(?P<trailing>-)?))"
    )


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


@lru_cache(maxsize=4096)
def _readings(shape: str) -> dict[str, re.Match[str]]:
    found = {mark: match for mark, spelling in _SPELLINGS.items() if (match := spelling.fullmatch(shape))}
    found = {mark: match for mark, match in found.items() if not (match["exponent"] and match["by"])}
    return {ANY: found["."]} if found and "." not in shape and "," not in shape else found


class NumberType:
    question = DECIMAL

    def __init__(self, type_: ColumnType, delimiter: str, scale: int = 0) -> None:
        self._scale = scale
        self._type = type_
        self._delimiter = delimiter
        self._is_whole = type_.kind in INTEGER_BITS

    def groups(self, column: pa.Array, native: Mask) -> Iterator[Group]:
        data = arrays.bytes_of(column)
        if (
            len(data)
            and not self._scale
            and ZERO <= data.min() <= data.max() <= ZERO + 9
            and arrays.sizes_of(column).max() < self._room[0]
        ):
            return  # The most common column of all: short runs of digits, which are literals already.
        for shape in shapes_of(column):
            readings = _readings(shape.text) if len(shape.text) <= 3 * MAX_DIGITS else {}
            if self._scale and (ANY not in readings or readings[ANY]["exponent"]):
                readings = {}
            if "." in readings and native.any() and (own := native[shape.rows]).any():
                yield Group(shape.only(own), {ANY: readings["."]})
                if own.all():
                    continue
                shape = shape.only(~own)
            if len(readings) < 2:
                yield Group(shape, readings)
                continue
            mark = "." if "." in shape.text else ","
            # No number starts with a zero and goes on with a thousands mark.
            certain = shape.digits(readings[mark], "whole")[0] == ZERO
            if certain.any():
                yield Group(shape.only(certain), {mark: readings[mark]})
            if not certain.all():
                yield Group(shape.only(~certain), readings, self._presumed(mark))

    def _presumed(self, mark: str) -> str | None:
        """Assumes that comma-separated files have decimal points, and that whole numbers have no decimals."""
        if self._delimiter == ",":
            few_decimals = self._is_whole or (self._type.size is not None and self._type.scale < 3)
            return "." if mark == "." or few_decimals else None
        return "," if self._delimiter == ";" and mark == "." and self._is_whole else None

    def convert(self, groups: list[Group], answer: str) -> Typed:
        typed = Typed()
        for group in groups:
            if match := group.readings.get(ANY) or group.readings.get(answer):
                self._convert(group.shape, match, typed)
            elif group.readings:
                typed.refuse(group.shape.rows, against(DECIMAL, group, answer))
            elif self._scale and _readings(group.shape.text[: 3 * MAX_DIGITS]):
                typed.refuse(
                    group.shape.rows, f"is not only digits, but 'scale' implies {self._scale} decimals"
                )
            else:
                typed.refuse(group.shape.rows, f"is no {self._type}{_hint(group.shape.text)}")
        return typed

    def _convert(self, shape: Shape, match: re.Match[str], typed: Typed) -> None:
        wholes, decimals = match["whole"].count("9"), len(match["fraction"] or "")
        wholes, decimals = max(0, wholes - self._scale), decimals + self._scale
        most_wholes, most_decimals = self._room
        # A whole number that uses all its digits may still be too large.
        fits = wholes <= most_wholes - self._is_whole and decimals <= most_decimals
        if fits and _PLAIN.fullmatch(shape.text) and not match["by"] and not self._scale:
            return
        if match["exponent"] and self._is_whole:
            typed.refuse(shape.rows, f"is no {self._type}: with an exponent, its last digits may be lost")
            return
        count = len(shape.rows)
        sign = b"-" * bool(match["open"] or match["trailing"] or match["sign"] in ("-", "−"))
        whole, fraction = shape.digits(match, "whole"), shape.digits(match, "fraction")
        if self._scale:
            zeros = [np.full(count, ZERO, np.uint8)] * (self._scale - len(whole))
            whole, fraction = whole[:wholes], zeros + whole[wholes:]
        if match["exponent"] or (self._type.kind == "double" and not fits):
            exponent = [*f"e{match['exponent_sign'] or ''}0".encode(), *shape.digits(match, "exponent")]
            texts = assemble([*sign, ZERO, *whole, ord("."), *fraction, ZERO, *exponent], count)
            if self._type.kind == "double":
                self._convert_doubles(shape.rows, texts, all_zero(whole + fraction, count), typed)
            else:
                self._convert_scientific(shape.rows, texts, typed)
            return
        cut = max(0, wholes - most_wholes)
        small = all_zero(whole[:cut], count)
        whole = whole[cut:]
        if self._is_whole and len(whole) == most_wholes:
            bound = str(2 ** (INTEGER_BITS[self._type.kind] - 1) - (not sign))
            small &= arrays.to_mask(pc.less_equal(assemble(whole, count), arrays.scalar(bound)))
        exact = all_zero(fraction[most_decimals:], count)
        fraction = fraction[:most_decimals]
        typed.refuse(shape.rows[~small], self._too_large)
        typed.refuse(shape.rows[small & ~exact], self._too_exact)
        literal: list[Numbers | int] = [*sign, *b"0" * (not whole), *whole, *b"." * bool(fraction), *fraction]
        typed.rewritten.append((shape.rows, assemble(literal, count)))

    def _convert_doubles(self, rows: Numbers, texts: pa.Array, zero: Mask, typed: Typed) -> None:
        values = arrays.to_numbers(pc.cast(texts, pa.float64()), np.float64)
        typed.refuse(rows[~np.isfinite(values) | ((values == 0) & ~zero)], "is out of range for double")
        typed.rewritten.append((rows, texts))

    def _convert_scientific(self, rows: Numbers, texts: pa.Array, typed: Typed) -> None:
        spellings, codes = arrays.distinct(texts)
        plain = [_written_out(Decimal(spelling)) for spelling in spellings]
        plain = [text.rstrip("0").rstrip(".") if "." in text else text for text in plain]
        sizes = np.array([[len(side) for side in text.lstrip("-0").partition(".")[::2]] for text in plain])
        large, exact = (sizes > self._room).T
        typed.refuse(rows[large[codes]], self._too_large)
        typed.refuse(rows[(exact & ~large)[codes]], self._too_exact)
        kept = ["" if unfit else text for text, unfit in zip(plain, large | exact, strict=True)]
        typed.rewritten.append((rows, arrays.take(arrays.from_texts(kept), codes)))

    @property
    def _room(self) -> tuple[int, int]:
        """The digits that the type holds before and after the mark."""
        if self._is_whole:
            return len(str(2 ** (INTEGER_BITS[self._type.kind] - 1))), 0
        if self._type.kind == "double":
            return 300, 300
        if self._type.size is None:
            return MAX_DIGITS, MAX_DIGITS
        return self._type.size - self._type.scale, self._type.scale

    @property
    def _too_large(self) -> str:
        return f"is too large for {self._type}"

    @property
    def _too_exact(self) -> str:
        if self._is_whole:
            return f"is no {self._type}: it is not a whole number"
        return f"has more decimals than {self._type} holds"


def _written_out(number: Decimal) -> str:
    """An exponent that no type can hold is made smaller first, so that a few bytes do not become thousands."""
    if abs(number.adjusted()) > MAX_DIGITS + 1:
        number = Decimal(f"{int(bool(number))}e{'-' * (number.adjusted() < 0)}{MAX_DIGITS + 1}")
    return format(number, "f")


def without_overpunch(texts: pa.Array) -> pa.Array:
    """COBOL puts the sign into the last digit: `{` and A to I are +0 to +9, `}` and J to R -0 to -9."""
    rows = np.flatnonzero(arrays.matching(texts, "^[0-9]*[{}A-R]$"))
    if not len(rows):
        return texts
    signed = arrays.take(texts, rows)
    data, offsets = arrays.bytes_of(signed).copy(), arrays.offsets_of(signed)
    last = data[offsets[1:] - 1].tobytes()
    data[offsets[1:] - 1] = np.frombuffer(last.translate(_LAST_DIGITS), np.uint8)
    signs = arrays.from_matrix(np.frombuffer(last.translate(_SIGNS), np.uint8).reshape(-1, 1))
    return arrays.overwrite(texts, [(rows, arrays.joined(signs, arrays.from_offsets(offsets, data)))])


def _hint(shape: str) -> str:
    """Names the option for a currency sign or a unit, but never for what may be a sign or a comparison."""
    around = re.fullmatch(r"([^\w.,]{0,3}?|[A-Z]{3} )[-+]?9[9.,]*([^\w.,]{0,3}|\s\w{1,3})", shape)
    extra = "".join(around.groups()).strip() if around else ""
    if extra and extra.isprintable() and not set(extra) & set("-−–—+()<>≤≥.,\"'\\"):
        return f'. If it may be dropped, give the column strip: "{extra}"'
    return ""
