"""`etl.snapshot_hashes`: the row hashes of the staged snapshot, and of the one that raw has applied last."""

import io
import struct
from typing import Any

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import BINARY_HEADER, BINARY_TRAILER
from kms_pipeline.state.shapes import is_table


def write_bucket(session: Session, workflow: Workflow, snapshot: str, bucket: int, data: bytes) -> None:
    """In COPY's binary format, since any other way would spell the bytes in hex."""
    texts = (text.encode() for text in (workflow.topic.name, workflow.subtopic, snapshot))
    fields = [*texts, struct.pack("!i", bucket), data]
    pieces = [piece for field in fields for piece in (struct.pack("!i", len(field)), field)]
    row = b"".join([BINARY_HEADER, struct.pack("!h", len(fields)), *pieces, BINARY_TRAILER])
    session.copy("COPY etl.snapshot_hashes FROM STDIN (FORMAT binary)", io.BytesIO(row))


def read_bucket(session: Session, workflow: Workflow, snapshot: str, bucket: int) -> bytes:
    """Empty if there is no such bucket."""
    query = (
        f"SELECT data FROM etl.snapshot_hashes WHERE {is_table(workflow)} AND (snapshot, bucket) = (:s, :b)"
    )
    file = io.BytesIO()
    session.copy(f"COPY ({query}) TO STDOUT (FORMAT binary)", file, s=snapshot, b=bucket)
    return bytes(file.getbuffer()[len(BINARY_HEADER) + struct.calcsize("!hi") : -len(BINARY_TRAILER)])


def read_applied(session: Session, workflow: Workflow) -> Any:
    return session.value(f"SELECT applied FROM etl.staged WHERE {is_table(workflow)}")


def write_applied(session: Session, workflow: Workflow, staged: str, applied: dict[str, Any] | None) -> None:
    """Only the hashes of the staged snapshot are needed from then on."""
    session.run(
        f"""
        UPDATE etl.staged SET applied = :applied WHERE {is_table(workflow)};
        DELETE FROM etl.snapshot_hashes WHERE {is_table(workflow)} AND snapshot <> :staged
        """,
        applied=applied,
        staged=staged,
    )


def vacuum_hashes(session: Session) -> None:
    session.run("VACUUM etl.snapshot_hashes")
