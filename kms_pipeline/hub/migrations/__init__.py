"""The migrations of the schema `hub`. Its revision stands in `hub.format`, which every role of the hub may read."""

from pathlib import Path

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import Migrations


class _HubMigrations(Migrations):
    """The first release stored no `version_num`, only the number 1 in a column `version`."""

    def _read(self, session: Session) -> str | None:
        if not session.value("SELECT has_schema_privilege('hub', 'USAGE')"):
            raise KmsError(
                f"The hub does not know the role {session.value('SELECT current_user')}. "
                "Name it under 'writers' or as an instance's 'role', and run: kms hub apply"
            )
        revision: str | None = session.value(
            "SELECT coalesce(to_jsonb(f) ->> 'version_num', '0001') FROM hub.format AS f"
        )
        return revision

    def _prepare(self, session: Session) -> None:
        if self.stored(session) == "0001":
            session.run("ALTER TABLE hub.format ADD version_num varchar(32) PRIMARY KEY DEFAULT '0001'")


HUB = _HubMigrations("hub", "hub", Path(__file__).parent, "format")


def check_format(session: Session) -> None:
    if (stored := HUB.stored(session)) != HUB.revisions[-1]:
        state = f"is in the format {stored}, of an older release" if stored else "is not set up"
        raise KmsError(f"The hub {state}. In the hub's project, run as its owner: kms hub apply")


def may_migrate(session: Session) -> bool:
    """Whether a hub is set up and this role owns it. New functions run with the rights of their creator."""
    owner = (
        "SELECT tableowner = current_user FROM pg_tables WHERE (schemaname, tablename) = ('hub', 'format')"
    )
    return bool(session.value(owner))
