"""Which failures `on_failure` has handled, and when the sensors last ticked."""

from alembic import context

revision = "0004"
down_revision = "0003"

_ALERTS = """
-- Null means that it has yet to be decided. The attempts that exist already count as passed over.
ALTER TABLE etl.run_log ADD COLUMN hook_ran boolean DEFAULT false;
ALTER TABLE etl.run_log ALTER COLUMN hook_ran DROP DEFAULT;
CREATE INDEX ON etl.run_log (topic, id) WHERE hook_ran IS NULL AND status IN ('failed', 'killed', 'running');

CREATE TABLE etl.ticks (
    topic text PRIMARY KEY,
    at timestamptz NOT NULL,
    interval_seconds double precision  -- Null once the sensor was stopped on purpose.
);
"""


def upgrade() -> None:
    context.config.attributes["session"].run(_ALERTS)
