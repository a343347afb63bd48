"""Whatever is done to a topic, in whatever order, it equals the model of one clean load."""

import os
import random
import uuid
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from kms_pipeline.planning.notices import notices
from kms_pipeline.planning.planner import Planner
from kms_pipeline.spec.calendar import spell
from kms_pipeline.tables import undo
from kms_pipeline_tests.feed import Feed, loaded, with_database
from kms_pipeline_tests.runner.model import BAD, HEADERS, OPTIONS, PLAIN, USUAL, Model, spec_of

ACTIONS = (
    *("nothing", "load", "load", "again", "resend", "resend", "stage_alone", "skip", "break_a_file"),
    *("rewind", "rebuild", "change_the_spec", "change_the_spec"),
)
# Each action has a seed of its own, so that Hypothesis shrinks a failure by turning the others into "nothing".
SCRIPTS = st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 9999)), min_size=12, max_size=12)
CALENDARS = {
    "day": ("start: 2022-04-04", "{date}"),
    # The third and the fourth hour are both called 02.
    "hour": ("every: hour\ntimezone: Europe/Berlin\nstart: 2022-10-30", "{date:%Y%m%dT%H%z}"),
    "week": ("every: week\nstart: 2020-12-16", "{date:%G-W%V}"),
    "month": ("every: month\nstart: 2021-11", "{date:%Y%m}"),
    "quarter": ("every: quarter\nstart: 2011-Q3", "{date:%YQ%q}"),
    "year": ("every: year\nstart: 1999", "{date:%Y}"),
    "numbered": ("start: 2022-04-04", "{number}"),
}


def doings(report):
    corrections = [(one.replayed, one.stale, one.not_repeated, one.is_late) for one in report.corrections]
    return {step: (outcome.result, outcome.message) for step, outcome in report.outcomes.items()}, corrections


