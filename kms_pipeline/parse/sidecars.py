"""Checks a delivery's files against the sidecars that `control` names."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path, PurePosixPath

from kms_pipeline.parse import limits
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.control import REMEDY, Statement, Totals, regex_of
from kms_pipeline.parse.formats.packing import name_fits
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.file_options import Control, FileOptions
from kms_pipeline.usercode.commands import with_day


class Sidecars:
    """For each file call `before` and `after` it is read, and then once `finish`."""

    def __init__(
        self,
        options: FileOptions,
        day: date,
        names: Sequence[str],
        open_: Callable[[str], AbstractContextManager[Path]],
    ) -> None:
        self._options, self._day, self._names, self._open = options, day, names, open_
        self._controls = [control for control in options.control if control.file]
        self._of_file: list[Statement] = []
        self._of_all: list[Statement] = []
        self._files: list[str] = []
        self._totals = Totals()

    def before(self, name: str, path: Path) -> list[str]:
        """Returns a note for each sidecar that the file lacks."""
        notes: list[str] = []
        self._of_file = self._statements(name, notes, per_file=True)
        if not self._files:
            self._of_all = self._statements(name, notes, per_file=False)
        for statement in self._of_file:
            statement.check_bytes(name, path)
        return notes

    def after(self, name: str, totals: Totals) -> None:
        for statement in self._of_file:
            statement.check_totals(name, totals, self._options)
        self._files.append(name)
        self._totals.add(totals)

    def finish(self) -> None:
        for statement in self._of_all:
            others = f" and {len(self._files) - 1} more" * (len(self._files) > 1)
            statement.check_totals(self._files[0] + others, self._totals, self._options)

    def _statements(self, name: str, notes: list[str], *, per_file: bool) -> list[Statement]:
        statements = []
        for control in (control for control in self._controls if control.is_per_file == per_file):
            [glob] = with_day([control.sidecar(name)], self._day)
            found = [one for one in self._names if name_fits(glob, one)]
            found = found or [one for one in self._names if name_fits(PurePosixPath(glob).name, one)]
            if len(found) > 1:
                raise DeliveryError(
                    f"{name}: the sidecars {found[0]} and {found[1]} both fit '{control.file}'. "
                    "Make 'file' under 'control' fit only one; {file} in it stands for the delivered file's name."
                )
            if (
                not found
            ):  # A load awaits it, so this delivery was given by hand, or is older than the option.
                notes.append(
                    f"{name}: it came without the sidecar {glob}, so that 'control' was not checked."
                )
                continue
            with self._open(found[0]) as path:
                statements.append(_statement(control, found[0], path, name))
        return statements


def _statement(control: Control, sidecar: str, path: Path, name: str) -> Statement:
    """What a sidecar states about the delivered file `name`."""
    if path.stat().st_size > limits.MAX_SIDECAR_BYTES:
        raise DeliveryError(
            f"{sidecar}: it is larger than the limit of {limits.MAX_SIDECAR_BYTES // limits.MB} MB for a sidecar. "
            "Check 'file' under 'control'."
        )
    data = path.read_bytes()
    # Figures are ASCII, so the rest need not be decoded correctly. PowerShell writes UTF-16.
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    text = "\n".join(text.splitlines())
    if control.pattern:
        found = [match.groupdict("") for match in regex_of(control, name).finditer(text)]
    else:
        found = _checksums(control.figures[0], text, PurePosixPath(name).name)
    wanted = f"the pattern of 'control', '{control.pattern}'" if control.pattern else f"a checksum of {name}"
    if not found:
        raise DeliveryError(f"{sidecar}: no line fits {wanted}. It starts with {quoted(text)}. {REMEDY}")
    if any(figures != found[0] for figures in found):
        raise DeliveryError(
            f"{sidecar}: several lines with different figures fit {wanted}. "
            "Give a pattern that fits only one; {file} in it stands for the delivered file's name."
        )
    return Statement(sidecar, found[0])


def _checksums(kind: str, text: str, name: str) -> list[dict[str, str]]:
    """As sha256sum, BSD and certutil write them. Of a list, the lines that name the file count."""
    digits = re.compile(
        rf"(?<![\w.-])[0-9a-fA-F]{{{hashlib.new(kind, usedforsecurity=False).digest_size * 2}}}(?![\w.-])"
    )
    lines = [(match[0].lower(), line) for line in text.splitlines() if (match := digits.search(line))]
    named = [one for one in lines if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", one[1])]
    return [{kind: checksum} for checksum, _ in (named if len(lines) > 1 else lines)]
