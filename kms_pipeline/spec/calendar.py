"""A topic's periods, and all arithmetic on them.

A period is named by its first day, so it is a `date`. An hour is an `Hour`, which is a date that also knows
its place in the day.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Literal, NoReturn, Self
from zoneinfo import ZoneInfo

Every = Literal["hour", "day", "week", "month", "quarter", "year"]

_ONE_HOUR = timedelta(hours=1)
_ONE_DAY = timedelta(days=1)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LEAST_UNDONE = 12


class Hour(date):
    """One hour of a local day. In comparisons, a plain date stands for its first hour."""

    number: int
    """The hours since the day began: 0 to 23, or to 22 or 24 on a day when clocks change."""
    start: datetime
    """In the topic's time zone."""

    def __new__(cls, day: date, number: int, zone: ZoneInfo) -> Self:
        hour = super().__new__(cls, day.year, day.month, day.day)
        hour.number, hour.start = number, (_midnight(day, zone) + number * _ONE_HOUR).astimezone(zone)
        return hour

    def __reduce__(self) -> tuple[Any, ...]:
        return Hour, (first_day(self), self.number, self.start.tzinfo)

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
        """The last period that starts on this day or before it."""
        return (
            self.previous(self.period(first_day(day) + _ONE_DAY))
            if self.every == "hour"
            else self.period(day)
        )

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
