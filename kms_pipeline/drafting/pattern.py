"""Drafts the folder, the name pattern and the period of a table's files, from one and its neighbours."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import Any
from zoneinfo import ZoneInfo

from kms_pipeline.spec.calendar import WEEKDAYS, Calendar, Every, default_layout
from kms_pipeline.spec.delivery import DATE_FIELD
from kms_pipeline.storage.patterns import globs_of, matches

_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "", "_", ".", "/")),
    *(f"%d{mark}%m{mark}%Y" for mark in (".", "-", "_", "")),
    *(f"%m{mark}%d{mark}%Y" for mark in ("-", "_", "")),
)
_MARKS = ("-", "", "_", ".", " ")
# The first group that fits a name wins. From the second on, other numbers may look the same.
_DATE_FORMATS: tuple[Mapping[str, Any], ...] = (
    dict.fromkeys(_DAYS, "day"),
    {f"%G{mark}{word}%V": "week" for mark in _MARKS for word in ("W", "w", "KW", "kw")}
    | {one: "quarter" for mark in _MARKS for q in "Qq" for one in (f"%Y{mark}{q}%q", f"{q}%q{mark}%Y")},
    {one: "month" for mark in (*_MARKS, "/") for one in (f"%Y{mark}%m", f"%m{mark}%Y") if one != "%m/%Y"}
    | {one.replace("%Y", "%y"): "day" for one in _DAYS},
    {"%Y": "year"},
)
_CODES = {"Y": r"(?:19|20)\d\d", "G": r"(?:19|20)\d\d", "q": "[1-4]", "j": r"\d{3}", "u": r"\d"}
_CODES |= dict.fromkeys("ymdHMSV", r"\d\d")
# A time of day or a part's number after the date differs from file to file.
_COUNTER = re.compile(r"^(?:[-_. T]?(?:part|teil)?[-_]?\d+)+Z?(?=\.|$)", re.IGNORECASE)
_TIME = re.compile(r"(?<!\d)(?:[01]\d|2[0-3])([-_.:h]?)[0-5]\d(?:\1|m)[0-5]\d(?!\d)|(?<=T)\d{4}(?!\d)")
_BATCH = re.compile(r"(batch|seq|sequence|lauf)[-_. ]?$", re.IGNORECASE)


@dataclass(frozen=True)
class Feed:
    folder: Path
    pattern: str
    starts: tuple[datetime, ...] = ()
    """The times in the neighbours' names, in order. It is empty if the names hold no date."""
    every: Every = "day"
    notes: tuple[str, ...] = ()

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.every, ZoneInfo("UTC"), self.starts[0].weekday() if self.starts else 0)

    @property
    def is_reference_file(self) -> bool:
        return "{" not in self.pattern

    def days(self, calendar: Calendar, last_due: date) -> list[str] | None:
        """The table's `days`, where some due period has no file. A regular series may just be late."""
        periods = sorted({calendar.period(start) for start in self.starts})
        if not periods:
            return None
        is_regular = len(periods) > (5 if calendar.every == "day" else 2)
        lacking = set(calendar.between(periods[0], periods[-1] if is_regular else last_due)) - set(periods)
        if not lacking:
            return None
        workdays = all(day.weekday() > 4 for day in lacking) and all(day.weekday() < 5 for day in periods)
        return (
            list(WEEKDAYS[:5]) if workdays and is_regular and calendar.every in ("day", "hour") else ["any"]
        )


def feed_of(path: Path) -> Feed:
    """Of the ways to read a date in the path, the one that fits most neighbours and puts them closest."""
    for formats in _DATE_FORMATS:
        feeds = [feed for one, every in formats.items() for feed in _feeds(path, one, every)]
        feeds.sort(key=lambda feed: (feed.pattern.count("/"), -len(feed.starts), _span(feed)))
        if feeds:
            return _with_period(_with_rival(feeds))
    return _numbered(path) or Feed(path.parent, _literal(path.name))


def _span(feed: Feed) -> timedelta:
    return feed.starts[-1] - feed.starts[0]


