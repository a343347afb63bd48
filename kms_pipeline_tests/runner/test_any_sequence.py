"""Whatever is done to a topic, in whatever order, it equals the model of one clean load."""

import random

import pytest

from kms_pipeline.tables import undo
from kms_pipeline_tests.feed import day, loaded
from kms_pipeline_tests.runner.model import BAD, HEADERS, SPEC, Model

ACTIONS = 14


def doings(report):
    corrections = [(one.replayed, one.stale, one.not_repeated, one.is_late) for one in report.corrections]
    return {step: (outcome.result, outcome.message) for step, outcome in report.outcomes.items()}, corrections


class Story:
    def __init__(self, feed, seed):
        self.feed, self.random = feed, random.Random(seed)
        self.pinned, self.loaded, self.numbers = [], 0, {}
        self.sent = {}
        feed.topic(SPEC)
        feed.dry_runs = []

    def play(self):
        actions = [
            self.load,
            self.load,
            self.again,
            self.resend,
            self.resend,
            self.stage_alone,
            self.skip,
            self.break_a_file,
            self.rewind,
            self.rebuild,
        ]
        for _ in range(ACTIONS):
            (self.random.choice(actions) if self.loaded > 1 else self.load)()
            self.compare()
            while self.feed.dry_runs:
                foretold, done = self.feed.dry_runs.pop()
                assert doings(foretold) == doings(done)

    def send(self, table, number):
        pick = self.random.choice
        shop = [[]] if table == "shops" else [[None], [1], [2], [3], [4], [5]]
        rows = [
            (pick(range(table == "shops", 5)), pick([0, 1, 2, 3, 4, None, BAD]), *pick(shop))
            for _ in range(pick(range(7)))
        ]
        lines = [",".join("" if value is None else str(value) for value in row) for row in rows]
        self.feed.deliver(table, number, HEADERS[table], *lines)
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
        assert len(loaded(self.feed.run_days(*days)).corrections) <= 1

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
        self.feed.deliver(table, number, "nothing,known", "1,2")
        assert self.feed.run_days(number).problems
        self.feed.dry_runs.clear()  # A dry run parses nothing.
        self.feed.deliver(table, number, HEADERS[table], *self.sent[table, number])

    def rewind(self):
        self.loaded = self.random.randrange(1, self.loaded)
        self.feed.rewind(self.loaded)

    def rebuild(self):
        loaded(self.feed.rebuild())

    def compare(self):
        model, rows, zero = Model(self.pinned[: self.loaded]), self.feed.rows, f"- date '{day(0)}'"
        for name, table in model.tables.items():
            key, real = HEADERS[name].split(",")[0], "_embryo IS FALSE" if name == "shops" else "true"
            raw = rows(f"SELECT {real}, _data_date {zero}, {HEADERS[name]} FROM t_raw.{name}")
            assert {row[2]: (row[3:] if row[0] else None, row[1]) for row in raw} == table.raw
            history = rows(
                f"SELECT valid_from {zero}, valid_to {zero}, {HEADERS[name]} FROM t_raw.{name}_hist ORDER BY 3, 1"
            )
            assert [[row[2], row[3:], *row[:2]] for row in history] == sorted(
                table.history, key=lambda v: (v[0], v[2])
            )
            refined = rows(f"SELECT {key}, half, {real}, _data_date {zero} FROM t_refined.{name}")
            assert {row[0]: row[1:] for row in refined} == table.refined
        counts = rows(
            f"SELECT subtopic, data_date {zero}, left(key, -6), value FROM etl.monitoring_log "
            "WHERE key ~ '_count$' AND value > 0"
        )
        assert set(counts) == {
            (*step, key, n) for step, found in model.counts.items() for key, n in found.items() if n
        }
        numbered = (
            "SELECT shop, shop_sk FROM t_raw.shops UNION SELECT coalesce(shop, -1), shop_sk FROM t_raw.sales"
        )
        assert all(self.numbers.setdefault(shop, number) == number for shop, number in rows(numbered))


@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_of_actions_equals_the_model(feed, seed):
    Story(feed, seed).play()


def test_the_model_catches_a_planted_fault(feed, monkeypatch):
    monkeypatch.setattr(undo, "undo_history", lambda *_: None)
    with pytest.raises(AssertionError):
        Story(feed, 0).play()
