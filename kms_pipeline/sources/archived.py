"""A table's archived files, and the rows in them that name certain keys. Erasure and tracing both start here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path, PurePosixPath

import pyarrow as pa

from kms_pipeline.parse import Reading, Reject, arrays
from kms_pipeline.parse.formats.packing import name_fits
from kms_pipeline.parse.keys import KeyFilter
from kms_pipeline.parse.rewritten import AnyReading, RewrittenReading, read_part
from kms_pipeline.spec.delivery import DATE_FIELD
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step, read_log
from kms_pipeline.state.rewrites import Rewrite, rewrite_of
from kms_pipeline.state.versions import Part
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.shapes import stored_shape


@dataclass(frozen=True)
class ArchivedFile:
    stage: Workflow
    day: date
    part: Part
    """With the size that the file has now."""
    optional: frozenset[str]
    used_by: tuple[Step, ...]
    """The stage and raw steps that have loaded it, and would load it again in a replay."""
    is_sidecar: bool


@dataclass(frozen=True)
class FoundRow:
    line: int
    literals: dict[str, str | None]
    """None for a value that is empty or cannot be read."""
    reject: Reject | None = None


@dataclass
class Search:
    rows: list[FoundRow] = field(default_factory=list)
    without_key: list[Reject] = field(default_factory=list)
    """The other rejected rows that could not be read far enough to say whose they are."""
    absent: frozenset[str] = frozenset()
    spares_deletes: bool = False
    """Whether a row's key cannot be read, so that a full delivery deletes nothing."""


def archived_files(
    session: Session, project: Project, stage: Workflow, days: Sequence[date] | None = None
) -> list[ArchivedFile]:
    """All versions of these periods or of all, also those that never loaded."""
    raw, shape = project.graph(stage.topic.name).layer("raw", stage), stored_shape(session, stage)
    uses: dict[str, list[Step]] = {}
    names: dict[str, str] = {}
    for step, entry in read_log(session, [stage, raw], min(days or [date.min])).entries.items():
        for part in entry.version.parts if entry.version else ():
            names[part.path] = part.name
            if entry.loaded or entry.status == "rewound":
                uses.setdefault(part.path, []).append(step)
    sidecars = [PurePosixPath(DATE_FIELD.sub("*", name)).name for name in stage.table.sidecars("*")]
    return [
        ArchivedFile(
            stage,
            one.day,
            replace(one.part, name=names.get(one.part.path, one.part.name)),
            shape.optional_on(one.day) if shape else frozenset(),
            tuple(uses.get(one.part.path, ())),
            one.part.path not in names and any(name_fits(glob, one.part.name) for glob in sidecars),
        )
        for one in Archive(project).arrivals(stage.topic.name, stage.subtopic, days)
    ]


def read_file(file: ArchivedFile, path: Path, rewrite: Rewrite | None) -> AnyReading:
    """Its `control` totals are not compared, since a file that fails them holds its rows all the same."""
    table, timezone = file.stage.table, file.stage.topic.timezone
    reading = read_part(
        path, file.part, table, rewrite, day=file.day, timezone=timezone, optional=file.optional
    )
    if plain := plain_reading(reading):
        plain.waive_controls()
    return reading


def plain_reading(reading: AnyReading) -> Reading | None:
    inner = reading.inner if isinstance(reading, RewrittenReading) else reading
    return inner if isinstance(inner, Reading) else None


@contextmanager
def reading_of(archive: Archive, file: ArchivedFile) -> Iterator[AnyReading]:
    with archive.open(file.part) as path:
        yield read_file(file, path, rewrite_of(path))


def search(
    reading: AnyReading, sought: KeyFilter, on_rows: Callable[[pa.Table], None] | None = None
) -> Search:
    found = Search()
    for batch in reading:
        if (mask := sought.rows(batch.rows)).any():
            for row in batch.rows.filter(arrays.from_mask(mask)).to_pylist():
                found.rows.append(FoundRow(row.pop("_line"), row))
        for reject in batch.rejects:
            if sought.names(reject):
                literals = reject.literals() if reject.literals else {}
                literals |= zip(sought.table.key, reject.key or (), strict=False)
                found.rows.append(FoundRow(reject.line, literals, replace(reject, literals=None)))
            elif reject.key is None and (sought.table.key or not reject.literals):
                found.without_key.append(replace(reject, literals=None))
        found.spares_deletes |= bool(batch.erased_without_key) or any(r.key is None for r in batch.rejects)
        if on_rows and batch.rows.num_rows:
            on_rows(batch.rows)
    found.rows.sort(key=lambda row: row.line)
    found.absent = reading.absent
    return found
