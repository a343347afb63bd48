"""Stage: one day's delivery, typed, with identical rows counted once."""

import errno
import io
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from datetime import date
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from kms_pipeline.spec.errors import TransientError, no_room
from kms_pipeline.spec.relations import Relation, Relations, listed
from kms_pipeline.spec.workflows import Workflow, digest
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import LockedError, Session
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.state.shapes import read_staged, write_staged
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.ahead import ahead
from kms_pipeline.tables.erased import erased_rows
from kms_pipeline.tables.shapes import stored_shape
from kms_pipeline.tables.stage_deletions import PossibleDeletions
from kms_pipeline.tables.stage_input import Sinks, Staged, copy_inputs, parse_delivery
from kms_pipeline.tables.stage_keys import StagedKeys

_SMALL = 1 << 16  # bytes. Below it, DELETE costs less than the new files that TRUNCATE makes.


def lock_stage(session: Session, workflow: Workflow) -> None:
    lock(session, f"stage/{workflow.topic.name}/{workflow.subtopic}")


def last_staged(session: Session, stage: Workflow, day: date, version: InputVersion) -> Staged | None:
    """Describes this delivery if it is the last one that was staged."""
    facts = read_staged(session, stage, _token(stage, day, version))
    return Staged(**facts) if facts else None


def held(session: Session, stage: Workflow, day: date, version: InputVersion) -> Staged | None:
    """Describes the stage table's rows if they are this whole delivery."""
    if not (staged := last_staged(session, stage, day, version)):
        return None
    untouched = "xmin = :writer::xid" if staged.writer else "true"
    count = f"SELECT count(*), count(*) FILTER (WHERE {untouched}) FROM {Relations.of(stage).stage}"
    return staged if session.rows(count, writer=staged.writer) == [(staged.rows, staged.rows)] else None


class Staging(ExitStack):
    """One delivery on its way into the stage table.

    Parsing starts at once and uses no connection, so the session is free for other work until `load`.
    Leaving the context ends the parsing.
    """

    def __init__(
        self,
        session: Session,
        stage: Workflow,
        day: date,
        version: InputVersion,
        archive: Archive,
        buffer: RejectBuffer | None = None,
        on_rows: Callable[[Any], None] | None = None,
    ) -> None:
        """A delivery whose stage step has run before needs no `buffer`, since its rejects are logged."""
        super().__init__()
        self._session, self._stage, self._day, self._version = session, stage, day, version
        shape, erased = stored_shape(session, stage), erased_rows(session, stage)
        optional = shape.optional_on(day) if shape else frozenset()
        staged, given_up = Staged(files=[part.name for part in version.parts]), threading.Event()

        def check() -> None:
            session.check_interruption()
            if given_up.is_set():
                raise CancelledError

        self.enter_context(_naming_a_full_folder())  # First, because closing a file writes to it too.
        buffer = buffer or self.enter_context(closing(RejectBuffer(stage, day)))
        rejected_keys, deletions = self._spool(), PossibleDeletions(stage, self._spool())
        self._keys = StagedKeys(session, stage, staged, self._spool())
        self._sinks = Sinks(staged, buffer, rejected_keys, deletions, on_rows, erased)
        parsed = parse_delivery(optional, stage, day, version, archive, self._sinks, check)
        batches = self.enter_context(ahead(parsed))
        self._inputs = self.enter_context(ahead(copy_inputs(batches, stage.table, self._keys.hashes, staged)))
        self.callback(given_up.set)

    def _spool(self) -> IO[bytes]:
        return self.enter_context(SpooledTemporaryFile(1 << 20))

    def load(self) -> Staged:
        """Replaces the stage table's rows."""
        session, stage, staged = self._session, self._stage, self._sinks.staged
        names = Relations.of(stage)
        is_small = sum(part.size for part in self._version.parts) < _SMALL and not stage.is_distributed
        # Frozen rows spare the first reader from rewriting every page.
        freeze = _empty(session, names.stage, is_small) and not stage.is_distributed
        target = f"{names.stage} ({listed(stage.table.columns)}, _line, _part)"
        for form, data in self._inputs:
            copy = f"COPY {target} FROM STDIN (FORMAT {form}, FREEZE {freeze})"
            staged.rows += session.copy(copy, io.BytesIO(data))
        if stage.table.key:
            _empty(session, names.noted_keys, is_small)
            self._note_keys()
        write_staged(session, stage, _token(stage, self._day, self._version), asdict(staged))
        self._keys.store_hashes()
        return staged

    def _note_keys(self) -> None:
        """Notes those of the rejected rows, and those that repeat."""
        session, sinks, staged = self._session, self._sinks, self._sinks.staged
        if sinks.rejected_keys.tell():
            sinks.rejected_keys.seek(0)
            noted = f"{Relations.of(self._stage).noted_keys} ({listed(self._stage.table.key)})"
            session.copy(f"COPY {noted} FROM STDIN (FORMAT csv)", sinks.rejected_keys)
        deletions = sinks.deletions.resolve(session, self._day, staged.files, sinks.buffer)
        staged.rows += deletions
        staged.rejected -= deletions
        self._keys.drop_identical(is_all_hashed=not deletions)


@contextmanager
def _naming_a_full_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TransientError(f"cannot keep the delivery's rows {no_room(error)}") from None


def _empty(session: Session, relation: Relation, stays_small: bool) -> bool:
    """Returns whether it has truncated. A reader that keeps the table open must not stop the load."""
    if stays_small and session.value("SELECT pg_relation_size(:name)", name=str(relation)) < _SMALL:
        session.run(f"DELETE FROM {relation}")
        return False
    try:
        with session.transaction():
            session.run(f"LOCK {relation} NOWAIT")
    except LockedError:
        session.run(f"DELETE FROM {relation}")
        return False
    session.run(f"TRUNCATE {relation}")
    return True


def _token(stage: Workflow, day: date, version: InputVersion) -> str:
    """`delete_when` decides which bad rows are staged, though it is no part of the stage's fingerprint."""
    return digest([day, version.checksums, stage.fingerprint, *filter(None, [stage.table.delete_when])])
