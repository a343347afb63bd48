"""Ticks the sensor of the project in this folder once for each line of input, and prints the seconds.

A line that is not empty is the cursor. This is a process of its own, so that it can run on the release's code too.
"""

import sys
import time

from dagster import DagsterInstance, build_sensor_context

from kms_pipeline import build_definitions
from kms_pipeline.defs.home import write_home
from kms_pipeline.spec.project import load_project

definitions = build_definitions(".")
sensor, cursor = definitions.resolve_sensor_def("shop_due"), None
with DagsterInstance.from_config(str(write_home(load_project(".")))) as instance:
    for line in sys.stdin:
        cursor = line.strip() or cursor
        with build_sensor_context(instance=instance, definitions=definitions, cursor=cursor) as context:
            started = time.perf_counter()
            tick = sensor.evaluate_tick(context)
            seconds, cursor = time.perf_counter() - started, tick.cursor
        if not (tick.skip_message or "").startswith("All is loaded"):
            sys.exit(f"The sensor was not idle: {tick}")
        print(seconds, flush=True)
