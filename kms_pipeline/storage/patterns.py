"""Name patterns: `{date:...}` is the day, `*` is any text within one name, and all else is literal."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from kms_pipeline.spec.calendar import default_layout, spell
from kms_pipeline.spec.delivery import DATE_FIELD, NUMBER_FIELD

# What transfer programs, browsers and office suites call a file that they are still working on.
_TEMPORARY = re.compile(
    r"(^|/)(\.(?!\.?/)|~\$)|(~|\.(part|partial|filepart|tmp|temp|crdownload|swp|lock|_copying_))$", re.I
)
_FEW = 50
_ENDINGS = (".csv", ".txt", ".tsv", ".xlsx", ".xls", ".parquet", ".jsonl", ".json", ".zip")
_EXTRA_ENDINGS = (".gz", ".zip", ".txt", ".csv", ".part", ".filepart", ".tmp")


def globs_of(pattern: str, days: Sequence[date], number: str = "*") -> list[str]:
    """The pattern with each day filled in. Only `*` is special in a glob."""
    if not days:
        return []
    pieces = DATE_FIELD.split(re.sub(r"(^|(?<=/))\./|(?<=/)/+", "", pattern.replace(NUMBER_FIELD, number)))
    layout = "".join(
        (piece or default_layout(days[0])) if index % 2 else piece.replace("%", "%%")
        for index, piece in enumerate(pieces)
    )
    return [spell(day, layout) for day in days]


def number_in(glob: str, name: str) -> int | None:
    """The digits that stand for the glob's `{number}` in a name, or None if the name does not fit."""
    before, after = (re.escape(part).replace(r"\*", "[^/]*?") for part in glob.split(NUMBER_FIELD))
    match = re.fullmatch(f"{before}([0-9]{{1,30}}){after}", name)
    return int(match[1]) if match else None


def head(glob: str) -> str:
    """What every match starts with."""
    return glob.partition("*")[0]


def matches(glob: str, name: str) -> bool:
    if "*" not in glob:
        return glob == name
    if glob.count("/") != name.count("/"):
        return False
    # With as many slashes on both sides, no star can have taken one.
    first, *middle, last = glob.split("*")
    position, end = len(first), len(name) - len(last)
    if position > end or not name.startswith(first) or not name.endswith(last):
        return False
    for piece in middle:
        position = name.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True


class NameIndex:
    """Names, kept so that a glob for each of a thousand days does not go through all of them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = sorted(names)
        self._text = "\0" + "\0".join(self._names) + "\0"

    def matching(self, glob: str) -> list[str]:
        """In name order."""
        start, *later = glob.split("*")
        first, last = bisect_left(self._names, start), bisect_left(self._names, start + "\U0010ffff")
        clue = max(later, key=len, default="")
        near = self._holding(clue) if clue and last - first > _FEW else self._names[first:last]
        return [name for name in near if matches(glob, name)]

    def _holding(self, clue: str) -> list[str]:
        names, end = [], 0
        while (position := self._text.find(clue, end)) >= 0:
            end = self._text.index("\0", position)
            names.append(self._text[self._text.rindex("\0", 0, position) + 1 : end])
        return names


def is_temporary(name: str, glob: str) -> bool:
    """A pattern that spells such a name out means it."""
    return "*" in glob and bool(_TEMPORARY.search(name)) and not _TEMPORARY.search(glob)


def near_misses(glob: str) -> Iterator[str]:
    """Globs for what a sender may have sent in its place: another letter case, or another ending."""
    folder, slash, name = glob.rpartition("/")
    stem, dot, ending = name.rpartition(".") if "." in name else (name, "", "")
    spellings = [name.lower(), name.upper(), name.capitalize(), stem.upper() + dot + ending]
    spellings += [stem + dot + ending.upper(), stem]
    spellings += [stem + other for other in _ENDINGS] + [name + extra for extra in _EXTRA_ENDINGS]
    return (folder + slash + spelling for spelling in dict.fromkeys(spellings) if spelling != name)


def without_digits(pattern: str) -> str:
    """A pattern may spell out digits that change from file to file, such as a time of day."""
    return re.sub(
        rf"{DATE_FIELD.pattern}|[0-9]+", lambda found: found[0] if found[0][0] == "{" else "*", pattern
    )


def same_but_digits(glob: str, name: str) -> bool:
    return matches(re.sub("[0-9]", "0", glob), re.sub("[0-9]", "0", name))