def _with_rival(feeds: list[Feed]) -> Feed:
    best = feeds[0]
    for other in feeds[1:]:
        is_as_good = (other.folder, len(other.starts), _span(other)) == (
            best.folder,
            len(best.starts),
            _span(best),
        )
        if is_as_good and other.starts != best.starts:
            note = (
                f"The date in the name was read as {best.starts[-1]:%Y-%m-%d}. "
                f"If it means {other.starts[-1]:%Y-%m-%d}, "
                f'write file: "{other.pattern}", and correct the start.'
            )
            return replace(best, notes=(note,))
    return best


def _feeds(path: Path, date_format: str, every: Every) -> Iterator[Feed]:
    is_certain, depth = date_format in _DAYS, date_format.count("/")
    digits = _regex(date_format)
    # After a full date, a time may follow with no separator.
    end = (
        r"(?=(?:\d\d){0,3}(?!\d))" if is_certain else r"(?=(?:\d{6})?(?!\d))" if every == "day" else r"(?!\d)"
    )
    # The date is in the file's name, or else in that of the folder which holds it.
    for folder in path.parents[depth : depth + 2]:
        name = path.relative_to(folder).as_posix()
        match = re.search(rf"(?<!\d){digits}{end}", name)
        if not match or "/" in name[: match.start()] or not _moment(match.groupdict()):
            continue
        before, after = _literal(name[: match.start()]), _literal(name[match.end() :])
        field = f"{{date:{date_format}}}"
        usual = _TIME.sub("*", before), _TIME.sub("*", _COUNTER.sub("*", after))
        # Another number in the name is open only if that finds more days, and no day twice.
        opened = re.sub(r"\d+", "*", usual[0]), re.sub(r"\d+", "*", usual[1])
        patterns = [field.join(usual), field.join(opened)]
        found, wider = (_neighbours(folder, pattern) for pattern in patterns)
        if len(set(wider)) == len(wider) > len(found):
            patterns[0], found = patterns[1], wider
        if is_certain and (hourly := _hourly(folder, usual[0], date_format, after)):
            yield hourly
        elif is_certain or _is_plausible(found, date_format, is_in_name=folder == path.parents[depth]):
            yield Feed(folder, patterns[0], tuple(sorted(set(filter(None, found)))), every)


def _is_plausible(found: Sequence[datetime | None], date_format: str, *, is_in_name: bool) -> bool:
    """Whether all the neighbours' numbers are dates, where a serial number could pass for one."""
    year = datetime.now(UTC).year
    first = year - 20 if "%y" in date_format else 1950
    is_alone = len(set(found)) < 2 and (date_format == "%Y" or not is_in_name)
    return not is_alone and all(one and first <= one.year <= year + 1 for one in found)


def _hourly(folder: Path, before: str, date_format: str, after: str) -> Feed | None:
    if not (hour := re.match(r"([-_. T/]?)([01]\d|2[0-3])((?:[-_.:]?[0-5]\d){0,2})(?!\d)", after)):
        return None
    pattern = f"{before}{{date:{date_format}{hour[1]}%H}}{'*' * bool(hour[3])}{after[hour.end() :]}"
    found = _neighbours(folder, pattern)
    starts = sorted(set(filter(None, found)))
    if (
        None in found
        or len(starts) < 3
        or median_low(b - a for a, b in pairwise(starts)) > timedelta(hours=1)
    ):
        return None
    # Parts that are numbered from 01 look like hours, unless the name marks a time or the day goes on.
    if not (hour[1] == "T" or hour[3] or not hour[1] or any(start.hour > 9 for start in starts)):
        return None
    return Feed(folder, pattern, tuple(starts), "hour")


def _with_period(feed: Feed) -> Feed:
    """A name may hold a whole date although the files come less often."""
    starts = feed.starts
    if len(starts) < 3 or feed.every not in ("day", "month"):
        return feed
    gaps = [(b - a).days for a, b in pairwise(starts)]
    if feed.every == "day" and min(gaps) == 7 and not any(gap % 7 for gap in gaps):
        return replace(feed, every="week")
    if len({(one.year, one.month) for one in starts}) < len(starts) or min(gaps) < 25:
        return feed
    if all(one.day == 1 for one in starts):
        months = {one.month for one in starts}
        every: Every = "year" if months == {1} else "quarter" if months <= {1, 4, 7, 10} else "month"
        return replace(feed, every=every)
    if min(gaps) > 35:
        return feed
    # The day in the name varies, as that of a month's end does.
    pattern = DATE_FIELD.sub(lambda field: "*".join(map(_field, field[1].split("%d"))), feed.pattern)
    return replace(feed, pattern=re.sub(r"\*+", "*", pattern), every="month")


