"""Reads all the files of an archived delivery, and checks them against its sidecars."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path

from kms_pipeline.parse.pulled import PulledReading
from kms_pipeline.parse.rewritten import AnyReading, read_part
from kms_pipeline.parse.sidecars import Sidecars
from kms_pipeline.spec.table import Table
from kms_pipeline.state.rewrites import rewrite_of
from kms_pipeline.state.versions import InputVersion, Part


def read_delivery(
    version: InputVersion,
    open_part: Callable[[Part], AbstractContextManager[Path]],
    table: Table,
    *,
    day: date,
    timezone: str,
    optional: frozenset[str] = frozenset(),
    check: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Part, AnyReading]]:
    """Read each file to its end before taking the next. The delivery may be refused as late as after the last."""
    archived = {part.name: part for part in version.sidecars}
    sidecars = Sidecars(table, day, list(archived), lambda name: open_part(archived[name]))
    for part in version.parts:
        with open_part(part) as path:
            notes = [] if part.is_pulled else sidecars.before(part.name, path)
            reading = read_part(
                path,
                part,
                table,
                rewrite_of(path),
                day=day,
                timezone=timezone,
                optional=optional,
                check=check,
            )
            reading.notes.extend(notes)
            yield part, reading
        if not part.is_pulled and not isinstance(reading, PulledReading):
            sidecars.after(part.name, reading.totals)
    sidecars.finish()
