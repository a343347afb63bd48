"""Brings the schema `etl` to this release's revision."""

from pathlib import Path

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import quote
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session

_HERE = Path(__file__).parent

# Revisions are numbered like their files. Reading the names spares every command the import of Alembic.
REVISIONS = sorted(path.name[:4] for path in (_HERE / "versions").glob("[0-9]*.py"))


def migrate(session: Session) -> None:
    """All pending migrations are one transaction, and two commands may ask for it at once."""
    if _revision(session) == REVISIONS[-1]:
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"session": session})
    config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    with session.transaction():
        lock(session, "migrate")
        create_schema(session, "etl")
        if _revision(session) != REVISIONS[-1]:
            command.upgrade(config, "head")


def create_schema(session: Session, name: str) -> None:
    """Asks first, because even IF NOT EXISTS needs a right that the owner of a ready schema may lack."""
    if not session.value("SELECT true FROM pg_namespace WHERE nspname = :name", name=name):
        session.run(f"CREATE SCHEMA {quote(name)}")


def _revision(session: Session) -> str | None:
    if not session.value(
        "SELECT true FROM pg_tables WHERE (schemaname, tablename) = ('etl', 'alembic_version')"
    ):
        return None
    revision: str | None = session.value("SELECT version_num FROM etl.alembic_version")
    if revision and revision not in REVISIONS:
        raise KmsError(
            f"This warehouse was written by a newer release of kms-pipeline (format {revision}; "
            f"this one knows up to {REVISIONS[-1]}). Upgrade kms-pipeline. Nothing was changed."
        )
    return revision
