"""Stage: one day's delivery, typed, with identical rows counted once."""

import csv
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from datetime import date
from tempfile import TemporaryFile
from typing import IO, Any

from kms_pipeline.deliveries.archive import Archive
from kms_pipeline.spec.relations import Relation, Relations, joined, listed
from kms_pipeline.spec.workflows import Workflow, digest
from kms_pipeline.warehouse.ledger import Ledger
from kms_pipeline.warehouse.metrics import Metrics
from kms_pipeline.warehouse.pins import Pin
from kms_pipeline.warehouse.session import LockedError, Session
from kms_pipeline.warehouse.shapes import stored_shape
from kms_pipeline.warehouse.sql import storable


@dataclass
class Staged:
    """What raw needs to know about the rows in stage."""

    read: int = 0
    rows: int = 0
    rejected: int = 0
    identical: int = 0
    defaults: int = 0
    repeated_keys: int = 0
    unreadable_keys: int = 0
    files: list[str] = field(default_factory=list)
    absent: list[list[str]] = field(default_factory=list)
    """For each file, the optional columns that it lacks."""
    notes: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> Metrics:
        return {
            "stage_download_count": self.read,
            "stage_insert_count": self.rows,
            "stage_duplicate_count": self.identical,
            "stage_reject_count": self.rejected,
            "stage_default_count": self.defaults,
        }


def held(session: Session, stage: Workflow, day: date, pin: Pin) -> Staged | None:
    """What stage holds, if that is this delivery, whole."""
    facts = session.value(
        "SELECT facts FROM etl.staged WHERE topic = :topic AND table_name = :table AND token = :token",
        topic=stage.topic.name,
        table=stage.subtopic,
        token=_token(stage, day, pin),
    )
    return Staged(**facts) if facts and facts["rows"] == _count(session, Relations.of(stage).stage) else None


def load_stage(
    session: Session, stage: Workflow, day: date, pin: Pin, archive: Archive, ledger: Ledger
) -> Staged:
    names, table = Relations.of(stage), stage.table
    staged = Staged(files=[part.name for part in pin.parts])
    shape = stored_shape(session, stage)
    optional = shape.optional_on(day) if shape else frozenset()
    # Frozen rows spare the first reader from rewriting every page.
    freeze = _empty(session, names.stage)
    with TemporaryFile() as rejected_keys:
        feed = _Feed(_parse(optional, stage, day, pin, archive, ledger, staged, rejected_keys))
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
            _drop_identical(session, stage, staged)
    session.run(
        """
        INSERT INTO etl.staged VALUES (:topic, :table, :token, :facts)
        ON CONFLICT (topic, table_name) DO UPDATE SET (token, facts) = (excluded.token, excluded.facts)
        """,
        topic=stage.topic.name,
        table=stage.subtopic,
        token=_token(stage, day, pin),
        facts=asdict(staged),
    )
    return staged


def _parse(
    optional: frozenset[str],
    stage: Workflow,
    day: date,
    pin: Pin,
    archive: Archive,
    ledger: Ledger,
    staged: Staged,
    rejected_keys: IO[bytes],
) -> Iterator[bytes]:
    """Yields the good rows for COPY, and accounts for the others on the way."""
    from kms_pipeline.deliveries.parse import read
    from kms_pipeline.deliveries.pulled import PulledReading

    for number, part in enumerate(pin.parts, start=1):
        reader = PulledReading if part.is_pulled else read
        with archive.open(part) as path:
            reading = reader(
                path, part.name, stage.table, day=day, timezone=stage.topic.timezone, optional=optional
            )
            for batch in reading:
                staged.read += batch.rows.num_rows + len(batch.rejects)
                staged.rejected += len(batch.rejects)
                staged.defaults += batch.defaults
                staged.unreadable_keys += sum(reject.key is None for reject in batch.rejects)
                ledger.add_rejects(part.name, ((r.line, r.column, r.reason, r.record) for r in batch.rejects))
                keys = io.StringIO()
                csv.writer(keys, quoting=csv.QUOTE_ALL).writerows(r.key for r in batch.rejects if r.key)
                rejected_keys.write(keys.getvalue().encode())
                if batch.rows.num_rows:
                    yield bytes(batch.copy_data(number))
            staged.absent.append(sorted(reading.absent))
            staged.notes += [storable(note) for note in reading.notes if note not in staged.notes]


class _Feed:
    """A file for COPY that parses the next batch while the server takes this one."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="parse")
        self._next = self._pool.submit(next, chunks, b"")

    def read(self, _size: int) -> bytes:
        if self._next.exception():
            return b""  # The driver would swallow it, so COPY ends first and __exit__ raises it.
        chunk: bytes = self._next.result()
        if chunk:
            self._next = self._pool.submit(next, self._chunks, b"")
        return chunk

    def __enter__(self) -> None:
        pass

    def __exit__(self, failed: Any, *_: object) -> None:
        self._pool.shutdown()
        if not failed:
            self._next.result()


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
    """True if it could truncate. Someone who keeps the table open, such as a backup, must not stop the night."""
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


def _token(stage: Workflow, day: date, pin: Pin) -> str:
    return digest([day, pin.checksums, stage.fingerprint])