def _field(date_format: str) -> str:
    return re.sub(r"%.*\w", lambda codes: f"{{date:{codes[0]}}}", date_format)


def _numbered(path: Path) -> Feed | None:
    for folder in path.parents[:2]:
        name = _literal(path.relative_to(folder).as_posix())
        for match in reversed(list(re.finditer(r"\d+", name.partition("/")[0]))):
            before, after = name[: match.start()], name[match.end() :]
            regex = re.compile(rf"{re.escape(before)}(\d+){re.escape(after)}")
            others = (one.relative_to(folder).as_posix() for one in folder.glob(_glob(f"{before}*{after}")))
            numbers = {int(found[1]) for one in others if (found := regex.fullmatch(one))}
            is_series = {int(match[0]) - 1, int(match[0]) + 1} & numbers and folder == path.parent
            if is_series or _BATCH.search(before):
                note = (
                    "The files were taken for numbered batches, of which each loads once, in the order of the numbers. "
                    "If this one stands alone, write its name under 'file'."
                )
                return Feed(folder, f"{before}{{number}}{after}", notes=(note,))
    return None


def _neighbours(folder: Path, pattern: str) -> list[datetime | None]:
    """For each file that has the pattern's form, the time in its name, or None if that is no date."""
    wild = DATE_FIELD.sub(lambda field: "/".join("*" * (field[1].count("/") + 1)), pattern)
    regex = re.compile(_pattern_regex(pattern, "[^/]*?"))
    names = (other.relative_to(folder).as_posix() for other in folder.glob(_glob(wild)))
    return [_moment(match.groupdict()) for name in names if (match := regex.fullmatch(name))]


def _glob(pattern: str) -> str:
    return "*".join(map(glob.escape, re.split(r"\*+", pattern)))


def _pattern_regex(pattern: str, star: str, default: str = "") -> str:
    pieces = DATE_FIELD.split(pattern)
    literals = [piece.replace("%", "%%").replace("{number}", "*") for piece in pieces[::2]]
    pieces[::2], pieces[1::2] = literals, [piece or default for piece in pieces[1::2]]
    return _regex("".join(pieces)).replace(r"\*", star)


def _regex(date_format: str) -> str:
    """Each strftime code becomes a group of its name."""
    regex = ""
    for piece in re.findall("%?.", date_format, re.DOTALL):
        code = piece[1:]
        if not code.isalpha():
            regex += re.escape(piece[-1])
        else:
            regex += (
                f"(?P={code})" if f"(?P<{code}>" in regex else f"(?P<{code}>{_CODES.get(code, '[^/]+?')})"
            )
    return regex


def _moment(fields: dict[str, str]) -> datetime | None:
    if "q" in fields:
        fields.setdefault("m", str(int(fields.pop("q")) * 3 - 2))
    if "V" in fields:
        fields.setdefault("u", "1")
    try:
        return datetime.strptime(" ".join(fields.values()), " ".join(f"%{code}" for code in fields))
    except ValueError:
        return None


def _literal(name: str) -> str:
    """A pattern has no way to spell a brace."""
    return re.sub("[{}]+", "*", name)


def period_in(path: Path, pattern: str, calendar: Calendar) -> date | None:
    """The period for which a table's pattern finds this file."""
    name = "/".join(path.parts[-1 - pattern.count("/") :])
    default = default_layout(calendar.at(datetime.now(UTC)))
    for star in ("[^/]*?", "[^/]*") if DATE_FIELD.search(pattern) else ():
        match = re.fullmatch(_pattern_regex(pattern, star, default), name)
        if match and (moment := _moment(match.groupdict())):
            # A week of the topic may start later than the ISO week in the name.
            for period in (calendar.period(moment), calendar.next(calendar.period(moment))):
                if matches(globs_of(pattern, [period])[0], name):
                    return period
    return None
