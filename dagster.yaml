# For plain `dagster dev`. `kms up` and `kms run` use the same settings, and need no such file.

# Runs and events go to the warehouse's schema `dagster`, or to the database in KMS_DAGSTER_URL.
storage:
  custom:
    module: kms_pipeline.defs.storage
    class: ProjectStorage

# The sensors' logs go to the project's .kms. The output of users' code reaches a run's log as events.
compute_logs:
  module: kms_pipeline.defs.tick_logs
  class: TickLogs

# Without threads, one slow tick would hold up all other sensors.
sensors:
  use_threads: true
  num_workers: 16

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
