"""Dates, times and timestamps."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Mask, Numbers
from kms_pipeline.parse.values import spellings, zones
from kms_pipeline.parse.values.convention import ANY, DATE_ORDER, Group, against
from kms_pipeline.parse.values.shapes import (
    ZERO,
    Shape,
    Typed,
    all_zero,
    assemble,
    number,
    shapes_of,
)

_LONGEST = 100
# Days from 1970 to the start of each month, from January of the year 0 on.
_MONTH_STARTS = np.arange(-1970 * 12, 8031 * 12).astype("M8[M]").astype("M8[D]").astype(np.int32)


class _Fields:
    """The fields of values that share a shape, each as its digits."""

    def __init__(self, shape: Shape, match: re.Match[str], order: str) -> None:
        self._shape, self._match = shape, match
        self.count = len(shape.rows)
        self.is_iso_day = shape.text == "9999-99-99" and match.groupdict().get("by") == "-"
        self.has = {name: text for name, text in match.groupdict().items() if text}
        day, month = ("second", "first") if order == "mdy" else ("first", "second")
        self.year = self.digits("Y", 4)
        self.month = self.digits(month if month in self.has else "m", 2, 1)
        self.day = self.digits(day if day in self.has else "d", 2, 1)
        self.hour, self.minute, self.second = (self.digits(name, 2) for name in "HMS")
        self.fraction = shape.digits(match, "f") if "f" in self.has else []
        if "y" in self.has:
            short = number(self.digits("y", 2))
            self.year = _digits_of(short + np.where(short < 69, 2000, 1900), 4)
        if "b" in self.has:
            self.month = self._constant(spellings.MONTHS.get(self.has["b"].lower(), 0), 2)
        if "p" in self.has:
            hour, afternoon = number(self.hour), self.has["p"].lower() == "p"
            self.hour = _digits_of(np.where((hour < 1) | (hour > 12), 99, hour % 12 + 12 * afternoon), 2)

    def digits(self, name: str, width: int, absent: int = 0) -> list[Numbers]:
        if name not in self.has:
            return self._constant(absent, width)
        given = self._shape.digits(self._match, name)
        return self._constant(0, 1) * (width - len(given)) + given

    def _constant(self, value: int, width: int) -> list[Numbers]:
        return [np.full(self.count, digit, np.uint8) for digit in f"{value:0{width}}".encode()]

    def seconds(self, needs_day: bool) -> tuple[Numbers, Mask]:
        """The local seconds since 1970, and which values name a moment that exists."""
        seconds, valid = np.zeros(self.count, np.int32), np.ones(self.count, np.bool_)
        if self.has.keys() & {"H", "M", "S", "p"}:
            hour, minute, second = number(self.hour), number(self.minute), number(self.second)
            seconds = hour * 3600 + minute * 60 + second
            valid = (hour < 24) & (minute < 60) & (second < 60)
        if "zs" in self.has:
            valid &= (number(self.digits("zH", 2)) < 16) & (number(self.digits("zM", 2)) < 60)
        if not needs_day:
            return seconds, valid
        year, month, day = number(self.year), number(self.month), number(self.day)
        valid &= (year > 0) & (month > 0) & (month < 13) & (day > 0)
        months = (year * 12 + month - 1) * valid
        days = _MONTH_STARTS.take(months) + day - 1
        valid &= days < _MONTH_STARTS.take(months + 1)
        return (days * valid).astype(np.int64) * 86_400 + seconds * valid, valid


def _digits_of(values: Numbers, width: int) -> list[Numbers]:
    return [(values // 10**power % 10 + ZERO).astype(np.uint8) for power in reversed(range(width))]


class MomentType:
    question = DATE_ORDER

    def __init__(self, kind: str, formats: Sequence[str], zone: ZoneInfo, given_order: str | None) -> None:
        self._kind = kind
        self._zone = zone
        self._dotted_order = given_order or "dmy"
        if kind == "timestamptz":
            # To strptime these are mere letters, and the time would pass for a local one.
            formats = [one if "%z" in one else re.sub("(Z|UTC|GMT)$", "%z", one) for one in formats]
        self._patterns = [pattern for one in formats if (pattern := spellings.pattern_of(one))]
        self._slow_formats = formats if len(self._patterns) < len(formats) else ()

    def groups(self, column: pa.Array, native: Mask) -> Iterator[Group]:
        if self._slow_formats:
            column = self._through_strptime(column, native)
        for shape in shapes_of(column):
            if len(shape.text) > _LONGEST:
                yield Group(shape, {})
                continue
            matches = [match for pattern in self._patterns if (match := pattern.fullmatch(shape.text))]
            for match in () if self._slow_formats else matches:
                fits = _Fields(shape, match, ANY).seconds(self._kind != "time")[1] & ~native[shape.rows]
                if fits.any():
                    yield Group(shape.only(fits), {ANY: match})
                if fits.all():
                    break
                shape = shape.only(~fits)
            else:
                yield from self._usual_groups(shape, has_format=bool(matches))

    def _usual_groups(self, shape: Shape, *, has_format: bool) -> Iterator[Group]:
        match = spellings.usual_match(shape.text, self._kind == "time")
        if has_format and match and "first" in match.re.groupindex:
            # If 01/13/2022 passed under %d/%m/%Y, nothing would show that 01/02/2022 is misread.
            match = None
        if not match or "first" not in match.re.groupindex or "." in match["by"]:
            yield Group(shape, {ANY: match} if match else {})
            return
        first, second = (number(shape.digits(match, name)) for name in ("first", "second"))
        low, high = np.minimum(first, second), np.maximum(first, second)
        telling = (low > 0) & (low < 13) & (high < 32) & (low < high)
        for orders, where in (
            ((ANY,), ~telling),
            (("dmy",), telling & (first > 12)),
            (("mdy",), telling & (second > 12)),
            (("dmy", "mdy"), telling & (high < 13)),
        ):
            if where.any():
                yield Group(shape.only(where), dict.fromkeys(orders, match))

    def _through_strptime(self, column: pa.Array, native: Mask) -> pa.Array:
        """Respells as ISO 8601 what the formats read, for directives such as %j that no shape can follow."""
        rows = np.flatnonzero(~native)
        texts, codes = arrays.distinct(arrays.take(column, rows))
        respelled = arrays.from_texts([self._strptime(text) for text in texts])
        return arrays.overwrite(column, [(rows, arrays.take(respelled, codes))])

    def _strptime(self, text: str) -> str:
        for one in self._slow_formats:
            try:
                moment = datetime.strptime(text, one)
            except (ValueError, re.error):
                continue
            return (moment.timetz() if self._kind == "time" else moment).isoformat()
        return text

    def convert(self, groups: list[Group], answer: str) -> Typed:
        typed = Typed()
        for group in groups:
            if match := group.readings.get(ANY) or group.readings.get(answer):
                order = self._dotted_order if ANY in group.readings else answer
                self._convert(group.shape.rows, _Fields(group.shape, match, order), typed)
            elif group.readings:
                typed.refuse(group.shape.rows, against(DATE_ORDER, group, answer))
            else:
                typed.refuse(group.shape.rows, f"is no {self._kind}{spellings.hint(group.shape.text)}")
        return typed

    def _convert(self, rows: Numbers, fields: _Fields, typed: Typed) -> None:
        kind, count = self._kind, fields.count
        if "z" in fields.has and kind in ("time", "timestamp"):
            typed.refuse(rows, f"has a time zone, which {kind} would drop. Use timestamptz or text")
            return
        seconds, valid = fields.seconds(kind != "time")
        typed.refuse(rows[~valid], f"is no {kind}: there is no such {'day' if kind == 'date' else 'moment'}")
        day = [*fields.year, *b"-", *fields.month, *b"-", *fields.day]
        clock = [*fields.hour, *b":", *fields.minute, *b":", *fields.second]
        if fields.fraction:
            clock += [*b".", *fields.fraction[:6]]
            exact = all_zero(fields.fraction[6:], count)
            typed.refuse(rows[~exact], f"is finer than the microseconds that {kind} holds")
        if kind == "date":
            midnight = all_zero(fields.hour + fields.minute + fields.second + fields.fraction, count)
            typed.refuse(rows[~midnight], "has a time of day, which date would drop. Use timestamp")
        literal = {"date": day, "time": clock}.get(kind) or [*day, *b" ", *clock]
        if kind == "timestamptz" and "zs" in fields.has:
            literal += [*fields.has["zs"].encode(), *fields.digits("zH", 2), *b":", *fields.digits("zM", 2)]
        elif kind == "timestamptz" and ("z" in fields.has or self._zone.key == "UTC"):
            literal += b"+00"
        elif kind == "timestamptz" and (offset := zones.common_offset(seconds, self._zone)):
            literal += offset.encode()
        elif kind == "timestamptz":
            offsets, skipped, repeated = zones.offsets_of(seconds, self._zone)
            remedy = "Ask the sender for an offset, or use timestamp"
            typed.refuse(rows[skipped], f"does not exist in {self._zone}: the clocks skip it. {remedy}")
            typed.refuse(rows[repeated], f"occurs twice in {self._zone}: the clocks go back. {remedy}")
            typed.rewritten.append((rows, arrays.joined(assemble(literal, count), offsets)))
            return
        if fields.is_iso_day and kind == "date":
            return
        typed.rewritten.append((rows, assemble(literal, count)))
