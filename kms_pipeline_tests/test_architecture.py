"""What import-linter cannot see: which package writes, and which names the log tables."""

import ast
import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "kms_pipeline"
STATEMENT = re.compile(r"\b(FROM|JOIN|INTO|UPDATE|COPY|TABLE|VIEW|ON)\s+(etl\.|\"etl\")")
WRITING = re.compile(
    r"(run|copy|transaction|archive|store\w*|apply|migrate|put|(write|mark|set|drop|log)_\w+)"
)


def modules(*packages, without=()):
    for path in SOURCE.rglob("*.py"):
        package = path.relative_to(SOURCE).parts[0]
        if (not packages or package in packages) and package not in without:
            yield path.relative_to(SOURCE).as_posix(), ast.parse(path.read_text())


def test_only_state_has_statements_on_the_log_tables():
    found = {
        name
        for name, tree in modules(without=["state", "demo"])  # The example is a user's project.
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and STATEMENT.search(node.value)
    }
    assert found == set()


def test_planning_calls_nothing_that_writes():
    calls = {
        f"{name}: {ast.unparse(node.func)}"
        for name, tree in modules("planning")
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        if WRITING.fullmatch(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
    }
    # Besides copies in memory, it only hands requests and idle steps to whoever executes them.
    allowed = re.compile(r".*: ((facts\.)?log\.copy|driver\.run|(self\.)?engine\.(run|log_idle))")
    assert {call for call in calls if not allowed.fullmatch(call)} == set()
