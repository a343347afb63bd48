"""Periods other than days, tracebacks, and what a workflow reads."""

from alembic import context

revision = "0003"
down_revision = "0002"

_PER_PERIOD = ("etl_log", "run_log", "monitoring_log", "rejects", "findings", "forecasts", "setbacks")
_KEYS = {"etl_log": "", "monitoring_log": ", key", "forecasts": ", key", "setbacks": ""}

_REST = """
ALTER TABLE etl.digest_marks ADD COLUMN hour smallint NOT NULL DEFAULT 0;
ALTER TABLE etl.run_log ADD COLUMN details text;
ALTER TABLE etl.topics ADD COLUMN calendar text NOT NULL DEFAULT 'day', ADD COLUMN watched_at timestamptz;
ALTER TABLE etl.workflows
    ADD COLUMN hours tstzrange, ADD COLUMN undo_from_hour smallint NOT NULL DEFAULT 0, ADD COLUMN reads text[];

-- These have no key, and a publication of all tables would refuse their deletes.
ALTER TABLE etl.rejects REPLICA IDENTITY FULL;
ALTER TABLE etl.findings REPLICA IDENTITY FULL;

DROP INDEX IF EXISTS etl.etl_log_topic_workflow_data_date_idx;
CREATE INDEX ON etl.etl_log (topic, workflow, data_date, hour) WHERE status IN ('success', 'skipped');
CREATE INDEX ON etl.etl_log (topic, workflow, fingerprint) WHERE success;

CREATE OR REPLACE VIEW etl.anomalies AS
SELECT topic, workflow, data_date, key, value, expected, low, high, hour, period_start
FROM etl.forecasts WHERE flagged;

CREATE OR REPLACE VIEW etl.process_log AS
SELECT topic, data_date,
       NOT EXISTS (
           SELECT FROM etl.workflows AS due
           LEFT JOIN etl.etl_log AS own
             ON (own.topic, own.workflow, own.data_date, own.hour)
              = (due.topic, due.workflow, log.data_date, log.hour)
           WHERE due.topic = log.topic AND due.days @> log.data_date AND own.success IS NOT TRUE
             AND (due.hours @> log.period_start) IS NOT FALSE
       ) AS success,
       min(execution_date) AS execution_date, min(insert_date) AS insert_date, max(update_date) AS update_date,
       hour, period_start
FROM etl.etl_log AS log
GROUP BY topic, data_date, hour, period_start;
"""


def upgrade() -> None:
    statements = [
        f"ALTER TABLE etl.{table} ADD COLUMN hour smallint NOT NULL DEFAULT 0, ADD COLUMN period_start timestamptz"
        for table in _PER_PERIOD
    ]
    statements += [
        f"ALTER TABLE etl.{table} DROP CONSTRAINT {table}_pkey, "
        f"ADD PRIMARY KEY (topic, workflow, data_date, hour{more})"
        for table, more in _KEYS.items()
    ]
    context.config.attributes["session"].run(";\n".join([*statements, _REST]))
