"""What a small period costs, in statements and rows, and that the periods of a catch-up may share that cost."""

import math
from collections import Counter
from contextlib import contextmanager

import pytest

from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner import turn
from kms_pipeline.runner.day import Runner
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.sql.session import Session
from kms_pipeline_tests.feed import day, loaded

TABLE = """
  {name}:
    {{file: "trees_{{date}}.csv", key: [id], delivery: delta, columns: {{id: integer, name: text}}, refined: {{}}}}
"""


@pytest.fixture(autouse=True)
def endless_turns(monkeypatch):
    """How many periods share a turn must not depend on how busy the machine is."""
    monkeypatch.setattr(turn, "SECONDS", math.inf)


def plant(feed, *, days, tables=1, name="t"):
    feed.topic(
        "tables:" + "".join(TABLE.format(name=f"trees{n}") for n in range(tables)), name=name, days=days
    )
    for number in range(1, days + 1):
        feed.deliver(
            "trees", number, "id,name", f"0,oak {number}", *(f"{number}{n},elm" for n in range(number % 4))
        )


def cost_of(work):
    """Counts the round trips to the server, and the rows that they return or touch."""
    rows, cursor = [], Session.cursor

    @contextmanager
    def counting(session):
        with cursor(session) as opened:
            yield opened
            rows.append(max(opened.rowcount, 0))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "cursor", counting)
        loaded(work())
    return Counter(statements=len(rows), rows=sum(rows))


def test_a_day_of_a_catch_up_takes_few_statements_and_is_scored_as_if_it_ran_alone(feed, monkeypatch):
    scores = """
        SELECT workflow, data_date, key, value, expected, low, high, flagged FROM etl.forecasts
        WHERE key <> 'runtime_seconds' ORDER BY 1, 2, 3
    """
    plant(feed, days=16)
    loaded(feed.run(until=1))
    assert cost_of(feed.run)["statements"] / 15 < 120
    together = feed.rows(scores), feed.state()
    assert day(16) in {row[1] for row in together[0]}

    feed.rewind(8)
    monkeypatch.setattr(turn, "SECONDS", 0)
    loaded(feed.run())
    assert (feed.rows(scores), feed.state()) == together


def test_statements_and_rows_grow_in_step_with_the_tables(feed):
    costs = []
    for tables in (1, 2, 6):
        plant(feed, days=2, tables=tables, name=(name := f"t{tables}"))
        loaded(feed.run(name, until=1))
        costs.append(cost_of(lambda: feed.run(name)))
    one, two, six = costs
    for what in ("statements", "rows"):
        assert six[what] - two[what] <= 4 * (two[what] - one[what]) * 1.02, costs


def test_a_failure_ends_the_turn_and_the_later_days_are_planned_anew(feed):
    plant(feed, days=7)
    feed.deliver("trees", 5, "id,name", "five,ash")
    held = []
    for request, _ in CatchUp(Runner(feed.warehouse), [feed.graph()]).reports():
        with feed.warehouse.session() as session:
            held.append((request.day, topic_is_busy(session, "t")))
    assert held == [(day(1), False), (day(2), True), (day(3), False), (day(4), True), (day(5), False)]
    assert feed.statuses("stage/trees0") == ["success"] * 4 + ["failed"]
