"""Whichever statement breaks, the command fails with a cause, and the tables are what the log says."""

import itertools
import re
import sys
from contextlib import contextmanager, nullcontext

import pytest

from kms_pipeline.cli import execution, main, runs
from kms_pipeline.runner.day import Runner
from kms_pipeline.sql import session as sessions
from kms_pipeline_tests.feed import day, loaded

SPEC = """
tables:
  trees:
    {file: "trees_{date}.csv", key: [id], delivery: delta, history: true, columns: {id: integer, name: text},
     refined: {}}
"""
# What each table must hold according to the log: the last file that the workflow has loaded.
LOGGED = """
    SELECT (SELECT pin -> 'parts' -> 0 ->> 'size' FROM etl.etl_log WHERE workflow = '{0}/trees' AND success
            ORDER BY data_date DESC LIMIT 1)::int - length('id,name 1, '),
           (SELECT length(name) FROM t_{0}.trees)
"""


class WithoutDagster(Runner):
    """Dagster only shows what has run, and would make each of the hundreds of commands take seconds."""

    def __init__(self, warehouse, progress, _recorder):
        super().__init__(warehouse, progress)

    def execute(self, series, _graphs):
        return series.run()


@pytest.fixture
def kms(feed, monkeypatch, capsys):
    """Runs a command in this process, and has the server refuse its statement with the given number."""
    monkeypatch.setattr(runs, "DagsterRunner", WithoutDagster)
    monkeypatch.setattr(runs, "Recorder", nullcontext)
    monkeypatch.setattr(runs, "show_in_dagster", lambda *_: None)
    monkeypatch.setattr("kms_pipeline.spec.project.load_project", lambda _: feed.warehouse.project)
    monkeypatch.setattr(runs, "Warehouse", lambda _: feed.warehouse)
    monkeypatch.setattr(execution.Console, "print", lambda _, line, **__: print(line))
    cursor = sessions.Session.cursor

    def run(number, *arguments):
        count = itertools.count(1)

        @contextmanager
        def breaking(session):
            with cursor(session) as opened:
                if next(count) == number:
                    opened.execute("DO $$ BEGIN RAISE 'the planted error'; END $$")
                yield opened

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sessions.Session, "cursor", breaking)
            patch.setattr(sys, "argv", ["kms", "--project", str(feed.root), *map(str, arguments)])
            main()
        return ended.value.code, "".join(capsys.readouterr()), next(count) > number

    return run


@pytest.mark.parametrize("work", ["load", "correction", "rebuild"])
def test_each_statement_is_broken_in_turn(feed, kms, work):
    feed.topic(SPEC, days=2)
    feed.deliver("trees", 1, "id,name", "1,oak")
    feed.deliver("trees", 2, "id,name", "1,birch")
    loaded(feed.run())
    command = {
        "load": ["run"],
        "correction": ["run", "t", "--day", day(2)],
        "rebuild": ["rebuild", "t", "--yes"],
    }[work]
    afterwards = set()
    for number in itertools.count(1):
        if work == "load":
            feed.rewind(1)
        name = "x" * (5 + number % 2 + 2 * (number % 3)) if work == "correction" else "birch"
        if work == "correction":
            feed.deliver("trees", 2, "id,name", f"1,{name}")
        status, output, broke = kms(number, *command)
        for layer in ("raw", "refined"):
            [(logged, stored)] = feed.rows(LOGGED.format(layer))
            assert logged == stored, (number, output)
        if not broke:
            assert status == 0, output
            break
        assert status and "the planted error" in output, (number, output)
        if "The load itself is done" in output:
            assert feed.value("SELECT name FROM t_refined.trees") == name
            assert feed.statuses("refined/trees") == ["success"] * 2
            afterwards.update(re.findall("but (.*) after it failed", output))
    assert number > 60
    assert afterwards == {"the clean-up", "the alerts"}
