"""Brings the schema `hub` to this release's format. Each SQL file here leads from one format to the next."""

from pathlib import Path

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import create_schema

STEPS = sorted(Path(__file__).parent.glob("[0-9]*.sql"))


def migrate(session: Session) -> None:
    stored = _stored(session)
    if not stored:
        create_schema(session, "hub")
        session.run("CREATE TABLE hub.format (version integer NOT NULL); INSERT INTO hub.format VALUES (0)")
    for step in STEPS[stored:]:
        session.run(step.read_text())
    session.run("UPDATE hub.format SET version = :version", version=len(STEPS))


def check_format(session: Session) -> None:
    stored = _stored(session)
    if stored < len(STEPS):
        state = f"is in the format {stored}, of an older release" if stored else "is not set up"
        raise KmsError(f"The hub {state}. In the hub's project, run: kms hub apply")


def _stored(session: Session) -> int:
    if not session.value("SELECT true FROM pg_tables WHERE (schemaname, tablename) = ('hub', 'format')"):
        return 0
    if not session.value("SELECT has_schema_privilege('hub', 'USAGE')"):
        raise KmsError(
            f"The hub does not know the role {session.value('SELECT current_user')}. "
            "Name it under 'writers' or as an instance's 'role', and run: kms hub apply"
        )
    stored: int = session.value("SELECT version FROM hub.format")
    if stored > len(STEPS):
        raise KmsError(
            f"This hub was written by a newer release of kms-pipeline (format {stored}; "
            f"this one knows up to {len(STEPS)}). Upgrade kms-pipeline. Nothing was changed."
        )
    return stored
