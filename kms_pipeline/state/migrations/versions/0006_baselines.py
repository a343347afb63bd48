"""The period from which a workflow is rebuilt, after an adoption or after the archive was pruned."""

from alembic import context

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    context.config.attributes["session"].run(
        "ALTER TABLE etl.workflows ADD COLUMN baseline date, ADD COLUMN baseline_hour smallint NOT NULL DEFAULT 0"
    )
