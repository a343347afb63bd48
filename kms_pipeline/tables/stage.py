"""Stage: one day's delivery, typed, with identical rows counted once."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import date
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import Any

from kms_pipeline.spec.relations import Relation, Relations, joined, listed
from kms_pipeline.spec.workflows import Workflow, digest
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import LockedError, Session
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.state.shapes import read_staged, write_staged
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.erased import erased_rows
from kms_pipeline.tables.shapes import stored_shape
from kms_pipeline.tables.stage_deletions import PossibleDeletions
from kms_pipeline.tables.stage_input import CopyInput, Sinks, Staged, parse_delivery


def lock_stage(session: Session, workflow: Workflow) -> None:
    lock(session, f"stage/{workflow.topic.name}/{workflow.subtopic}")


def held(session: Session, stage: Workflow, day: date, version: InputVersion) -> Staged | None:
    """Describes the stage table's rows if they are this whole delivery."""
    facts = read_staged(session, stage, _token(stage, day, version))
    return Staged(**facts) if facts and facts["rows"] == _count(session, Relations.of(stage).stage) else None


def load_stage(
    session: Session,
    stage: Workflow,
    day: date,
    version: InputVersion,
    archive: Archive,
    buffer: RejectBuffer,
    on_rows: Callable[[Any], None] | None = None,
) -> Staged:
    names, table = Relations.of(stage), stage.table
    staged = Staged(files=[part.name for part in version.parts])
    shape = stored_shape(session, stage)
    optional = shape.optional_on(day) if shape else frozenset()
    # Frozen rows spare the first reader from rewriting every page.
    freeze = _empty(session, names.stage)
    with TemporaryFile() as rejected_keys, SpooledTemporaryFile(1 << 20) as held_back:
        erased = erased_rows(session, stage)
        sinks = Sinks(staged, buffer, rejected_keys, PossibleDeletions(stage, held_back), on_rows, erased)
        feed = CopyInput(
            parse_delivery(optional, stage, day, version, archive, sinks, session.check_interruption)
        )
        with feed:
            target = f"{names.stage} ({listed(table.columns)}, _line, _part)"
            copy = f"COPY {target} FROM STDIN (FORMAT csv, FREEZE {freeze})"
            staged.rows = session.copy(copy, feed)
        if table.key:
            _empty(session, names.noted_keys)
            if rejected_keys.tell():
                rejected_keys.seek(0)
                session.copy(
                    f"COPY {names.noted_keys} ({listed(table.key)}) FROM STDIN (FORMAT csv)", rejected_keys
                )
            deletions = sinks.deletions.resolve(session, day, staged.files, buffer)
            staged.rows += deletions
            staged.rejected -= deletions
            _drop_identical(session, stage, staged)
    write_staged(session, stage, _token(stage, day, version), asdict(staged))
    return staged


def _drop_identical(session: Session, stage: Workflow, staged: Staged) -> None:
    """Of identical rows, the one stays that `duplicates` would choose by position."""
    names, table = Relations.of(stage), stage.table
    key = listed(table.key)
    if staged.rows > 1000:
        session.run(f"SET LOCAL default_statistics_target = 5; ANALYZE (SKIP_LOCKED) {names.stage} ({key})")
    # With nearly every key a group of its own, sorting is quicker than hashing.
    with session.planning_without("hashagg"):
        staged.repeated_keys = session.run(
            f"""
            INSERT INTO {names.noted_keys} ({key}, _repeated)
            SELECT {key}, true FROM {names.stage} GROUP BY {key} HAVING count(*) > 1
            """
        )
    if not staged.repeated_keys:
        return
    direction = "ASC" if table.duplicates.keep == "first" else "DESC"
    staged.identical = session.run(
        f"""
        ANALYZE (SKIP_LOCKED) {names.noted_keys};
        DELETE FROM {names.stage} WHERE ctid = ANY(ARRAY(
            SELECT _tid FROM (
                SELECT _s.ctid AS _tid,
                       row_number() OVER (PARTITION BY {listed(table.columns, "_s")}
                                          ORDER BY _part {direction}, _line {direction}) AS _copy
                FROM {names.stage} AS _s
                JOIN {names.noted_keys} AS _k ON {joined(table.key, "_k", "_s")} AND _k._repeated
            ) AS copies
            WHERE _copy > 1))
        """
    )
    staged.rows -= staged.identical


def _empty(session: Session, relation: Relation) -> bool:
    """Returns whether it could truncate. A reader that keeps the table open must not stop the load."""
    try:
        with session.transaction():
            session.run(f"LOCK {relation} NOWAIT")
    except LockedError:
        session.run(f"DELETE FROM {relation}")
        return False
    session.run(f"TRUNCATE {relation}")
    return True


def _count(session: Session, relation: Relation) -> int:
    return int(session.value(f"SELECT count(*) FROM {relation}"))


def _token(stage: Workflow, day: date, version: InputVersion) -> str:
    """`delete_when` decides which bad rows are staged, though it is no part of the stage's fingerprint."""
    return digest([day, version.checksums, stage.fingerprint, *filter(None, [stage.table.delete_when])])
