"""The logs, and what the runner remembers beside them."""

from alembic import context

revision = "0001"
down_revision = None

_LOGS = """
CREATE TABLE etl.etl_log (
    topic text NOT NULL,
    workflow text NOT NULL,
    data_date date NOT NULL,
    subtopic text NOT NULL,
    execution_date date NOT NULL,
    success boolean NOT NULL,
    status text NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    seconds double precision,
    error text,
    run_id text,
    insert_date timestamptz NOT NULL DEFAULT clock_timestamp(),
    update_date timestamptz NOT NULL DEFAULT clock_timestamp(),
    notes text[] NOT NULL DEFAULT '{}',
    pin jsonb,
    look jsonb,
    accepted boolean NOT NULL DEFAULT false,
    fingerprint text,
    shown boolean NOT NULL DEFAULT true,
    PRIMARY KEY (topic, workflow, data_date)
);
CREATE INDEX ON etl.etl_log (topic, data_date);
CREATE INDEX ON etl.etl_log (topic, workflow, data_date) WHERE status IN ('success', 'skipped');
CREATE INDEX ON etl.etl_log (topic, data_date) WHERE NOT shown;
CREATE INDEX ON etl.etl_log (topic, data_date) WHERE (look -> 'resent')::boolean;

CREATE TABLE etl.run_log (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic text NOT NULL,
    workflow text NOT NULL,
    data_date date NOT NULL,
    subtopic text NOT NULL,
    execution_date date NOT NULL,
    run_id text NOT NULL,
    status text NOT NULL DEFAULT 'running',
    success boolean GENERATED ALWAYS AS (status IN ('success', 'skipped')) STORED,
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at timestamptz,
    error text,
    window_start timestamptz,
    window_end timestamptz
);
CREATE INDEX ON etl.run_log (topic, data_date);
CREATE INDEX ON etl.run_log (topic) WHERE status = 'running';

CREATE TABLE etl.monitoring_log (
    topic text NOT NULL,
    workflow text NOT NULL,
    data_date date NOT NULL,
    key text NOT NULL,
    subtopic text NOT NULL,
    execution_date date NOT NULL,
    value numeric,
    PRIMARY KEY (topic, workflow, data_date, key)
);

CREATE TABLE etl.rejects (
    topic text NOT NULL,
    table_name text NOT NULL,
    data_date date NOT NULL,
    file text NOT NULL,
    line bigint NOT NULL,
    column_name text,
    reason text NOT NULL,
    record text,
    workflow text NOT NULL,
    loaded boolean NOT NULL DEFAULT true
);
CREATE INDEX ON etl.rejects (topic, data_date, workflow);

CREATE TABLE etl.findings (
    topic text NOT NULL,
    table_name text NOT NULL,
    data_date date NOT NULL,
    rule text NOT NULL,
    row_key text,
    severity text NOT NULL,
    workflow text NOT NULL,
    loaded boolean NOT NULL DEFAULT true
);
CREATE INDEX ON etl.findings (topic, data_date, workflow);

CREATE TABLE etl.forecasts (
    topic text NOT NULL,
    workflow text NOT NULL,
    data_date date NOT NULL,
    key text NOT NULL,
    value double precision NOT NULL,
    expected double precision NOT NULL,
    low double precision NOT NULL,
    high double precision NOT NULL,
    flagged boolean NOT NULL,
    PRIMARY KEY (topic, workflow, data_date, key)
);
CREATE INDEX ON etl.forecasts (topic, data_date) WHERE flagged;

CREATE VIEW etl.anomalies AS
SELECT topic, workflow, data_date, key, value, expected, low, high FROM etl.forecasts WHERE flagged;
"""

_STATE = """
CREATE TABLE etl.topics (
    topic text PRIMARY KEY,
    paused boolean NOT NULL DEFAULT false,
    grants jsonb NOT NULL DEFAULT '{}'
);

CREATE TABLE etl.workflows (
    topic text NOT NULL,
    workflow text NOT NULL,
    days daterange NOT NULL,
    undo_from date,
    PRIMARY KEY (topic, workflow)
);

CREATE VIEW etl.process_log AS
SELECT topic, data_date,
       NOT EXISTS (
           SELECT FROM etl.workflows AS due
           LEFT JOIN etl.etl_log AS own
             ON (own.topic, own.workflow, own.data_date) = (due.topic, due.workflow, log.data_date)
           WHERE due.topic = log.topic AND due.days @> log.data_date AND own.success IS NOT TRUE
       ) AS success,
       min(execution_date) AS execution_date, min(insert_date) AS insert_date, max(update_date) AS update_date
FROM etl.etl_log AS log
GROUP BY topic, data_date;

CREATE TABLE etl.setbacks (
    topic text NOT NULL,
    workflow text NOT NULL,
    data_date date NOT NULL,
    inputs text NOT NULL,
    tries integer NOT NULL,
    may_pass boolean NOT NULL,
    error text,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (topic, workflow, data_date)
);

CREATE TABLE etl.shapes (
    topic text NOT NULL,
    table_name text NOT NULL,
    shape jsonb NOT NULL,
    PRIMARY KEY (topic, table_name)
);

-- Unlogged like the stage tables, so that a crash empties them together.
CREATE UNLOGGED TABLE etl.staged (
    topic text NOT NULL,
    table_name text NOT NULL,
    token text NOT NULL,
    facts jsonb NOT NULL,
    PRIMARY KEY (topic, table_name)
);
"""


def upgrade() -> None:
    context.config.attributes["session"].run(_LOGS + _STATE)
