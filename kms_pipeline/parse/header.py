"""Finds a file's header, and pairs its names with the table's columns."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import compress, zip_longest

from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.limits import check_width
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.format import Format


@lru_cache(maxsize=4096)
def loose(name: str) -> str:
    """A name without case, spaces and punctuation."""
    letters = unicodedata.normalize("NFKC", name[:1000]).casefold()
    return "".join(c for c in letters if unicodedata.category(c)[0] in "LNM") or name


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return next((index + 1 for index in reversed(range(len(cells))) if cells[index].strip()), 0)


class TitlesError(DeliveryError):
    """The lines above the header look like rows."""

    line = 0


class Header:
    """Matches one file's names with a table's columns. With no columns, it only collects the names."""

    def __init__(
        self, file: str, columns: Mapping[str, Column], format_: Format, optional: Collection[str] = ()
    ) -> None:
        self.file = file
        self.columns = columns
        self.optional = optional
        self._format = format_
        self.positions = {
            name: column.position.first - 1 for name, column in columns.items() if column.position
        }
        """The columns that the spec finds by their field's number, here from 0."""
        self._spellings = {name: c.spellings(name) for name, c in columns.items() if not c.position}
        self._loose = {name: {loose(one) for one in ones} for name, ones in self._spellings.items()}
        self.has_names = bool(self._spellings)
        self._rows: list[list[str]] = []
        self.top: list[tuple[int, list[str]]] = []
        """The file's first rows that are not blank, with their lines."""
        self.names: list[str] = []
        """The names as they stand in the file."""
        self.absent: frozenset[str] = frozenset()
        self.nested: Collection[str] = ()
        """Names that other tables load."""
        self.notes: list[str] = []

    def note(self, sentence: str) -> None:
        if (note := f"{self.file}: {sentence}") not in self.notes:
            self.notes.append(note)

    def rank(self, cells: Sequence[str]) -> tuple[bool, int]:
        """Whether a row names all the columns that must be there, and how many it names."""
        present = {loose(cell.strip()) for cell in cells}
        found = {name for name, spellings in self._loose.items() if spellings & present}
        return bool(found) and all(n in found or n in self.optional for n in self._spellings), len(found)

    def candidates(self, rows: Sequence[list[str]]) -> Sequence[list[str]]:
        """For each of a file's first rows, the names if the header started there."""
        height = self._format.header_rows
        return rows if height == 1 else [joined_names(rows[at : at + height]) for at in range(len(rows))]

    def find(self, top: list[tuple[int, list[str]]], is_row: Sequence[bool]) -> tuple[list[str], int, int]:
        """The header among a file's first rows: its names, its line, and the index of the row after it."""
        self.top, rows = top, [cells for _, cells in top]
        candidates = self.candidates(rows)
        index = self.locate(candidates)
        names, line, end = candidates[index], top[index][0], min(len(rows), index + self._format.header_rows)
        self._rows = [[cell.strip() for cell in row if cell.strip()] for row in rows[index:end]]
        if self.columns and (self.rank(names)[0] or not self.has_names):
            self._skip_titles(list(compress(rows[:index], is_row)), names, line)
        return names, line, end

    @property
    def first_cells(self) -> list[str]:
        """The values with which a repeated header may start."""
        return [cell for row in self._rows for cell in row] + [""] * (len(self._rows) > 1)

    def locate(self, rows: Sequence[Sequence[str]]) -> int:
        """Which of a file's first rows is the header. Those above it are titles."""
        best, most = 0, 0
        for index, row in enumerate(rows if self.has_names else ()):
            is_whole, found = self.rank(row)
            # A title may happen to be the name of the only column that must be there.
            if is_whole and (found > 1 or filled_width(row) >= usual_width(rows[index:])):
                return index
            if found > most:
                best, most = index, found
        if most or self._format.skip_rows:
            return best
        width = usual_width(rows)
        for index, row in enumerate(rows):
            filled = sum(bool(cell.strip()) for cell in row)
            if len(row) >= width - 1 and filled > width / 2:
                return index
        return 0

    def _skip_titles(self, titles: Sequence[Sequence[str]], names: Sequence[str], line: int) -> None:
        """Refuses to take rows of data for titles, as where sorting has moved the header down."""
        width = sum(bool(name.strip()) for name in names)
        full = [row for row in titles if sum(bool(cell.strip()) for cell in row) > width * 2 / 3]
        like_rows = sum(any(map(str.isdigit, "".join(row))) for row in full)
        # In a narrow file, a title block of names and values looks much like rows.
        if like_rows > (1 if width > 2 else 10):
            error = TitlesError(
                f"{self.file}:{line}: the header is here, but the lines above it look like rows. "
                "Ask the sender for a file with the header above all its rows. "
                f"If they are titles, give the table format: {{skip_rows: {line - 1}}}."
            )
            error.line = line
            raise error
        if titles:
            self.note(f"the header is on line {line}, and the lines above it were skipped.")

    def pair(
        self, names: Sequence[str], spellings: Mapping[str, Sequence[str]] | None = None
    ) -> dict[str, int]:
        """For each column that the file has, its position. An exact spelling wins over a loose one."""
        check_width(self.file, len(names))
        names = [name.strip() for name in names]
        numbered = {n: at for n, at in self.positions.items() if at < len(names) and spellings is None}
        spellings = self._spellings if spellings is None else spellings
        exact: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            exact.setdefault(name, []).append(position)
        # Of a name that stands twice, a column may take the field that no 'position' has taken.
        exact = {
            name: [at for at in ats if at not in numbered.values()] or ats for name, ats in exact.items()
        }
        found = {
            column: next(exact[one] for one in ones if one in exact)
            for column, ones in spellings.items()
            if any(one in exact for one in ones)
        } | {column: [position] for column, position in numbered.items()}
        taken = {position for positions in found.values() for position in positions}
        free = [(i, loose(name)) for i, name in enumerate(names) if name and i not in taken]
        claims: dict[int, str] = {}
        for column in [column for column in spellings if column not in found]:
            wanted = set(map(loose, spellings[column]))
            if positions := [position for position, name in free if name in wanted]:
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
                if first == second:
                    choices = " or ".join(f"'position: {at + 1}'" for at in positions[:2])
                    remedy = f"Give it {choices}, or ask the sender to rename one."
                raise DeliveryError(
                    f"{self.file}: the headers {quoted(first)} and {quoted(second)} both fit the column "
                    f"'{column}'. {remedy}"
                )
        return {column: positions[0] for column, positions in found.items()}

    def match(self, names: Sequence[str], line: int | None = None) -> dict[str, int]:
        """Pairs the names, refuses a file that lacks a column, and notes what is new or absent."""
        positions = self.pair(names)
        self.conclude(names, positions, {names[position] for position in positions.values()}, line)
        return positions

    def conclude(
        self,
        names: Sequence[str],
        found: Collection[str],
        used: Collection[str],
        line: int | None = None,
        others: Sequence[str] = (),
    ) -> None:
        """`others` are further names that a column could take, though leaving them out is worth no note."""
        self.names = [name.strip() for name in names]
        unused = [name.strip() for name in names if name.strip() and name not in used]
        self.absent = frozenset(self.columns.keys() - set(found))
        if missing := [n for n in self.columns if n in self.absent and n not in self.optional]:
            raise self._missing(missing, [*unused, *others], line)
        if self.columns and not found:
            raise self._missing(list(self.columns), unused, line)
        if self.columns and (left := [name for name in unused if name not in self.nested]):
            self.note(f"not declared, and so not loaded: {_listed(left)}.")
        for column in sorted(self.absent):
            self.note(f"the column '{column}' is absent.{self._renamed(column, unused)}")

    def note_unnamed(
        self, names: Sequence[str], rows: Sequence[Sequence[str]], positions: Mapping[str, int]
    ) -> None:
        for at in (at for at, name in enumerate(names) if not name.strip() and at not in positions.values()):
            if self.columns and any(at < len(row) and row[at].strip() for row in rows):
                self.note(
                    f"a column with no name is not loaded. To load it, declare one with 'position: {at + 1}'."
                )
                return

    def by_position(self, width: int) -> dict[str, int]:
        """For a file with no header: the columns in the order of the spec."""
        check_width(self.file, width)
        columns = list(self.columns)
        if self.positions:
            found = {name: at for name, at in self.positions.items() if at < width}
            self.conclude([], found, ())
            return found
        if (columns and width > len(columns)) or any(name not in self.optional for name in columns[width:]):
            raise DeliveryError(
                f"{self.file}: its rows have {width} fields, but the table has {len(columns)} columns. "
                "With 'header: false', declare every field in the file's order, or give each column its 'position'."
            )
        self.absent = frozenset(columns[width:])
        return {name: position for position, name in enumerate(columns[:width])}

    def is_repeated(self, cells: Sequence[str], line: int) -> bool:
        """Whether a row is the header again, as where files were joined."""
        found = [name for cell in cells if (name := cell.strip().strip('\ufeff"'))]
        if len(found) < 2 or sorted(found) not in map(sorted, self._rows):
            return False
        if found not in self._rows:
            raise DeliveryError(
                f"{self.file}:{line}: a second header, with the columns in another order. "
                "Ask the sender for the two tables as files of their own."
            )
        self.note("the header is repeated among the rows, and was skipped there.")
        return True

    def _missing(self, missing: list[str], unused: list[str], line: int | None) -> DeliveryError:
        place = f"{self.file}:{line}" if line else self.file
        for name in (name for name in missing if name in self.positions):
            return DeliveryError(
                f"{place}: the column '{name}' has 'position: {self.positions[name] + 1}', but the rows have no "
                "such field. Correct it, or say 'optional: true' if a file may lack it."
            )
        which = f"column {_listed(missing)} is" if len(missing) == 1 else f"columns {_listed(missing)} are"
        remedy = "".join(self._renamed(column, unused, len(missing) == 1) for column in missing[:5])
        if len(missing) == len(self.columns) and not remedy:
            remedy = " If the file has no header, give the table format: {header: false}." * bool(line)
        elif not remedy:
            remedy = " Give another spelling under 'from', or say 'optional: true' if a file may lack it."
        return DeliveryError(f"{place}: the {which} missing. The file has {_listed(self.names)}.{remedy}")

    def _renamed(self, column: str, unused: list[str], only_one: bool = False) -> str:
        by_loose = {loose(name): name for name in unused}
        near = [
            match
            for one in sorted(self._loose.get(column, ()))
            for match in get_close_matches(one, by_loose, 1)
        ]
        if not near and not (only_one and len(unused) == 1):
            return ""
        name = by_loose[near[0]] if near else unused[0]
        return f" Did you mean {quoted(name)}? Then give '{column}' the option from: [{quoted(name)}]."


def joined_names(rows: Sequence[Sequence[str]]) -> list[str]:
    """The names of a header of several rows. A merged cell has its text only in its first column."""
    names, above = [], [""] * len(rows)
    for cells in zip_longest(*rows, fillvalue=""):
        parts = [cell.strip() for cell in cells]
        first = next((level for level, part in enumerate(parts) if part), 0)
        above = above[:first] + parts[first:]
        names.append(" ".join(filter(None, above)))
    return names


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The most common number of cells, without the columns at the end that are empty throughout."""
    widths = Counter(len(row) for row in rows)
    width = max(widths, key=lambda one: (widths[one], one), default=0)
    return max((filled_width(row) for row in rows if len(row) == width), default=0)


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name) for name in names[:20]) or "no names"
    return f"{shown} and {len(names) - 20} more" if len(names) > 20 else shown
