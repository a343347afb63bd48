"""Brings a schema to this release's revision: `etl` in a warehouse, and `hub` in a hub."""

from pathlib import Path

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import quote
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session

_HERE = Path(__file__).parent


class Migrations:
    """One schema's Alembic revisions. Each is a file in `folder` whose name starts with its number."""

    def __init__(self, noun: str, schema: str, folder: Path, table: str = "alembic_version") -> None:
        self._noun, self._schema, self.folder, self._table = noun, schema, folder, table
        # Reading the names spares every command the import of Alembic.
        self.revisions = sorted(path.name[:4] for path in folder.glob("[0-9]*.py"))

    def stored(self, session: Session) -> str | None:
        """The schema's revision, or None if it is not set up. Refuses one that a newer release has written."""
        exists = "SELECT true FROM pg_tables WHERE (schemaname, tablename) = (:schema, :table)"
        if not session.value(exists, schema=self._schema, table=self._table):
            return None
        revision = self._read(session)
        if revision and revision not in self.revisions:
            raise KmsError(
                f"This {self._noun} was written by a newer release of kms-pipeline (format {revision}; "
                f"this one knows up to {self.revisions[-1]}). Upgrade kms-pipeline. Nothing was changed."
            )
        return revision

    def is_pending(self, session: Session) -> bool:
        return self.stored(session) != self.revisions[-1]

    def migrate(self, session: Session) -> None:
        """All pending migrations are one transaction, and two commands may ask for it at once."""
        if not self.is_pending(session):
            return
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"session": session, "schema": self._schema, "table": self._table})
        options = {"script_location": _HERE, "version_locations": self.folder, "path_separator": "newline"}
        for name, value in options.items():
            config.set_main_option(name, str(value).replace("%", "%%"))
        with session.transaction():
            lock(session, "migrate")
            create_schema(session, self._schema)
            if self.is_pending(session):
                self._prepare(session)
                command.upgrade(config, "head")

    def _read(self, session: Session) -> str | None:
        revision: str | None = session.value(f"SELECT version_num FROM {self._schema}.{self._table}")
        return revision

    def _prepare(self, session: Session) -> None:
        """Runs in the transaction, before Alembic reads the stored revision."""


def create_schema(session: Session, name: str) -> None:
    """Asks first, because even IF NOT EXISTS needs a right that the owner of a ready schema may lack."""
    if not session.value("SELECT true FROM pg_namespace WHERE nspname = :name", name=name):
        session.run(f"CREATE SCHEMA {quote(name)}")


WAREHOUSE = Migrations("warehouse", "etl", _HERE / "versions")
REVISIONS, migrate = WAREHOUSE.revisions, WAREHOUSE.migrate
