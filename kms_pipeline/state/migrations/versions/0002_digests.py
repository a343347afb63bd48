"""What the digest remembers: how far it has read, what it has told, and what it has yet to deliver."""

from alembic import context

revision = "0002"
down_revision = "0001"

_DIGESTS = """
CREATE INDEX ON etl.etl_log (topic, update_date);

CREATE TABLE etl.digest_topics (
    topic text PRIMARY KEY,
    read_until timestamptz NOT NULL,
    settled text
);

CREATE TABLE etl.digest_marks (
    topic text NOT NULL,
    mark text NOT NULL,
    workflow text NOT NULL,
    data_date date NOT NULL,
    is_fault boolean NOT NULL,
    told_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (topic, mark)
);
CREATE INDEX ON etl.digest_marks (topic) WHERE is_fault;

CREATE TABLE etl.digests (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic text NOT NULL,
    subject text NOT NULL,
    body text NOT NULL,
    is_fault boolean NOT NULL,
    written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    reached text[] NOT NULL DEFAULT '{}',
    tried_at timestamptz,
    sent_at timestamptz
);
CREATE INDEX ON etl.digests (topic) WHERE sent_at IS NULL;
"""


def upgrade() -> None:
    context.config.attributes["session"].run(_DIGESTS)
