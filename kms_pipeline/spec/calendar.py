"""A topic's periods, and all arithmetic on them.

A period is named by its first day, so it is a `date`. An hour is an `Hour`, which is a date that also knows
its place in the day.
"""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import Any, Literal, NoReturn, Self, get_args
from zoneinfo import ZoneInfo

Every = Literal["hour", "day", "week", "month", "quarter", "year"]

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)

_ONE_HOUR = timedelta(hours=1)
_ONE_DAY = timedelta(days=1)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LEAST_UNDONE = 12


class Hour(date):
    """One hour of a local day. In comparisons, a plain date stands for its first hour."""

    number: int
    """The hours since the day began: 0 to 23, or to 22 or 24 on a day when clocks change."""
    zone: ZoneInfo

    def __new__(cls, day: date, number: int, zone: ZoneInfo) -> Self:
        hour = super().__new__(cls, day.year, day.month, day.day)
        hour.number, hour.zone = number, zone
        return hour

    def __reduce__(self) -> tuple[Any, ...]:
        return Hour, (first_day(self), self.number, self.zone)

    @cached_property
    def start(self) -> datetime:
        return (_midnight(self, self.zone) + self.number * _ONE_HOUR).astimezone(self.zone)

    def __str__(self) -> str:
        """An hour that the clock shows twice also gets its offset from UTC."""
        is_ambiguous = self.start.replace(fold=0).utcoffset() != self.start.replace(fold=1).utcoffset()
        return self.start.isoformat(timespec="hours") if is_ambiguous else f"{self.start:%Y-%m-%dT%H}"

    def __repr__(self) -> str:
        return f"Hour({self})"

    def strftime(self, format: str) -> str:
        return self.start.strftime(format)

    def __hash__(self) -> int:
        return hash(_position(self) if self.number else first_day(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, date) and _position(self) == _position(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: date) -> bool:
        return _position(self) < _position(other)

    def __le__(self, other: date) -> bool:
        return _position(self) <= _position(other)

    def __gt__(self, other: date) -> bool:
        return _position(self) > _position(other)

    def __ge__(self, other: date) -> bool:
        return _position(self) >= _position(other)

    def __add__(self, other: object) -> NoReturn:
        raise TypeError("arithmetic on periods goes through the topic's Calendar")

    __radd__ = __sub__ = __rsub__ = __add__


def first_day(period: date) -> date:
    """The period's `data_date`, as a plain date."""
    return date(period.year, period.month, period.day)


def hour_of(period: date) -> int:
    """The period's `hour` in the logs, which is 0 unless it is an hour."""
    return period.number if isinstance(period, Hour) else 0


def spell(period: date, layout: str) -> str:
    """The period's start in a `strftime` layout, in which `%q` is the quarter."""
    if "%q" in layout:
        layout = re.sub(
            "%.", lambda code: str((period.month + 2) // 3) if code[0] == "%q" else code[0], layout
        )
    return period.strftime(layout)


def default_layout(period: date) -> str:
    """What a plain `{date}` stands for."""
    return "%Y-%m-%dT%H" if isinstance(period, Hour) else "%Y-%m-%d"


def parse_span(text: str) -> tuple[date, date]:
    """The first and the last day of a date, month, quarter or year. For an hour, both are its `datetime`."""
    try:
        if match := re.fullmatch(r"(\d{4})(?:-(\d\d)|-?[qQ]([1-4]))?", text):
            every: Every = "month" if match[2] else "quarter" if match[3] else "year"
            first = date(int(match[1]), int(match[2] or int(match[3] or 1) * 3 - 2), 1)
            return first, Calendar(every, ZoneInfo("UTC")).last_day(first)
        is_hour = re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d(:00){0,2}(Z|[-+]\d\d(:?\d\d)?)?", text)
        first = datetime.fromisoformat(text) if is_hour else date.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"'{text}' is no day. Write it as 2022-12-31, or name a period: 2022-12, 2022-Q4, 2022, 2022-12-31T14."
        ) from None
    return first, first


def _position(period: date) -> tuple[int, int]:
    return period.toordinal(), hour_of(period)


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(first_day(day), time(), zone).astimezone(UTC)


@dataclass(frozen=True)
class Calendar:
    every: Every
    zone: ZoneInfo
    weekday: int = 0
    """On which a week starts. Monday is 0."""

    def period(self, day: date, hour: int = 0) -> date:
        """The period that holds this day. It also turns a log's `data_date` and `hour` back into a period."""
        if isinstance(day, datetime):
            return self.at(day if day.tzinfo else day.replace(tzinfo=self.zone))
        if self.every == "hour":
            return day if isinstance(day, Hour) and not hour else Hour(day, hour, self.zone)
        day = first_day(day)
        if self.every in _MONTHS:
            return date(day.year, day.month - (day.month - 1) % _MONTHS[self.every], 1)
        return day - (day.weekday() - self.weekday) % 7 * _ONE_DAY if self.every == "week" else day

    def at(self, moment: datetime) -> date:
        """The period that holds this moment."""
        day = moment.astimezone(self.zone).date()
        return self.period(day, (moment.astimezone(UTC) - _midnight(day, self.zone)) // _ONE_HOUR)

    def last_on(self, day: date) -> date:
        """The last period that starts on this day or before it. A moment means the period that holds it."""
        if self.every == "hour" and not isinstance(day, datetime | Hour):
            return self.previous(self.period(day + _ONE_DAY))
        return self.period(day)

    def read(self, text: str) -> tuple[date, date]:
        """The first and the last period that a user's text names. Raises ValueError."""
        first, last = parse_span(text)
        if isinstance(first, datetime) and not first.tzinfo:
            moment = first.replace(tzinfo=self.zone)
            if moment.astimezone(UTC).astimezone(self.zone).hour != first.hour:
                raise ValueError(f"there is no hour {text} in {self.zone}, as clocks go forward then.")
            last = first.replace(fold=1)  # Without an offset it means both, if the clock shows it twice.
        return self.period(first), self.last_on(last)

    def ended_by(self, other: "Calendar", period: date) -> date:
        """The last of these periods that has ended when a period of another calendar ends.

        Whole days are compared by date, so that two daily topics share their days in any time zones.
        """
        if "hour" in (self.every, other.every):
            return self.previous(self.at(other.window(period)[1]))
        return self.previous(self.period(other.next(period)))

    def first_after(self, other: "Calendar", period: date) -> date:
        """The first of these periods by whose end a period of another calendar has ended."""
        if "hour" in (self.every, other.every):
            return self.at(other.window(period)[1].astimezone(UTC) - timedelta(seconds=1))
        return self.period(other.last_day(period))

    @property
    def identity(self) -> str:
        """What must stay the same for the logged periods to keep their meaning."""
        detail = {"hour": f" in {self.zone}", "week": f" from {WEEKDAYS[self.weekday]}"}
        return self.every + detail.get(self.every, "")

    def next(self, period: date, count: int = 1) -> date:
        if self.every == "hour":
            return self.at(self.window(period)[0].astimezone(UTC) + count * _ONE_HOUR)
        if self.every in _MONTHS:
            year, month = divmod(period.year * 12 + period.month - 1 + count * _MONTHS[self.every], 12)
            return date(year, month + 1, 1)
        return period + count * (7 if self.every == "week" else 1) * _ONE_DAY

    def previous(self, period: date, count: int = 1) -> date:
        return self.next(period, -count)

    def distance(self, first: date, last: date) -> int:
        """By how many periods `last` comes after `first`."""
        if self.every == "hour":
            return round((self.window(last)[0].timestamp() - self.window(first)[0].timestamp()) / 3600)
        if self.every in _MONTHS:
            return ((last.year - first.year) * 12 + last.month - first.month) // _MONTHS[self.every]
        return (last - first).days // (7 if self.every == "week" else 1)

    def between(self, first: date, last: date) -> list[date]:
        """The periods from one to another, both inclusive."""
        return [self.next(first, count) for count in range(self.distance(first, last) + 1)]

    def days_before(self, period: date, days: int) -> date:
        """The period that lies so many days before this one."""
        if self.every == "hour":
            return self.previous(period, days * 24)
        return self.period(period - days * _ONE_DAY)

    def undo_limit(self, newest: date, undo_days: int) -> date:
        """The oldest period that `undo_days` reaches. For periods longer than a day it reaches at least 12."""
        limit = self.days_before(newest, undo_days)
        return limit if self.every in ("hour", "day") else min(limit, self.previous(newest, _LEAST_UNDONE))

    def last_day(self, period: date) -> date:
        return first_day(period) if self.every == "hour" else self.next(period) - _ONE_DAY

    def window(self, period: date) -> tuple[datetime, datetime]:
        """The period's first moment (inclusive) and the next one's (exclusive), in the topic's time zone."""
        if self.every == "hour":
            start = _midnight(period, self.zone) + hour_of(period) * _ONE_HOUR
            return start.astimezone(self.zone), (start + _ONE_HOUR).astimezone(self.zone)
        return datetime.combine(period, time(), self.zone), datetime.combine(
            self.next(period), time(), self.zone
        )

    def parameters(self, period: date) -> dict[str, date]:
        """The values of `:day`, `:start` and `:end` in users' SQL, and of `:period` in the loading statements.

        `:period` is what stamps a row: the first day or, for an hour, the first moment.
        """
        start, end = self.window(period)
        day = first_day(period)
        return {"day": day, "start": start, "end": end, "period": start if self.every == "hour" else day}

    def label(self, period: date) -> str:
        """The period's short name, as `--day` takes it."""
        quarter = f"{period.year}-Q{(period.month + 2) // 3}"
        return {"month": f"{period:%Y-%m}", "quarter": quarter, "year": str(period.year)}.get(
            self.every, str(period)
        )
