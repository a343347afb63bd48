"""The hashes of a snapshot's rows, by which the next snapshot's changes are found."""

from alembic import context

revision = "0008"
down_revision = "0007"

_HASHES = """
ALTER TABLE etl.staged ADD COLUMN applied jsonb;

-- They hold keys, so they go whenever the stage is forgotten, as in an erasure.
CREATE UNLOGGED TABLE etl.snapshot_hashes (
    topic text NOT NULL,
    table_name text NOT NULL,
    snapshot text NOT NULL,
    bucket integer NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (topic, table_name, snapshot, bucket),
    FOREIGN KEY (topic, table_name) REFERENCES etl.staged ON DELETE CASCADE ON UPDATE CASCADE
);
ALTER TABLE etl.snapshot_hashes ALTER COLUMN data SET STORAGE EXTERNAL;
"""


def upgrade() -> None:
    context.config.attributes["session"].run(_HASHES)