class Story:
    def __init__(self, feed, calendar, options=USUAL):
        self.feed, self.options, (self.heading, self.name) = feed, options, CALENDARS[calendar]
        self.pinned, self.loaded, self.numbers, self.sent = [], 0, {}, {}
        self.write_spec()
        topic = feed.graph().topic
        self.calendar, feed.dry_runs = topic.calendar, []
        feed.period = lambda number: topic.calendar.next(topic.start, number - 1)

    def play(self, script):
        for number, (action, chance) in enumerate(script):
            self.random = random.Random(f"{number} {chance}")
            if action == "nothing":
                continue
            while self.loaded < 2:
                self.load()
            getattr(self, action)()
            self.compare()
            while self.feed.dry_runs:
                foretold, done = self.feed.dry_runs.pop()
                assert doings(foretold) == doings(done)

    def write_spec(self):
        self.feed.write(
            "topics/t.yaml", f"topic: t\nsettle: 0\n{self.heading}\n{spec_of(self.options, self.name)}"
        )

    def deliver(self, table, number, *lines):
        name = spell(self.feed.period(number), self.name.strip("{}").partition(":")[2] or "%F")
        name = number + 7 if self.name == "{number}" else name
        self.feed.write(f"deliveries/{table}_{name}.csv", "".join(f"{line}\n" for line in lines).encode())

    def send(self, table, number):
        pick = self.random.choice
        shop = [[]] if table == "shops" else [[None], [1], [2], [3], [4], [5]]
        rows = [
            (pick(range(table == "shops", 5)), pick([0, 1, 2, 3, 4, None, BAD]), *pick(shop))
            for _ in range(pick(range(7)))
        ]
        lines = [
            ",".join("" if value is None else str(value) for value in (*row, 2 * row[0])) for row in rows
        ]
        self.deliver(table, number, f"{HEADERS[table]},twice", *lines)
        if self.sent.get((table, number)) != lines:
            self.pinned[number - 1][table] = rows
        self.sent[table, number] = lines

    def some_days(self):
        return sorted(self.random.sample(range(1, self.loaded + 1), self.random.choice([1, 2])))

    def a_table(self):
        return self.random.choice(list(HEADERS))

    def load(self):
        self.loaded += 1
        if self.loaded > len(self.pinned):
            self.pinned.append({})
            for table in HEADERS:
                self.send(table, self.loaded)
        loaded(self.feed.run(until=self.loaded))

    def again(self):
        only = self.random.choice([(), "shops", "raw/sales", "refined/shops"])
        loaded(self.feed.run_days(*self.some_days(), only=only, force=self.random.random() < 0.7))

    def resend(self):
        days = self.some_days()
        for number in days:
            self.send(self.a_table(), number)
        assert len(loaded(self.feed.run_days(*days)).corrections) <= len(self.feed.graph().groups)

    def stage_alone(self):
        table, number = self.a_table(), self.some_days()[0]
        self.send(table, number)
        loaded(self.feed.run_days(number, only=f"stage/{table}"))
        loaded(self.feed.run(until=self.loaded))

    def skip(self):
        table, number = self.a_table(), self.some_days()[0]
        self.pinned[number - 1][table] = None
        loaded(self.feed.skip(table, number))

    def break_a_file(self):
        table, number = self.a_table(), self.some_days()[0]
        self.deliver(table, number, "nothing,known", "1,2")
        assert self.feed.run_days(number).problems
        self.feed.dry_runs.clear()  # A dry run parses nothing.
        self.deliver(table, number, f"{HEADERS[table]},twice", *self.sent[table, number])

    def rewind(self):
        self.loaded = self.random.randrange(1, self.loaded)
        self.feed.rewind(self.loaded)

    def rebuild(self):
        loaded(self.feed.rebuild())
        # It goes up to the newest period of any workflow, also of one that was out of the spec during a rewind.
        self.loaded = self.feed.statuses("raw/shops").count("success") + self.feed.statuses(
            "raw/shops"
        ).count("skipped")

    def change_the_spec(self):
        """The tables follow by themselves, or the product says that they need a rebuild."""
        self.options ^= {self.random.choice(OPTIONS)}
        self.write_spec()
        report, graph = self.feed.run(until=self.loaded), self.feed.graph()
        with self.feed.warehouse.session() as session:
            planner = Planner(
                session, self.feed.warehouse.project, [graph], until=self.feed.period(self.loaded)
            )
            said = [*report.problems, *planner.steps(), *notices(planner)]
        if said or any("stale" in self.feed.statuses(name) for name in graph):
            self.rebuild()

    def compare(self):
        model, rows, graph = (
            Model(self.pinned[: self.loaded], self.options),
            self.feed.rows,
            self.feed.graph(),
        )
        periods = {self.feed.period(number): number for number in range(1, len(self.pinned) + 1)}
        stamp = "_period_start" if self.calendar.every == "hour" else "_data_date"

        def number(*period):
            return period[0] and periods[self.calendar.period(*period)]

        for name, table in model.tables.items():
            key = HEADERS[name].split(",")[0]
            real = "_embryo IS FALSE" if name == "shops" and "references" in self.options else "true"
            raw = rows(f"SELECT {real}, {stamp}, {HEADERS[name]} FROM t_raw.{name}")
            assert {row[2]: (row[3:] if row[0] else None, number(row[1])) for row in raw} == table.raw
            if name == "shops" or "history" in self.options:
                history = rows(
                    f"SELECT valid_from, valid_to, {HEADERS[name]} FROM t_raw.{name}_hist ORDER BY 3, 1"
                )
                assert [[row[2], row[3:], *map(number, row[:2])] for row in history] == sorted(
                    table.history, key=lambda v: (v[0], v[2])
                )
            if f"refined/{name}" in graph:
                refined = rows(f"SELECT {key}, half, {real}, {stamp} FROM t_refined.{name}")
                assert {row[0]: (*row[1:3], number(row[3])) for row in refined} == table.refined
        counts = rows(
            "SELECT subtopic, data_date, hour, left(key, -6), value, workflow FROM etl.monitoring_log "
            "WHERE key ~ '^(stage|raw|refined|sql)_.*_count$' AND value > 0"
        )
        assert {(row[0], number(*row[1:3]), *row[3:5]) for row in counts if row[5] in graph} == {
            (*step, key, n) for step, found in model.counts.items() for key, n in found.items() if n
        }
        if "column" in self.options:
            assert rows("SELECT * FROM t_raw.sales WHERE twice IS DISTINCT FROM 2 * sale") == []
        if "totals" in self.options:
            assert [n for (n,) in rows(f"SELECT n FROM t_refined.a_total ORDER BY {stamp}")] == model.totals
        numbered = "SELECT shop, shop_sk FROM t_raw.shops"
        numbered += " UNION SELECT coalesce(shop, -1), shop_sk FROM t_raw.sales" * (
            "references" in self.options
        )
        assert all(self.numbers.setdefault(shop, number) == number for shop, number in rows(numbered))


@contextmanager
def another(feed):
    """An empty project with an empty database, for each example."""
    name = f"story_{uuid.uuid4().hex}"
    feed.execute(f"CREATE DATABASE {name}")
    other = Feed(feed.root.with_name(name), with_database(feed.url, name))
    try:
        yield other
    finally:
        other.close()
        feed.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize(
    ("calendar", "shortcuts", "options"),
    [
        *(("day", "never", options) for options in (USUAL, PLAIN)),
        *((one, "always", USUAL) for one in CALENDARS),
        *((one, "always", PLAIN) for one in ("day", "hour")),
    ],
)
def test_any_sequence_of_actions_equals_the_model(feed, monkeypatch, calendar, shortcuts, options):
    """KMS_TEST_STORIES asks for more stories. Those of days are played with and without the shortcuts."""
    stories = int(os.environ.get("KMS_TEST_STORIES") or (6 if calendar == "day" else 1))
    monkeypatch.setenv("KMS_TEST_SHORTCUTS", shortcuts)

    @seed(calendar)
    @settings(max_examples=stories + 1, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(SCRIPTS)
    def play(script):
        with another(feed) as other:
            Story(other, calendar, options).play(script)

    play()


def test_the_model_catches_a_planted_fault(feed, monkeypatch):
    monkeypatch.setattr(undo, "undo_history", lambda *_: None)
    with pytest.raises((AssertionError, KeyError)):
        Story(feed, "day").play([("load", 0), ("rewind", 0), ("load", 0), ("resend", 0)])
