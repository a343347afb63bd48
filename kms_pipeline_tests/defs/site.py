"""A project's real definitions and instance in this process. The test plays the daemon."""

import time
from functools import cached_property, partial
from unittest.mock import patch

import dagster as dg
from dagster._core.execution.backfill import PartitionBackfill

from kms_pipeline import build_definitions
from kms_pipeline.defs.home import write_home
from kms_pipeline_tests.feed import day

ORDERS = """
tables:
  orders:
    file: "orders_{date:%Y-%m-%d}.csv"
    key: [id]
    delivery: delta
    columns: {id: integer, price: integer}
    refined: {columns: {share: "100 / price"}}
"""
ALL = ["stage/orders", "raw/orders", "refined/orders"]


def deliver_orders(feed, *numbers):
    """Each day changes order 0 and adds one, so that a wrong order of days shows."""
    for number in numbers:
        feed.deliver("orders", number, "id,price", f"0,{number}", f"{number},10")


def with_command(script):
    """Orders, and after them a shell script as the workflow `export`."""
    return f"{ORDERS}workflows:\n  export: {{command: [sh, -c, '{script}'], depends_on: [refined/orders]}}\n"


def key(workflow, topic="t"):
    return dg.AssetKey([topic, *workflow.split("/")])


def eventually(condition, seconds=480):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it has not come about"
        time.sleep(0.2)
    return result


class Site:
    def __init__(self, feed):
        self.feed, self._cursors = feed, {}

    @cached_property
    def instance(self):
        return dg.DagsterInstance.from_config(str(write_home(self.feed.warehouse.project)))

    @cached_property
    def definitions(self):
        return build_definitions(self.feed.root)

    def close(self):
        if "instance" in vars(self):
            self.instance.dispose()

    def tick(self, sensor="t_due"):
        """The sensor's request, or else its reason for skipping."""
        context = dg.build_sensor_context(
            self.instance, self._cursors.get(sensor), definitions=self.definitions, sensor_name=sensor
        )
        with context:
            result = self.definitions.resolve_sensor_def(sensor).evaluate_tick(context)
        self._cursors[sensor] = result.cursor
        assert len(result.run_requests) <= 1
        return result.run_requests[0] if result.run_requests else result.skip_message

    def launch(self, request, topic="t"):
        assert isinstance(request, dg.RunRequest), request
        return self._execute(topic, request.partition_key, request.asset_selection, request.tags)

    def settle(self, topic="t"):
        """Ticks and launches until the sensor skips. Returns the runs and its last reason."""
        runs = []
        while isinstance(answer := self.tick(f"{topic}_due"), dg.RunRequest):
            runs.append(self.launch(answer, topic))
            assert len(runs) < 10
        return runs, answer

    def materialize(self, number, *workflows, topic="t", tags=None, **options):
        """As from the UI, for a day's number or a partition's key."""
        keys = [key(workflow, topic) for workflow in workflows] or None
        config = {"ops": {f"{topic}_day": {"config": options}}}
        return self._execute(
            topic, number if isinstance(number, str) else str(day(number)), keys, tags, config
        )

    def _execute(self, topic, partition, keys, tags, config=None):
        job = self.definitions.resolve_job_def(f"{topic}_load")
        return job.execute_in_process(
            config, self.instance, partition, raise_on_error=False, asset_selection=keys, tags=tags
        )

    def re_execute(self, run, topic="t"):
        """As "Re-execute all" does: with the stored run's tags and assets."""
        stored = self.instance.get_run_by_id(run.run_id)
        job = self.definitions.resolve_job_def(f"{topic}_load")
        create = partial(self.instance.create_run_for_job, parent_run_id=run.run_id, root_run_id=run.run_id)
        with patch.object(self.instance, "create_run_for_job", create):
            keys = list(stored.asset_selection or ()) or None
            return job.execute_in_process(
                None, self.instance, None, False, asset_selection=keys, tags=stored.tags
            )

    def add_backfill(self, partitions, workflows):
        """Returns its id, for the tags of its runs."""
        stored = PartitionBackfill.from_asset_partitions(
            backfill_id="abcdefgh",
            asset_graph=self.definitions.resolve_asset_graph(),
            partition_names=partitions,
            asset_selection=[key(workflow) for workflow in workflows],
            backfill_timestamp=time.time(),
            tags={},
            dynamic_partitions_store=self.instance,
            all_partitions=False,
            title=None,
            description=None,
            run_config=None,
        )
        self.instance.add_backfill(stored)
        return stored.backfill_id

    def fail_to_launch(self, number):
        job, tags = self.definitions.resolve_job_def("t_load"), {"dagster/partition": str(day(number))}
        self.instance.report_run_failed(self.instance.create_run_for_job(job, tags=tags))

    def colours(self, workflow, topic="t"):
        """A letter for each partition, as the UI shows it: green, red, or a dot for a missing one."""
        partitions = self.definitions.resolve_job_def(f"{topic}_load").partitions_def
        keys = partitions.get_partition_keys()
        shown = self.instance.get_status_by_partition(key(workflow, topic), keys, partitions) or {}
        letters = {"MATERIALIZED": "g", "FAILED": "r", "IN_PROGRESS": "~"}
        return "".join(letters[shown[name].name] if shown.get(name) else "." for name in keys)

    def lines(self, run):
        return [event.user_message or event.message for event in self.instance.all_logs(run.run_id)]

    def green(self, workflow, topic="t"):
        days = self.instance.get_materialized_partitions(key(workflow, topic))
        return [number for number in range(1, 32) if str(day(number)) in days]

    def materializations(self, workflow, number, topic="t"):
        """Their metadata, the newest first."""
        wanted = dg.AssetRecordsFilter(key(workflow, topic), asset_partitions=[str(day(number))])
        return [
            {name: value.value for name, value in record.asset_materialization.metadata.items()}
            for record in self.instance.fetch_materializations(wanted, 100).records
        ]

    def check(self, workflow, name, number, topic="t"):
        """Its newest evaluation for that day."""
        history = self.instance.event_log_storage.get_asset_check_execution_history(
            dg.AssetCheckKey(key(workflow, topic), name), 100
        )
        return next(record.evaluation for record in history if record.partition == str(day(number)))

    def runs(self, **filters):
        """The oldest first."""
        return self.instance.get_runs(dg.RunsFilter(**filters), ascending=True)

    def failure(self, run):
        [event] = self.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        return event.dagster_event.event_specific_data.user_failure_data.description
