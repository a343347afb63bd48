"""Finds a file's header, and pairs its names with the table's columns."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache

from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.limits import check_width
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import DeliveryError


@lru_cache(maxsize=4096)
def loose(name: str) -> str:
    """A name without case, spaces and punctuation."""
    letters = unicodedata.normalize("NFKC", name[:1000]).casefold()
    return "".join(c for c in letters if unicodedata.category(c)[0] in "LNM") or name


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return next((index + 1 for index in reversed(range(len(cells))) if cells[index].strip()), 0)


class Header:
    """Matches one file's names with a table's columns. With no columns, it only collects the names."""

    def __init__(self, file: str, columns: Mapping[str, Column], optional: Collection[str] = ()) -> None:
        self.file = file
        self.columns = columns
        self.optional = optional
        self._spellings = {name: (*column.from_, name) for name, column in columns.items()}
        self._loose = {name: {loose(one) for one in ones} for name, ones in self._spellings.items()}
        self.names: list[str] = []
        """The names as they stand in the file."""
        self.absent: frozenset[str] = frozenset()
        self.notes: list[str] = []

    def note(self, sentence: str) -> None:
        if (note := f"{self.file}: {sentence}") not in self.notes:
            self.notes.append(note)

    def rank(self, cells: Sequence[str]) -> tuple[bool, int]:
        """Whether a row names all the columns that must be there, and how many it names."""
        present = {loose(cell.strip()) for cell in cells}
        found = {name for name, spellings in self._loose.items() if spellings & present}
        return bool(found) and all(n in found or n in self.optional for n in self.columns), len(found)

    def locate(self, rows: Sequence[Sequence[str]]) -> int:
        """Which of a file's first rows is the header. Those above it are titles."""
        best, most = 0, 0
        for index, row in enumerate(rows if self.columns else ()):
            is_whole, found = self.rank(row)
            # A title may happen to be the name of the only column that must be there.
            if is_whole and (found > 1 or filled_width(row) >= usual_width(rows[index:])):
                return index
            if found > most:
                best, most = index, found
        if most:
            return best
        width = usual_width(rows)
        for index, row in enumerate(rows):
            filled = sum(bool(cell.strip()) for cell in row)
            if len(row) >= width - 1 and filled > width / 2:
                return index
        return 0

    def skip_titles(self, titles: Sequence[Sequence[str]], names: Sequence[str], line: int) -> None:
        """Refuses to take rows of data for titles, as where sorting has moved the header down."""
        width = sum(bool(name.strip()) for name in names)
        full = [row for row in titles if sum(bool(cell.strip()) for cell in row) > width * 2 / 3]
        like_rows = sum(any(map(str.isdigit, "".join(row))) for row in full)
        # In a narrow file, a title block of names and values looks much like rows.
        if like_rows > (1 if width > 2 else 10):
            raise DeliveryError(
                f"{self.file}:{line}: the header is here, but the lines above it look like rows. "
                "Ask the sender for a file with the header above all its rows."
            )
        if titles:
            self.note(f"the header is on line {line}, and the lines above it were skipped.")

    def pair(self, names: Sequence[str]) -> dict[str, int]:
        """For each column that the file has, its position. An exact spelling wins over a loose one."""
        check_width(self.file, len(names))
        names = [name.strip() for name in names]
        exact: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            exact.setdefault(name, []).append(position)
        found = {
            column: next(exact[one] for one in spellings if one in exact)
            for column, spellings in self._spellings.items()
            if any(one in exact for one in spellings)
        }
        taken = {position for positions in found.values() for position in positions}
        free = [(i, loose(name)) for i, name in enumerate(names) if name and i not in taken]
        claims: dict[int, str] = {}
        for column in [column for column in self.columns if column not in found]:
            if positions := [position for position, name in free if name in self._loose[column]]:
                found[column] = positions
                rival = claims.setdefault(positions[0], column)
                if rival != column and not (self.columns[rival].from_ or self.columns[column].from_):
                    raise DeliveryError(
                        f"{self.file}: the header {quoted(names[positions[0]])} fits both the columns "
                        f"'{rival}' and '{column}'. Give the right one its exact spelling under 'from'."
                    )
        for column, positions in found.items():
            if len(positions) > 1:
                first, second = (names[position] for position in positions[:2])
                remedy = "Give the exact spelling of the right one under 'from'."
                raise DeliveryError(
                    f"{self.file}: the headers {quoted(first)} and {quoted(second)} both fit the column "
                    f"'{column}'. {'Ask the sender to rename one.' if first == second else remedy}"
                )
        return {column: positions[0] for column, positions in found.items()}

    def match(self, names: Sequence[str], line: int | None = None) -> dict[str, int]:
        """Pairs the names, refuses a file that lacks a column, and notes what is new or absent."""
        positions = self.pair(names)
        self.conclude(names, positions, {names[position] for position in positions.values()}, line)
        return positions

    def conclude(
        self, names: Sequence[str], found: Collection[str], used: Collection[str], line: int | None = None
    ) -> None:
        self.names = [name.strip() for name in names]
        unused = [name.strip() for name in names if name.strip() and name not in used]
        self.absent = frozenset(self.columns.keys() - set(found))
        if missing := [n for n in self.columns if n in self.absent and n not in self.optional]:
            raise self._missing(missing, unused, line)
        if self.columns and not found:
            raise self._missing(list(self.columns), unused, line)
        if unused and self.columns:
            self.note(f"not declared, and so not loaded: {_listed(unused)}.")
        for column in sorted(self.absent):
            self.note(f"the column '{column}' is absent.{self._renamed(column, unused)}")

    def by_position(self, width: int) -> dict[str, int]:
        """For a file with no header: the columns in the order of the spec."""
        check_width(self.file, width)
        columns = list(self.columns)
        if (columns and width > len(columns)) or any(name not in self.optional for name in columns[width:]):
            raise DeliveryError(
                f"{self.file}: its rows have {width} fields, but the table has {len(columns)} columns. "
                "With 'header: false', declare every field, in the file's order."
            )
        self.absent = frozenset(columns[width:])
        return {name: position for position, name in enumerate(columns[:width])}

    def is_repeated(self, cells: Sequence[str], line: int) -> bool:
        """Whether a row is the header again, as where files were joined."""
        names = [name for name in self.names if name]
        found = [name for cell in cells if (name := cell.strip().strip('\ufeff"'))]
        if len(names) < 2 or sorted(found) != sorted(names):
            return False
        if found != names:
            raise DeliveryError(
                f"{self.file}:{line}: a second header, with the columns in another order. "
                "Ask the sender for the two tables as files of their own."
            )
        self.note("the header is repeated among the rows, and was skipped there.")
        return True

    def _missing(self, missing: list[str], unused: list[str], line: int | None) -> DeliveryError:
        place = f"{self.file}:{line}" if line else self.file
        which = f"column {_listed(missing)} is" if len(missing) == 1 else f"columns {_listed(missing)} are"
        remedy = "".join(self._renamed(column, unused, len(missing) == 1) for column in missing[:5])
        if len(missing) == len(self.columns) and not remedy:
            remedy = " If the file has no header, give the table format: {header: false}."
        elif not remedy:
            remedy = " Give another spelling under 'from', or say 'optional: true' if a file may lack it."
        return DeliveryError(f"{place}: the {which} missing. The file has {_listed(self.names)}.{remedy}")

    def _renamed(self, column: str, unused: list[str], only_one: bool = False) -> str:
        by_loose = {loose(name): name for name in unused}
        near = [match for one in sorted(self._loose[column]) for match in get_close_matches(one, by_loose, 1)]
        if not near and not (only_one and len(unused) == 1):
            return ""
        name = by_loose[near[0]] if near else unused[0]
        return f" Did you mean {quoted(name)}? Then give '{column}' the option from: [{quoted(name)}]."


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The most common number of cells, without the columns at the end that are empty throughout."""
    widths = Counter(len(row) for row in rows)
    width = max(widths, key=lambda one: (widths[one], one), default=0)
    return max((filled_width(row) for row in rows if len(row) == width), default=0)


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name) for name in names[:20]) or "no names"
    return f"{shown} and {len(names) - 20} more" if len(names) > 20 else shown
