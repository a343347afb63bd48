"""Guesses which rows of a delimited file or a sheet are titles, the header and a footer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kms_pipeline.parse.header import filled_width, joined_names
from kms_pipeline.spec.format import Format

Rows = Sequence[tuple[int, list[str]]]

_DATE = re.compile(r"\d{1,4}([-./ ])(\d\d?|[A-Za-z]{3})\1\d{2,4}([ T].*)?|\d\d?:\d\d(:\d\d)?")
_NUMBER = re.compile(r"[-+(]?[€$£]? ?[-+]?\d[\d.,' ]*([eE][-+]?\d+)?[-)%]? ?[€$£]?")
_YEAR = re.compile(r"(19|20)\d\d")
_FOOTER = re.compile(r"(grand |sub)?total\b|summe?\b|gesamt|trailer|trl\b|eof\b|end of\b", re.IGNORECASE)
_LONGEST_PREAMBLE = 40


@dataclass(frozen=True)
class Frame:
    line: int
    """Of the header or, where there is none, of the first row."""
    header_rows: int
    names: list[str]
    """One for each field of a row, and empty for a field that has none."""
    named: int
    """How many fields the header itself has."""
    has_titles: bool


def frame_of(top: Rows, given: Format) -> Frame:
    """What the options say is not guessed."""
    stated = given.model_fields_set
    rows = [cells for _, cells in top]
    index = 0 if "skip_rows" in stated else _first_of_table(top)
    height = given.header_rows if given.header else 0
    if not stated & {"header", "header_rows"} and _is_data(rows[index], rows[index + 1 :]):
        height = 0
    elif height and index and "skip_rows" not in stated and _is_upper_header(top, index - 1):
        index, height = index - 1, max(height, 2)
    elif (
        height and "header_rows" not in stated and (_is_upper_header(top, index) or _has_units(rows[index:]))
    ):
        height = 2
    names = joined_names(rows[index : index + height])
    body = rows[index + height :]
    width = len(names)
    for usual, count in Counter(map(len, body)).most_common(1):
        if not height or (usual >= filled_width(names) and count > len(body) / 2):
            width = usual
    return Frame(top[index][0], height, [*names, *[""] * width][:width], len(names), index > 0)


def _kind(cell: str) -> str:
    cell = cell.strip()
    if _DATE.fullmatch(cell):
        return "date"
    return (
        "year" if _YEAR.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "word" if cell else ""
    )


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_names(row: Sequence[str]) -> bool:
    return all(_kind(cell) in ("word", "year", "") for cell in row)


def _first_of_table(top: Rows) -> int:
    """The first row that fills the table's width, unless a wider row of names follows a block of labels."""
    rows = [cells for _, cells in top]
    counts = Counter(map(len, rows))
    usual = max(counts, key=lambda one: (counts[one] * one, one))
    width = max(filled_width(row) for row in rows if len(row) == usual)
    first = next((at for at, row in enumerate(rows) if len(row) >= width - 1 and _filled(row) > width / 2), 0)
    for at in range(first + 1, min(len(rows) - 1, _LONGEST_PREAMBLE)):
        above = rows[first:at]
        is_wider = filled_width(rows[at]) > max(map(filled_width, above))
        is_apart = top[at][0] > top[at - 1][0] + 1
        has_labels = any(row[0].strip().endswith(":") for row in above)
        is_header = _is_names(rows[at]) and _filled(rows[at]) > width / 2 and not _is_names(rows[at + 1])
        if is_header and ((is_wider and (is_apart or has_labels)) or (is_apart and has_labels)):
            return at
    return first


def _column_kinds(rows: Sequence[Sequence[str]]) -> dict[int, str]:
    """The columns that mostly hold one kind of number or date."""
    kinds = {}
    for at in range(max(map(len, rows), default=0)):
        found = Counter(kind for row in rows if at < len(row) and (kind := _kind(row[at])))
        if found["number"]:
            found["number"] += found.pop("year", 0)
        for kind, count in found.most_common(1):
            if kind != "word" and count > found.total() * 0.7:
                kinds[at] = kind
    return kinds


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds the same kinds of value as those below. Years and dates may name columns of amounts."""
    if not below:
        return not _is_names(row)
    pairs = [
        (_kind(row[at]), kind)
        for at, kind in _column_kinds(below).items()
        if at < len(row) and row[at].strip()
    ]
    same = sum(own == kind for own, kind in pairs)
    return same > 0 and same >= len(pairs) / 2 and not any(own == "word" for own, _ in pairs)


def _is_upper_header(top: Rows, index: int) -> bool:
    """Whether this row and the next are one header, with the gaps that merged cells leave."""
    if index + 2 >= len(top) or top[index + 1][0] != top[index][0] + 1:
        return False
    upper, lower = ([cell.strip() for cell in cells] for _, cells in top[index : index + 2])
    kinds = _column_kinds([cells for _, cells in top[index + 2 :]])
    names_values = any(at < len(lower) and _kind(lower[at]) not in (kind, "") for at, kind in kinds.items())
    if not (_is_names(upper) and _is_names(lower) and names_values) or len(upper) < filled_width(lower) - 1:
        return False
    names = list(filter(None, lower))
    return (
        any(above and not below for above, below in zip(upper, lower, strict=False)) and _filled(upper) > 1
    ) or (filled_width(upper) > 1 and ("" in upper[: filled_width(upper)] or len(set(names)) < len(names)))


def _has_units(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the second row has a word of its own over each column of numbers or dates, as a row of units does."""
    kinds = _column_kinds(rows[2:])
    if len(kinds) < 2 or len(rows[1]) <= max(kinds) or not _is_names(rows[1]):
        return False
    words = {rows[1][at].strip() for at in kinds}
    below = {cell.strip() for row in rows[2:] for cell in row}
    return len(words) > 1 and all(_kind(word) == "word" for word in words) and not words & below


def footer_rows(last: Sequence[Sequence[str]]) -> int:
    """How many of a file's last rows are a footer. A row that could not be split is given as its one text."""
    count = 0
    while count < min(5, len(last) - 1) and _looks_like_footer(last[-count - 1]):
        count += 1
    body = last[: len(last) - count]
    return 0 if any(map(_looks_like_footer, body)) else count


def _looks_like_footer(row: Sequence[str]) -> bool:
    first = row[0].strip()
    is_sentence = _filled(row) == 1 and bool(re.match(r"[^,;|\t]*[^\W\d][^,;|\t]*[ :]", first))
    is_total = _filled(row) < len(row) or len(row) == 1 or all(_kind(cell) != "word" for cell in row[1:])
    return is_sentence or bool(_FOOTER.match(first) and is_total)
