"""Times the idle ticks of several projects' sensors, each in a process of its own."""

import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.bench import HERE

_ROUND_SECONDS = 1.5
"""After that long a tick tries its kept connections, as it does under a daemon."""


def median_ticks(contenders, cursor=lambda contender: ""):
    """They take turns. `cursor` may give each tick another one than the last has left."""
    with ExitStack() as stack:
        sensors, rounds = {one: stack.enter_context(_sensor(one)) for one in contenders}, []
        pause = _ROUND_SECONDS / len(sensors)
        for _ in range(101):
            rounds.append([_tick(sensor, cursor(one), pause) for one, sensor in sensors.items()])
    return list(map(median, zip(*rounds, strict=True)))


def _sensor(contender):
    command, pipe = [sys.executable, "-P", HERE / "ticking.py"], subprocess.PIPE
    return subprocess.Popen(
        command, cwd=contender.folder, env=contender.environment(), stdin=pipe, stdout=pipe, text=True
    )


def _tick(sensor, cursor, pause):
    time.sleep(pause)
    print(cursor, file=sensor.stdin, flush=True)
    return float(sensor.stdout.readline() or sys.exit("The sensor's process has ended."))
