"""Proves that a delivery is whole, by comparing the sender's figures with what was read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import MAX_PREC, Context, Decimal
from functools import reduce
from itertools import chain, zip_longest
from pathlib import Path, PurePosixPath
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse import arrays
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.values.column import ColumnReader
from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.file_options import CHECKSUMS, FILE_FIELD, Control, FileOptions
from kms_pipeline.state.rewrites import checksum_of, rewrite_of

Lines = Sequence[tuple[int, str]]

_EXACT = Context(prec=MAX_PREC)
REMEDY = "Ask the sender for a whole delivery, or check 'control'."


@dataclass
class Totals:
    """What has been read. A rejected row counts, and so do those of its values that are valid."""

    rows: int = 0
    rejected: int = 0
    sums: dict[str, Decimal] = field(default_factory=dict)

    def add_values(self, column: str, literals: pa.Array) -> None:
        literals = literals.drop_null()
        if not len(literals):
            return
        if arrays.sizes_of(literals).max() <= 24 and arrays.bytes_of(literals).max() <= ord("9"):
            total = pc.sum(pc.cast(literals, pa.decimal256(60, 24))).as_py()
        else:
            total = reduce(_EXACT.add, map(Decimal, literals.to_pylist()))
        self.sums[column] = _EXACT.add(self.sums.get(column, 0), total)

    def add(self, other: "Totals") -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.sums |= {name: _EXACT.add(self.sums.get(name, 0), total) for name, total in other.sums.items()}


@dataclass(frozen=True)
class Statement:
    """The figures that the sender has stated in one place."""

    place: str
    figures: dict[str, str]

    def check_bytes(self, name: str, path: Path) -> None:
        for kind in (kind for kind in CHECKSUMS if kind in self.figures):
            found = rewrite.original[kind] if (rewrite := rewrite_of(path)) else checksum_of(path, kind)
            if found != (stated := self.figures[kind].strip()).lower():
                shown = stated if re.fullmatch(r"\w{1,64}", stated) else quoted(stated)
                raise DeliveryError(f"{name}: its {kind} is {found}, but {self.place} says {shown}. {REMEDY}")

    def check_totals(self, name: str, totals: Totals, options: FileOptions) -> None:
        for figure, text in self.figures.items():
            if figure in CHECKSUMS:
                continue
            readings = _readings(text, options.columns.get(figure) if figure != "rows" else None, options)
            if not readings:
                raise DeliveryError(
                    f"{self.place}: the figure for '{figure}' is {quoted(text)}, which is no number. {REMEDY}"
                )
            found = Decimal(totals.rows) if figure == "rows" else totals.sums.get(figure, Decimal(0))
            if found in readings:
                continue
            if figure == "rows":
                stated = max(readings)
                problem = (
                    f"{found} row{' was' if found == 1 else 's were'} read, but {self.place} says {stated}."
                )
            else:
                stated = min(readings, key=lambda one: abs(one - found))
                places = max(
                    -int(one.as_tuple().exponent) for one in (stated, _EXACT.normalize(found), Decimal(0))
                )
                problem = f"the sum of '{figure}' is {found:.{places}f}, but {self.place} says {stated:f}."
                if totals.rejected:
                    problem += (
                        f" The sum lacks what could not be read in the {totals.rejected} rejected row(s)."
                    )
            raise DeliveryError(f"{name}: {problem} {REMEDY}")


def _readings(text: str, column: Column | None, options: FileOptions) -> set[Decimal]:
    """The numbers that a figure can mean. It is spelled like its column, but may spell out an implied decimal mark."""
    spelling = column.model_dump(include={"strip", "scale", "overpunch"}) if column else {}
    if re.search("[.,]", text):
        spelling.pop("scale", None)
    plain = Column.model_validate({"type": "numeric" if column else "bigint", **spelling})
    reader = ColumnReader("", plain, options.format, is_key=False, zone=ZoneInfo("UTC"), delimiter="")
    cleaned = reader.clean(arrays.from_texts([text]), None)
    literals = (reader.finish(cleaned, mark).literals[0].as_py() for mark in options.format.decimal or ".,")
    return {Decimal(literal) for literal in literals if literal}


def regex_of(control: Control, name: str) -> re.Pattern[str]:
    pattern = (control.pattern or "").replace(FILE_FIELD, re.escape(PurePosixPath(name).name))
    return re.compile(pattern, re.MULTILINE)


class OwnControls:
    """The controls whose figures stand in a header or trailer line of the file itself."""

    def __init__(self, name: str, controls: Iterable[Control]) -> None:
        self._name = name
        self._controls = [control for control in controls if not control.file]
        self.statements: list[Statement] = []

    def __bool__(self) -> bool:
        return bool(self._controls)

    def locate(self, head: Lines, tail: Lines) -> set[int]:
        """Finds for each control the matching line that is nearest to an end of the file, and returns their numbers."""
        candidates = list(filter(None, chain.from_iterable(zip_longest(reversed(tail), head))))
        lines = set()
        for control in self._controls:
            regex = regex_of(control, self._name)
            for line, text in candidates:
                if match := regex.search(text):
                    self.statements.append(Statement(f"line {line}", match.groupdict("")))
                    lines.add(line)
                    break
            else:
                last = f"It ends with {quoted(tail[-1][1])}." if tail else "It is empty."
                raise DeliveryError(
                    f"{self._name}: no header or trailer line fits the pattern of 'control', '{control.pattern}'. "
                    f"{last} If it is cut off, ask the sender for it again."
                )
        return lines


def footer_besides(lines: set[int], tail: Lines, skip_footer: int) -> int:
    """How many rows of the footer are left to skip once the control lines are gone."""
    return skip_footer - sum(line in lines for line, _ in tail[max(0, len(tail) - skip_footer) :])
