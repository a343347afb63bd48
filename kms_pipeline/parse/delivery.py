"""Reads all the files of an archived delivery, and checks them against its sidecars."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path

from kms_pipeline.parse.pulled import PulledReading
from kms_pipeline.parse.reading import Reading, read
from kms_pipeline.parse.sidecars import Sidecars
from kms_pipeline.spec.table import Table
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
) -> Iterator[tuple[Part, Reading | PulledReading]]:
    """Read each file to its end before taking the next. The delivery may be refused as late as after the last."""
    archived = {part.name: part for part in version.sidecars}
    sidecars = Sidecars(table, day, list(archived), lambda name: open_part(archived[name]))
    for part in version.parts:
        with open_part(part) as path:
            if part.is_pulled:
                yield (
                    part,
                    PulledReading(
                        path, part.name, table, day=day, timezone=timezone, optional=optional, check=check
                    ),
                )
                continue
            notes = sidecars.before(part.name, path)
            reading = read(path, part.name, table, day=day, timezone=timezone, optional=optional, check=check)
            reading.notes.extend(notes)
            yield part, reading
        sidecars.after(part.name, reading.totals)
    sidecars.finish()
