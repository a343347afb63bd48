"""`etl.ticks`: when each topic's sensor last ticked."""

from dataclasses import dataclass
from datetime import datetime

from kms_pipeline.sql.session import Session

GRACE_SECONDS = 120
"""A sensor counts as stopped once it has missed three ticks and this much time on top."""


@dataclass(frozen=True)
class Tick:
    at: datetime
    is_recent: bool


def record_tick(session: Session, topic: str, interval_seconds: float) -> None:
    session.run(
        """
        INSERT INTO etl.ticks VALUES (:topic, now(), :seconds)
        ON CONFLICT (topic) DO UPDATE SET (at, interval_seconds) = (now(), :seconds)
        """,
        topic=topic,
        seconds=interval_seconds,
    )


def record_stop(session: Session) -> None:
    """No further tick is to be expected, so no screen should promise one."""
    session.run("UPDATE etl.ticks SET interval_seconds = NULL")


def read_ticks(session: Session) -> dict[str, Tick]:
    rows = session.rows(
        """
        SELECT topic, at, (now() < at + make_interval(secs => 3 * interval_seconds + :grace)) IS TRUE
        FROM etl.ticks
        """,
        grace=GRACE_SECONDS,
    )
    return {topic: Tick(*tick) for topic, *tick in rows}
