"""An earlier release, taken from the repository's history and run on the tests' own dependencies."""

import json
import os
import subprocess
import sys

import pytest

from kms_pipeline_tests.conftest import CHECKOUT

# All calls share one process, because Dagster takes seconds to import.
_DRIVER = """
import contextlib, io, json, sys
from datetime import date
from pathlib import Path

from kms_pipeline.cli import main
from kms_pipeline.demo import write_example

def kms(*arguments):
    sys.argv = ["kms", *map(str, arguments)]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            main()
        except SystemExit as end:
            assert not end.code, (arguments, end.code, output.getvalue())
    return output.getvalue()

result = None
exec(sys.stdin.read())
files = [module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "kms_pipeline"]
print(json.dumps({"result": result, "files": files}))
"""


class Release:
    def __init__(self, commit, folder):
        self.folder = folder
        try:
            archive = subprocess.run(
                ["git", "archive", commit], cwd=CHECKOUT, capture_output=True, check=True
            )
        except (FileNotFoundError, subprocess.CalledProcessError):
            reason = (
                f"the released commit {commit} is not here: it takes git, and a clone with the whole history"
            )
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def run(self, script, cwd):
        """Runs Python in which `kms(...)` is the released command, and returns the value of its `result`."""
        process = subprocess.run(
            [sys.executable, "-c", _DRIVER],
            input=script,
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": str(self.folder), "COLUMNS": "200"},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        answer = json.loads(process.stdout.splitlines()[-1])
        assert answer["files"]
        assert not [file for file in answer["files"] if not file.startswith(str(self.folder))]
        return answer["result"]
