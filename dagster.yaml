# For plain `dagster dev`. `kms up` and `kms run` use the same settings, and need no such file.

# Runs and events go to the warehouse's schema `dagster`, or to the database in KMS_DAGSTER_URL.
storage:
  custom:
    module: kms_pipeline.defs.storage
    class: ProjectStorage

# The output of users' code reaches the run's log as events, with its secrets hidden.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# One run of a topic at a time. The others wait in the queue, where they hold no process.
concurrency:
  pools:
    default_limit: 1
    granularity: run

# Each day of a backfill waits for this.
run_coordinator:
  module: dagster
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1

# Below this level the console would repeat every event.
python_logs:
  python_log_level: INFO

retention:
  sensor:
    purge_after_days:
      skipped: 2

# A topic's sensor clears its killed runs.
run_monitoring:
  enabled: false

telemetry:
  enabled: false

nux:
  enabled: false
