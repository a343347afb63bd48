"""A topic's runs in flight, and how to tell those that were killed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kms_pipeline.spec.errors import PassingError
from kms_pipeline.warehouse.connection import Warehouse

TRIGGER = "kms/trigger"
PARTITION = "dagster/partition"

_KEY = "hashtextextended('kms run ' || :run_id, 0)"


@contextmanager
def alive(warehouse: Warehouse, run_id: str) -> Iterator[None]:
    """A sign of life that the server takes back when the process dies, on whatever machine."""
    with warehouse.session() as session:
        session.run(f"SELECT pg_advisory_lock_shared({_KEY})", run_id=run_id)
        try:
            yield
        finally:
            with suppress(PassingError):  # A lost connection has lost the lock with it.
                session.run(f"SELECT pg_advisory_unlock_shared({_KEY})", run_id=run_id)
