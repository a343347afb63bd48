"""Runs `kms` to its end in a process of its own, without the seconds that importing Dagster takes each time."""

import atexit
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import NamedTemporaryFile

KMS = str(Path(sys.executable).with_name("kms"))
STARTUP = Path(__file__).with_name("startup")

# Python or a library reads these as it starts, so each set of values needs a parent of its own.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "TMPDIR", "FSSPEC_")
_idle_parents = defaultdict(list)


def run_kms(arguments, cwd, env):
    idle = _idle_parents[frozenset(item for item in env.items() if item[0].startswith(_READ_AT_START))]
    parent = idle.pop() if idle else _start_parent(env)
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        args = [KMS, *map(str, arguments)]
        command = {"args": args, "cwd": cwd, "env": env, "stdout": stdout.name, "stderr": stderr.name}
        print(json.dumps(command, default=str), file=parent.stdin, flush=True)
        child = int(parent.stdout.readline())
        try:
            status = int(parent.stdout.readline())
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        idle.append(parent)
        return subprocess.CompletedProcess(args, status, stdout.read(), stderr.read())


def _start_parent(env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    parent = subprocess.Popen([sys.executable, "-P", STARTUP / "forking.py"], cwd="/", env=env, **pipes)
    atexit.register(parent.communicate)
    return parent
