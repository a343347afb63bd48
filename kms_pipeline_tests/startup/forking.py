"""Imports the slow libraries once, and then forks a `kms` command for each line of its input.

Of our own modules, only those that every command starts with are loaded ahead, so that a command still
imports its own in its own order.
"""

import gc
import importlib
import json
import os
import sys

from kms_pipeline.cli import main

LIBRARIES = ["alembic.command", "dagster", "dagster_postgres", "pyarrow.compute", "rich.progress", "sqlglot"]


def become(command):
    os.chdir(command["cwd"])
    os.environ.clear()
    os.environ.update(command["env"])
    sys.argv = command["args"]
    for descriptor, path in enumerate([os.devnull, command["stdout"], command["stderr"]]):
        opened = os.open(path, os.O_RDWR | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    sys.exit(main())


if __name__ == "__main__":
    for library in LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            become(json.loads(line))
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
