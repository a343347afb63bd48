"""The keys that were erased, and the archived files that have been checked for them."""

from alembic import context

revision = "0007"
down_revision = "0006"

_ERASURES = """
-- Made on the server, so that no statement and no log holds it.
CREATE TABLE etl.erasure_secret (
    is_the_one boolean PRIMARY KEY DEFAULT true CHECK (is_the_one),
    secret bytea NOT NULL DEFAULT sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()))
);
INSERT INTO etl.erasure_secret DEFAULT VALUES;

CREATE TABLE etl.erasures (
    topic text NOT NULL,
    table_name text NOT NULL,
    key_hash text NOT NULL,
    quick_hash bigint NOT NULL,
    erased_by text NOT NULL,
    erased_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at timestamptz,
    PRIMARY KEY (topic, table_name, key_hash)
);

CREATE TABLE etl.checked_files (
    topic text NOT NULL,
    table_name text NOT NULL,
    path text NOT NULL,
    size bigint NOT NULL,
    PRIMARY KEY (topic, table_name, path)
);
"""


def upgrade() -> None:
    context.config.attributes["session"].run(_ERASURES)
