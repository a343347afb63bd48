"""Drafts where a table's files lie and what they are called, from one of them and its neighbours."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from kms_pipeline.spec.calendar import WEEKDAYS
from kms_pipeline.spec.delivery import DATE_FIELD
from kms_pipeline.spec.topic import days_between
from kms_pipeline.storage.patterns import globs_of, matches

_DATE_FORMATS = (
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "", "_", ".", "/")),
    *(f"%d{mark}%m{mark}%Y" for mark in (".", "-", "_", "")),
    *(f"%m{mark}%d{mark}%Y" for mark in ("-", "_", "")),
)
# A time of day or a part's number after the date differs from file to file.
_COUNTER = re.compile(r"^(?:[-_. T]?(?:part|teil)?[-_]?\d+)+Z?(?=\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Feed:
    folder: Path
    pattern: str
    days: tuple[date, ...] = ()
    """Those that have a file, in order. None: the name holds no date."""

    def weekdays(self, last_due: date) -> list[str] | None:
        """The table's `days`, where some due day has no file. After a regular series, the newest may just be late."""
        is_regular = len(self.days) > 5
        lacking = set(days_between(self.days[0], self.days[-1] if is_regular else last_due)) - set(self.days)
        if not lacking:
            return None
        workdays = all(day.weekday() > 4 for day in lacking) and all(d.weekday() < 5 for d in self.days)
        return list(WEEKDAYS[:5]) if workdays and is_regular else ["any"]


def feed_of(path: Path) -> Feed:
    """Of the ways to read a date in the path, the one that fits most neighbours and puts them closest."""
    feeds = [feed for date_format in _DATE_FORMATS for feed in _feeds(path, date_format)]
    return max(
        feeds,
        key=lambda feed: (-feed.pattern.count("/"), len(feed.days), feed.days[0] - feed.days[-1]),
        default=Feed(path.parent, _literal(path.name)),
    )


def _feeds(path: Path, date_format: str) -> Iterator[Feed]:
    digits = re.sub("%[md]", r"\\d\\d", re.escape(date_format)).replace("%Y", r"(?:19|20)\d\d")
    depth = date_format.count("/")
    # The date is in the file's name, or else in that of the folder which holds it.
    for folder in path.parents[depth : depth + 2]:
        name = path.relative_to(folder).as_posix()
        match = re.search(rf"(?<!\d){digits}(?=\d{{4}}(?:\d\d)?(?!\d)|(?!\d))", name)
        if not match or "/" in name[: match.start()] or not _day(match[0], date_format):
            continue
        before, after = _literal(name[: match.start()]), _COUNTER.sub("*", _literal(name[match.end() :]))
        head, tail = ("*".join(map(glob.escape, text.split("*"))) for text in (before, after))
        others = folder.glob(re.sub(r"\*+", "*", head + re.sub(r"\d", "[0-9]", match[0]) + tail))
        texts = (other.relative_to(folder).as_posix()[match.start() : match.end()] for other in others)
        if days := sorted({day for text in texts if (day := _day(text, date_format))}):
            yield Feed(folder, f"{before}{{date:{date_format}}}{after}", tuple(days))


def _day(text: str, date_format: str) -> date | None:
    with suppress(ValueError):
        return datetime.strptime(text, date_format).date()
    return None


def _literal(name: str) -> str:
    """A pattern has no way to spell a brace."""
    return re.sub("[{}]+", "*", name)


def day_in(path: Path, pattern: str) -> date | None:
    """The day for which a table's pattern finds this file."""
    name = "/".join(path.parts[-1 - pattern.count("/") :])
    days = {
        day for date_format in DATE_FIELD.findall(pattern) for day in _days(name, date_format or "%Y-%m-%d")
    }
    return next((day for day in sorted(days) if matches(globs_of(pattern, [day])[0], name)), None)


def _days(name: str, date_format: str) -> Iterator[date]:
    size = len(date(2022, 12, 31).strftime(date_format))
    return filter(None, (_day(name[start : start + size], date_format) for start in range(len(name))))
