"""The options of a table that say how its files become rows, and how they are proved to be whole."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator

from kms_pipeline.spec.column import Column
from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.format import Format
from kms_pipeline.spec.options import ColumnName, Many, OptionError, Options

CHECKSUMS = ("sha256", "md5")
FILE_FIELD = "{file}"
RECORDS_PATH = re.compile(r"(?:[^\\^*+?()|{}\[\]]|\[\])+")


def _regex(value: str) -> str:
    try:
        re.compile(value)
    except (re.error, OverflowError) as error:
        raise ValueError(f"'{value}' is no regular expression: {error}") from None
    return value


def _records(value: str) -> str:
    """Only the file shows whether it is a path or a regular expression."""
    return value if RECORDS_PATH.fullmatch(value) else _regex(value)


def _steps(records: str | None) -> list[str]:
    return re.findall(r"[^./\[\]]+", records or "")


class Control(Options):
    pattern: Annotated[str, AfterValidator(_regex)] | None = None
    file: str | None = None

    @property
    def figures(self) -> list[str]:
        """What is compared: `rows`, a checksum, or the name of a column to sum."""
        if self.pattern:
            return list(re.compile(self.pattern).groupindex)
        return [kind for kind in CHECKSUMS if re.search(rf"\.{kind}(sum)?$", (self.file or "").lower())]

    @property
    def is_per_file(self) -> bool:
        """Otherwise its figures are the totals of all the files of a delivery."""
        return not self.file or FILE_FIELD in self.file + (self.pattern or "") or self.has_checksum

    @property
    def has_checksum(self) -> bool:
        return any(figure in CHECKSUMS for figure in self.figures)

    def sidecar(self, name: str) -> str:
        return (self.file or "").replace(FILE_FIELD, re.sub("[{}]", "*", name))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.figures:
            raise OptionError(
                "give a 'pattern' with a named group, such as 'TRL(?P<rows>\\d+)', "
                "or a 'file' that ends with .sha256 or .md5"
            )
        if self.has_checksum and not self.file:
            raise OptionError(
                "a file cannot hold its own checksum. Name the sidecar under 'file'.", "pattern"
            )
        if self.file and re.search("[{}]", re.sub(r"\{(file|date(:[^{}]+)?)\}", "", self.file)):
            raise OptionError(f"'{self.file}' is no name pattern. It may hold {{file}} and {{date}}.", "file")
        return self


class FileOptions(Options):
    columns: dict[ColumnName, Column] = Field(default_factory=dict)
    format: Format = Field(default_factory=Format)
    records: Annotated[str, Field(min_length=1), AfterValidator(_records)] | None = None
    control: Annotated[
        tuple[Control, ...], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
    ] = ()
    convert: Many[str] = ()
    _root: Path = PrivateAttr(Path())
    _nested: frozenset[str] = PrivateAttr(frozenset())

    @property
    def nested(self) -> frozenset[str]:
        """The members of a row that other tables read their rows from, such as an order's lines."""
        return self._nested

    def share_files_with(self, others: Iterable["FileOptions"]) -> None:
        own = _steps(self.records)
        paths = (_steps(other.records) for other in others if self.records)
        self._nested = frozenset(path[len(own)] for path in paths if path[: len(own)] == own != path)

    @property
    def root(self) -> Path:
        """The project's folder, in which `convert` runs."""
        return self._root

    @property
    def is_fixed_width(self) -> bool:
        return any(column.position and column.position.last for column in self.columns.values())

    def sidecars(self, name: str) -> list[str]:
        """The name patterns of the sidecars that go with one delivered file. They may still hold `{date}`."""
        return list(dict.fromkeys(one.sidecar(name) for one in self.control if one.file))

    @model_validator(mode="after")
    def _check_file_options(self, info: ValidationInfo) -> Self:
        if info.context and self.convert:
            self._root = info.context["root"]
        self._check_positions()
        numbers = [name for name, column in self.columns.items() if column.type.is_number]
        for figure in (figure for one in self.control for figure in one.figures):
            if figure not in (known := ["rows", *CHECKSUMS, *numbers]):
                hint = suggestion(figure, known)
                raise OptionError(f"the group '{figure}' names no column of numbers to sum.{hint}", "control")
        return self

    def _check_positions(self) -> None:
        read = {name: column.position for name, column in self.columns.items() if not column.value}
        if self.is_fixed_width:
            lacking = [name for name, position in read.items() if not (position and position.last)]
            problem = "needs a range such as 'position: 19-78', as the file has fixed width. One character is 19-19."
        elif not self.format.header and any(read.values()):
            lacking = [name for name, position in read.items() if not position]
            problem = "needs a 'position': with 'header: false', all columns have one or none has."
        else:
            return
        for name in lacking:
            raise OptionError(f"the column '{name}' {problem}", "columns", name)
        if (
            self.is_fixed_width
            and self.format.header
            and {"header", "header_rows"} & self.format.model_fields_set
        ):
            raise OptionError(
                "a fixed-width file is read with no header. To pass over one, give 'skip_rows'.", "format"
            )
        if self.is_fixed_width and self.format.delimiter:
            raise OptionError(
                "a fixed-width file has no delimiter. A field's position is one number.", "format"
            )
