"""Pulls a period's rows from a hub: it opens a batch, archives it, and only then acknowledges it."""

import tempfile
from datetime import date
from pathlib import Path

from kms_pipeline.hub.batches import Batches, Opened
from kms_pipeline.hub.connection import batches_of
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.topic import days_between
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import read_log
from kms_pipeline.state.versions import PULLED_ENDING, UNCHANGED, InputVersion
from kms_pipeline.storage.archive import Archive


def pull(project: Project, session: Session, stage: Workflow, day: date) -> InputVersion:
    """A pull that was killed starts again or, if it had acknowledged, gets its archived files from the hub."""
    archive = Archive(project)
    with batches_of(project, stage, stage.timeout) as batches:
        earlier = batches.acknowledged(day).get(day)
        if earlier and all(map(archive.has, earlier.version.parts)):
            return earlier.version
        opened = batches.open(day, stage.start, *_other_days(session, stage, day))
        if not opened:
            raise _gone(stage, day, "was pulled before, is not in this archive, and has been cleaned up")
        version = _without_rows(stage, day, opened) or _archive(archive, batches, stage, day, opened)
        if not version or not batches.acknowledge(opened.batch, version):
            raise TransientError("the hub was cleaned up or changed during the pull. Run the day again.")
        return version


def _other_days(session: Session, stage: Workflow, day: date) -> tuple[list[date], list[date]]:
    """The earlier periods that wait for their own pull, and those that a skip or `--file` has replaced."""
    log = read_log(session, [stage], stage.start, day)
    versions = {other: log[stage, other].version for other in days_between(stage.start, day)[:-1]}
    return (
        [other for other, version in versions.items() if not version and not stage.is_day_off(other)],
        [
            other
            for other, version in versions.items()
            if version and (version.skip == "asked" or not all(part.is_pulled for part in version.parts))
        ],
    )


def _without_rows(stage: Workflow, day: date, opened: Opened) -> InputVersion | None:
    """The input version of a batch that must not load as an empty delivery, which would empty a full table."""
    whole = [push for push in opened.pushes if not push["dropped"]]
    if len(whole) < len(opened.pushes) and not opened.on_demand:
        raise _gone(stage, day, "was cleaned up before this instance asked for it")
    is_full = stage.table.delivery == "full"
    if (missed := _missed(opened)) and not whole and (is_full or not opened.rows):
        return InputVersion(skip="missed", reason=missed)
    if whole or opened.rows:
        return None
    if stage.table.is_reference_file:
        return UNCHANGED
    is_quiet = "any" in stage.table.days or stage.table.missing == "skip"
    return (
        InputVersion(skip="missed", reason="the hub had no delivery for this day")
        if is_full and is_quiet
        else None
    )


def _missed(opened: Opened) -> str | None:
    if opened.missed:
        return f"the hub cleaned up {opened.missed:,} rows before this instance pulled them"
    if any(push["dropped"] for push in opened.pushes):
        return "the hub cleaned up a delivery before this instance pulled it"
    return None


def _archive(
    archive: Archive, batches: Batches, stage: Workflow, day: date, opened: Opened
) -> InputVersion | None:
    """Returns None if the hub has withdrawn rows since the batch was opened."""
    from kms_pipeline.hub.batch_files import split

    missed = _missed(opened)
    with tempfile.TemporaryDirectory(prefix="kms-") as folder:
        copied = Path(folder, "batch.csv")
        with copied.open("wb") as file:
            columns, rows = batches.copy(file)
        if rows != opened.rows:
            return None
        files = split(copied, columns, opened, day, [f"{missed.capitalize()}."] if missed else [])
        names = (f"{stage.subtopic}_{day}_{number}{PULLED_ENDING}" for number in range(1, len(files) + 1))
        topic, table = stage.topic.name, stage.subtopic
        return InputVersion(
            tuple(archive.store_file(topic, table, day, str(f), n) for f, n in zip(files, names, strict=True))
        )


def _gone(stage: Workflow, day: date, why: str) -> KmsError:
    return KmsError(
        f"the hub's delivery {why}. Move the topic's 'start' to a day for which the hub gets "
        "a starting state ('kms hub push --only'), or go on without it: "
        f"kms skip {stage.topic.name}/{stage.subtopic} --day {day} --reason TEXT"
    )
