"""Clears one archived file of erased keys, and the files that are archived after an erasure."""

import io
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Literal

from kms_pipeline.erasure import texts
from kms_pipeline.erasure.along import passes_on, record_dropped
from kms_pipeline.erasure.cutting import content_of
from kms_pipeline.erasure.cutting_text import codec_of
from kms_pipeline.erasure.rewriting import CannotRewrite, rewrite
from kms_pipeline.erasure.values import Values, quotations
from kms_pipeline.parse.formats.choice import refusing_damage
from kms_pipeline.parse.keys import KeyFilter
from kms_pipeline.sources.archived import ArchivedFile, archived_files
from kms_pipeline.spec.errors import DeliveryError, KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.erasures import checked_files, mark_checked, name_of
from kms_pipeline.state.log import newest_loaded, read_log
from kms_pipeline.state.quotations import delete_failed_rejects, errors_of
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.erased import erased_rows
from kms_pipeline.tables.stage import lock_stage

Filters = Mapping[Workflow, KeyFilter]
"""By the stage workflows of the tables in which rows are sought."""


@dataclass(frozen=True)
class Cleared:
    result: Literal["clean", "rewritten", "removed", "left"]
    reason: str = ""
    """Why it is left as it was."""


def sharing_files(project: Project, stage: Workflow) -> list[Workflow]:
    """The other tables that read the same files. Each has a copy of its own in the archive."""
    stages = (w for graph in project.graphs.values() for w in graph.values() if w.traits.reads_source)
    return [other for other in stages if other is not stage and other.table.file == (stage.table.file or "")]


def _as_read_by(stage: Workflow, file: ArchivedFile) -> ArchivedFile:
    return file if stage is file.stage else replace(file, stage=stage, optional=frozenset())


def _filters(session: Session, stages: list[Workflow]) -> Filters:
    return {stage: found for stage in stages if (found := erased_rows(session, stage))}


def _is_sought(filters: Filters, line: str) -> bool:
    return any(one.is_in(line) for one in filters.values())


def clear(session: Session, project: Project, file: ArchivedFile, filters: Filters) -> Cleared:
    """Raises DeliveryError if the file cannot be read as its own table's."""
    archive, size, reasons = Archive(project), None, []
    with session.transaction():
        lock_stage(session, file.stage)  # No load reads the file meanwhile.
        for stage in (one for one in (file.stage, *sharing_files(project, file.stage)) if one in filters):
            read_as = _as_read_by(stage, file)
            try:
                size = rewrite(archive, file, filters[stage], read_as) or size
            except CannotRewrite as error:
                reasons.append(str(error))
            except DeliveryError:
                if read_as is file:
                    raise
        if reasons and not file.used_by:
            archive.remove(file.part)
            return Cleared("removed")
        mark_checked(session, name_of(file.stage), replace(file.part, size=size or file.part.size))
    return Cleared("left", reasons[0]) if reasons else Cleared("clean" if size is None else "rewritten")


def may_name(archive: Archive, file: ArchivedFile, is_sought: Callable[[str], bool]) -> bool | None:
    """For a file that cannot be parsed: whether one of its lines is sought. None if it is no text."""
    try:
        with (
            archive.open(file.part) as path,
            refusing_damage(file.part.name),
            closing(content_of(file, path)) as content,
            content.open() as stream,
        ):
            codec = codec_of(content.start, file.stage.table.format.encoding)
            codec = "utf-8" if codec == "latin-1" else codec
            for line in io.TextIOWrapper(stream, codec, errors="replace"):
                if "\0" in line:
                    return None
                if is_sought(line.rstrip("\n")):
                    return True
    except DeliveryError:
        return None
    return False


def unchecked_periods(session: Session, project: Project, stage: Workflow) -> list[date]:
    """Those within `undo_days` that have loaded a file which may still hold an erased key."""
    newest = newest_loaded(session, [stage]).get(stage)
    if not newest or not _filters(session, [stage, *sharing_files(project, stage)]):
        return []
    log = read_log(session, [stage], stage.topic.calendar.undo_limit(newest, project.settings.undo_days))
    periods = {
        part.path: day
        for (_, day), entry in log.entries.items()
        if entry.version
        for part in entry.version.parts
    }
    checked = {path for path, _ in checked_files(session, name_of(stage), periods)}
    return sorted({day for path, day in periods.items() if path not in checked})


def clear_arrivals(
    session: Session,
    project: Project,
    stage: Workflow,
    days: Collection[date] | None,
    clean: Collection[date] = (),
) -> Iterator[str | Values]:
    """Clears the new files of these periods, or of all. In the `clean` ones, stage has just met no erased key.

    Yields warnings, and the quotations that it has taken out of error texts.
    """
    readers = [stage, *sharing_files(project, stage)]
    if not (filters := _filters(session, readers)):
        return
    archive, name = Archive(project), name_of(stage)
    files = [
        file
        for file in archived_files(session, project, stage, None if days is None else sorted(days))
        if not file.is_sidecar
    ]
    checked = checked_files(session, name, (file.part.path for file in files))
    for file in (file for file in files if (file.part.path, file.part.size) not in checked):
        if file.day in clean and (stage, file.day) in file.used_by and filters.keys() == {stage}:
            mark_checked(session, name, file.part)
            continue
        place = archive.locate(file.part)
        try:
            for one in [one for one in filters if passes_on(project, one)]:
                with suppress(
                    DeliveryError
                ):  # If it is the table's own reading, `clear` meets the same error.
                    record_dropped(session, project, one, [_as_read_by(one, file)])
                filters = _filters(session, readers)
            if (cleared := clear(session, project, file, filters)).result == "left":
                yield f"{place} holds rows of an erased key, because {cleared.reason}. They are not loaded."
        except DeliveryError:
            named = may_name(archive, file, partial(_is_sought, filters))
            if named and not file.used_by:
                yield _forget_errors(session, project, file)
                archive.remove(file.part)
                yield f"{place} cannot be read and names an erased key, so it was removed from the archive."
                continue
            mark_checked(session, name, file.part)
            if named is not False:
                yield f"{place} cannot be read, and may hold an erased key. 'kms erase' removes it, if it never loaded."
        except KmsError as error:
            yield f"{place} could not be checked for erased keys: {error}"


def quoted_in_errors(session: Session, file: ArchivedFile) -> set[str]:
    """What the errors of the file's period quote. It may be part of any row."""
    return {
        text
        for error in errors_of(session, file.stage, file.day)
        for text in quotations(file.stage.table, error)
    }


def _forget_errors(session: Session, project: Project, file: ArchivedFile) -> Values:
    values = Values(quoted_in_errors(session, file))
    with session.transaction():
        delete_failed_rejects(session, file.stage, file.day)
        texts.clear_logs(session, values, Values(()))
        texts.clear_dagster(session, project, values)
    return values
