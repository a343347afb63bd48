"""Advisory locks, by name. The server frees them when their holder dies."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.sql.session import Session


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"kms:{name}".encode()).digest()[:8]) >> 1


def lock(session: Session, name: str, *, shared: bool = False) -> None:
    """Holds the lock until the transaction ends."""
    session.run(f"SELECT pg_advisory_xact_lock{'_shared' * shared}(:key)", key=_key(name))


@contextmanager
def topic_lock(session: Session, topic: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds the lock for a whole run, on a connection that does nothing else."""
    key = _key(f"topic/{topic}")
    if not session.value("SELECT pg_try_advisory_lock(:key)", key=key):
        on_wait()
        # In short waits, so that Ctrl-C takes effect.
        while not session.value("SELECT pg_try_advisory_lock(:key) FROM pg_sleep(0.1)", key=key):
            pass
    try:
        yield
    finally:
        with suppress(TransientError):  # A lost connection has lost the lock with it.
            session.run("SELECT pg_advisory_unlock(:key)", key=key)


def topic_is_busy(session: Session, topic: str) -> bool:
    """Whether a live process runs the topic."""
    return bool(
        session.value(
            """
            SELECT true FROM pg_locks
            WHERE locktype = 'advisory' AND granted AND objsubid = 1
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
              AND (classid::bigint << 32) | objid::bigint = :key
            """,
            key=_key(f"topic/{topic}"),
        )
    )
