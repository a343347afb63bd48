"""A project on disk with its own database, driven through the runner, or through the real `kms` command."""

import os
import re
import shutil
import subprocess
import textwrap
import uuid
from datetime import date, timedelta

import pytest
from sqlalchemy import make_url

from kms_pipeline.planning.dry_run import DryRun
from kms_pipeline.planning.planner import Planner
from kms_pipeline.planning.request import Request, choose_workflows, steps_of
from kms_pipeline.planning.series import AskedDays, CatchUp
from kms_pipeline.runner import repair
from kms_pipeline.runner.day import Runner
from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.values import literal
from kms_pipeline.state.migrations import migrate
from kms_pipeline.steps.base import Listener
from kms_pipeline_tests.commands import KMS, run_kms

START = date(2022, 4, 4)  # a Monday


def day(number):
    """D1 is day(1)."""
    return START + timedelta(days=number - 1)


class Feed:
    """Days are given by number. The topic is `t` unless one is named, and its files are `<table>_<day>.csv`."""

    def __init__(self, root, url):
        self.root, self.url = root, url
        (root / "topics").mkdir(parents=True, exist_ok=True)
        (root / "deliveries").mkdir(exist_ok=True)
        self._warehouse = None
        self.period = day
        self.dry_runs = None  # If it is a list, each series is first tried dry, and both reports are added.
        self.settings()

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        if path.endswith(".yaml"):
            self.close()
        return file

    def settings(self, text=""):
        self.write("kms.yaml", f'warehouse: "{self.url}"\n{textwrap.dedent(text)}')

    def topic(self, text, *, name="t", days=None):
        end = f"end: {day(days)}\n" if days else ""
        self.write(
            f"topics/{name}.yaml", f"topic: {name}\nstart: {START}\n{end}settle: 0\n{textwrap.dedent(text)}"
        )

    def deliver(self, table, number, *lines):
        return self.write(
            f"deliveries/{table}_{day(number)}.csv", "".join(f"{line}\n" for line in lines).encode()
        )

    @property
    def warehouse(self):
        self._warehouse = self._warehouse or Warehouse(load_project(self.root))
        return self._warehouse

    def graph(self, topic="t"):
        return self.warehouse.project.graph(topic)

    def close(self):
        if self._warehouse:
            self._warehouse.close()
        self._warehouse = None

    def run(self, *topics, until=None, **options):
        """All that is due."""
        graphs = self.warehouse.project.select(list(topics))
        return self._series(
            lambda engine: CatchUp(engine, graphs, until=until and self.period(until), **options)
        )

    def run_days(self, *numbers, topic="t", only=(), **options):
        graph = self.graph(topic)
        steps = steps_of(
            choose_workflows(graph, [only] if isinstance(only, str) else only), map(self.period, numbers)
        )
        return self._series(
            lambda engine: AskedDays(engine, Request(graph, self.period(numbers[0]), steps, **options))
        )

    def skip(self, table, number, topic="t"):
        return self.run_days(number, topic=topic, only=table, skip="on purpose")

    def rewind(self, number, topic="t"):
        return repair.rewind(self.warehouse, self.graph(topic), self.period(number), Listener())

    def rebuild(self, topic="t"):
        graph = self.graph(topic)
        return repair.rebuild(self.warehouse, graph, graph.groups, str(uuid.uuid4()), Listener())

    def _series(self, series):
        runner = Runner(self.warehouse)
        if self.dry_runs is None:
            return series(runner).run()
        self.dry_runs.append((series(DryRun(self.warehouse)).run(), series(runner).run()))
        return self.dry_runs[-1][1]

    def dry_run(self, *numbers, topic="t", **options):
        """What `kms run --day ... --dry-run` would touch, and its report."""
        graph, dry_run = self.graph(topic), DryRun(Runner(self.warehouse).warehouse)
        steps = steps_of(graph.values(), map(self.period, numbers))
        return dry_run.touched, AskedDays(
            dry_run, Request(graph, self.period(numbers[0]), steps, **options)
        ).run()

    def plan(self, until=None, **options):
        project = self.warehouse.project
        with self.warehouse.session() as session:
            migrate(session)
            return list(
                Planner(
                    session, project, project.graphs.values(), until=until and self.period(until), **options
                ).steps()
            )

    def rows(self, sql):
        with self.warehouse.session() as session:
            return session.rows(sql)

    def value(self, sql):
        [(value,)] = self.rows(sql)
        return value

    def execute(self, sql):
        with self.warehouse.session() as session:
            session.run(sql)

    def metrics(self, workflow, number, topic="t"):
        """A step's counts by their short names: `insert` for `raw_insert_count`."""
        rows = self.rows(
            "SELECT key, value FROM etl.monitoring_log "
            f"WHERE (topic, workflow, data_date) = ('{topic}', '{workflow}', '{day(number)}')"
        )
        return {
            re.sub(r"^(?:stage|raw|refined|sql)_(.*?)(?:_count)?$", r"\1", key): value for key, value in rows
        }

    def statuses(self, workflow, topic="t"):
        where = f"WHERE (topic, workflow) = ('{topic}', '{workflow}')"
        return [
            status for (status,) in self.rows(f"SELECT status FROM etl.etl_log {where} ORDER BY data_date")
        ]

    def state(self):
        """Everything that must equal a clean load: raw, history, refined, counts, rejects and findings."""
        tables = self.rows(
            """
            SELECT format('%I.%I', table_schema, table_name),
                   array_agg(column_name::text) FILTER (WHERE column_name ~ '_sk$|^_run_id$|^_loaded_at$')
            FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
            WHERE table_schema ~ '_(raw|refined)$' AND table_type = 'BASE TABLE' GROUP BY 1
            """
        )
        state = {
            name: self.rows(
                f"SELECT (to_jsonb(r) - {literal(exempt or [])}::text[])::text FROM {name} AS r ORDER BY 1"
            )
            for name, exempt in tables
        }
        state["counts"] = self.rows(
            "SELECT topic, workflow, data_date, key, value FROM etl.monitoring_log "
            "WHERE key NOT LIKE '%_size_bytes' ORDER BY 1, 2, 3, hour, 4"
        )
        for log in ("rejects", "findings"):
            state[log] = self.rows(f"SELECT r::text FROM etl.{log} AS r WHERE loaded ORDER BY 1")
        return state

    def clean_load(self, until=None):
        """The state after one load, in date order, of the files and the spec as they are now."""
        name = f"clean_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        clean = Feed(self.root.with_name(name), with_database(self.url, name))
        own = shutil.ignore_patterns("archive", "kms.yaml", ".kms")
        shutil.copytree(self.root, clean.root, dirs_exist_ok=True, ignore=own)
        try:
            loaded(clean.run(until=until))
            return clean.state()
        finally:
            clean.close()
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def start(self, *arguments, env=None, **options):
        """The installed command, from a cold start and still running."""
        return subprocess.Popen(
            [KMS, *map(str, arguments)],
            cwd=self.root,
            env={**os.environ, "COLUMNS": "200", **(env or {})},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def kms(self, *arguments, env=None, status=0):
        """Runs the real command, checks its exit status, and returns it with `stdout`, `stderr` and `output`."""
        result = run_kms(arguments, self.root, {**os.environ, "COLUMNS": "200", **(env or {})})
        result.output = result.stdout + result.stderr
        assert "Traceback" not in result.output, result.output
        assert result.returncode == status, result.output
        return result


def loaded(report):
    """Asserts that a report has no problem."""
    assert not [(o.workflow.name, str(o.day), o.result, o.message) for o in report.problems]
    return report


def differences(found, expected):
    """Of two states, by table: a few rows that only the first has, and a few that only the second has."""
    return {
        name: [sorted(set(one) - set(other))[:3] for one, other in (both, both[::-1])]
        for name in found | expected
        if (both := (found.get(name, ()), expected.get(name, ())))[0] != both[1]
    }


def problem(report, workflow, number):
    """The message of the step that did not load."""
    [message] = [o.message for o in report.problems if (o.workflow.name, o.day) == (workflow, day(number))]
    return message


@pytest.fixture
def feed(tmp_path, database_url):
    feed = Feed(tmp_path / "project", database_url)
    yield feed
    feed.close()


@pytest.fixture
def clean_load(feed):
    return feed.clean_load


def with_database(url, name):
    return make_url(url).set(database=name).render_as_string(hide_password=False)
