"""Pulls a period's rows from a hub: it opens a batch, archives it, and only then acknowledges it."""

import tempfile
from datetime import date
from pathlib import Path

from kms_pipeline.hub.availability import lacks_start
from kms_pipeline.hub.batches import Batches, Opened
from kms_pipeline.hub.connection import batches_of
from kms_pipeline.hub.definition import is_snapshot
from kms_pipeline.hub.membership import claim
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.hub_instance import periods_without_pull
from kms_pipeline.state.versions import PULLED_ENDING, UNCHANGED, InputVersion
from kms_pipeline.storage.archive import Archive


def pull(project: Project, session: Session, stage: Workflow, day: date) -> InputVersion:
    """A pull that was killed starts again or, if it had acknowledged, gets its archived files from the hub."""
    archive = Archive(project)
    with batches_of(project, stage, stage.timeout) as batches:
        claim(session, project, batches, pulls=True)
        if lacks_start(stage, batches.facts):
            raise KmsError(
                f"the hub cleaned up rows of {batches.path} before this instance came, so the table would be "
                f"incomplete. {_seed_advice(batches)}. Or push a file with all rows, which may be none: "
                f"kms hub push {batches.path} FILE --day {day} --only {batches.instance}"
            )
        if (start := batches.facts.start) and day < start:
            return InputVersion(skip="missed", reason=f"the instance starts with the hub's state of {start}")
        earlier = batches.acknowledged(day).get(day)
        if earlier and all(map(archive.has, earlier.version.parts)):
            return earlier.version
        opened = batches.open(day, *periods_without_pull(session, stage, day))
        if not opened:
            raise _gone(batches, day, "was pulled before, is not in this archive, and has been cleaned up")
        version = _without_rows(batches, day, opened) or archive_batch(archive, batches, day, opened)
        if not version or not batches.acknowledge(opened.batch, version):
            raise TransientError("the hub was cleaned up or changed during the pull. Run the day again.")
        return version


def _without_rows(batches: Batches, day: date, opened: Opened) -> InputVersion | None:
    """The input version of a batch that must not load as an empty delivery, which would empty a full table."""
    stage, whole = batches.stage, [push for push in opened.pushes if not push["dropped"]]
    if len(whole) < len(opened.pushes) and not opened.on_demand and day != batches.facts.start:
        raise _gone(batches, day, "was cleaned up before this instance asked for it")
    is_full = is_snapshot(stage.table)
    if (missed := _missed(opened)) and not whole and (is_full or not opened.rows):
        return InputVersion(skip="missed", reason=missed)
    if whole or opened.rows:
        return None
    if stage.table.is_reference_file:
        return UNCHANGED
    is_quiet = "any" in stage.table.days or stage.table.missing == "skip"
    return (
        InputVersion(skip="missed", reason=f"the hub had no delivery for this {stage.topic.every}")
        if is_full and is_quiet
        else None
    )


def _missed(opened: Opened) -> str | None:
    if opened.missed:
        return f"the hub cleaned up {opened.missed:,} rows before this instance pulled them"
    if any(push["dropped"] for push in opened.pushes):
        return "the hub cleaned up a delivery before this instance pulled it"
    return None


def archive_batch(archive: Archive, batches: Batches, day: date, opened: Opened) -> InputVersion | None:
    """Returns None if the hub has withdrawn rows since the batch was opened."""
    with tempfile.TemporaryDirectory(prefix="kms-") as folder:
        files = write_batch(Path(folder), batches, day, opened)
        return None if files is None else archive_files(archive, batches.stage, day, files)


def write_batch(folder: Path, batches: Batches, day: date, opened: Opened) -> list[Path] | None:
    """Writes the open batch as Parquet files. Returns None if it no longer has all its rows."""
    from kms_pipeline.hub.batch_files import split

    copied, missed = folder / "batch.csv", _missed(opened)
    with copied.open("wb") as file:
        columns, rows = batches.copy(file)
    notes = [f"{missed.capitalize()}."] if missed else []
    return split(copied, columns, opened, day, notes) if rows == opened.rows else None


def archive_files(archive: Archive, stage: Workflow, day: date, files: list[Path]) -> InputVersion:
    topic, table = stage.topic.name, stage.subtopic
    return InputVersion(
        tuple(
            archive.store_file(topic, table, day, str(file), f"{table}_{day}_{number}{PULLED_ENDING}")
            for number, file in enumerate(files, start=1)
        )
    )


def _gone(batches: Batches, day: date, why: str) -> KmsError:
    return KmsError(
        f"the hub's delivery {why}. {_seed_advice(batches)}, with --afresh if this warehouse has been made anew. "
        f"Or go on without it: "
        f"kms skip {batches.path} --day {day} --reason TEXT"
    )


def _seed_advice(batches: Batches) -> str:
    return (
        "To give it a starting state from an instance with full access, run in the hub's project: "
        f"kms hub seed {batches.instance} --from PROJECT"
    )
