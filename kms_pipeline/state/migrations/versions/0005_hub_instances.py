"""Which instance of a hub has filled each table."""

from alembic import context

revision = "0005"
down_revision = "0004"

_INSTANCES = """
CREATE TABLE etl.hub_instances (
    topic text NOT NULL,
    table_name text NOT NULL,
    instance text NOT NULL,
    masked boolean NOT NULL,
    PRIMARY KEY (topic, table_name)
);
"""


def upgrade() -> None:
    context.config.attributes["session"].run(_INSTANCES)
