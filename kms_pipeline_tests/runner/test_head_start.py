"""Refined is written while raw is, and counts only once raw has committed the same rows."""

import pytest

from kms_pipeline.steps.refined import RefinedStep
from kms_pipeline_tests.feed import loaded

SALES = """
tables:
  sales:
    file: "sales_{date}.csv"
    key: [sale]
    delivery: delta
    delete_when: price = -1
    columns: {sale: integer, price: integer}
    rules: {dear: {where: price > 1000, severity: error}}
    refined:
      columns: {share: 120 / price, raw_time: _loaded_at}
      rules: {cheap: {where: share = 120, severity: error}}
"""
COUNTS = ("insert", "update", "unchanged", "delete", "after")


@pytest.fixture
def early(feed, monkeypatch):
    """For each refined step after the first day, whether its rows were written before it began."""
    monkeypatch.setenv("KMS_TEST_SHORTCUTS", "always")
    feed.topic(SALES)
    send(feed, 1, "1,10", "2,20", "3,30")
    found, run = [], RefinedStep.run
    monkeypatch.setattr(RefinedStep, "run", lambda step: (found.append(bool(step.task.written)), run(step)))
    return found


def send(feed, number, *lines):
    feed.deliver("sales", number, "sale,price", *lines)
    return feed.run(until=number)


def shares(feed):
    return dict(feed.rows("SELECT sale, share FROM t_refined.sales"))


def counts(feed, number):
    return [feed.metrics("refined/sales", number)[name] for name in COUNTS]


def test_the_rows_are_taken_over_and_counted(feed, early):
    loaded(send(feed, 2, "2,60", "2,40", "3,-1", "4,12"))
    assert early == [True]
    assert shares(feed) == {1: 12, 2: 3, 4: 10}
    assert counts(feed, 2) == [1, 1, 0, 1, 3]
    assert feed.value(
        "SELECT bool_and(raw_time = r._loaded_at) FROM t_refined.sales JOIN t_raw.sales r USING (sale)"
    )


def test_a_window_sees_only_the_rows_that_raw_has_changed(feed, early):
    feed.topic(SALES.replace("raw_time: _loaded_at", "step: price - lag(price) OVER (ORDER BY sale)"))
    loaded(feed.rebuild())
    loaded(send(feed, 2, "1,10", "2,20", "4,40"))
    assert not early[-1]
    assert feed.rows("SELECT step FROM t_refined.sales WHERE sale = 4") == [(None,)]


def test_a_row_that_raw_leaves_unchanged_is_not_counted(feed, early):
    feed.topic(SALES.replace(", raw_time: _loaded_at", ""))
    loaded(feed.rebuild())
    loaded(send(feed, 2, "1,10", "2,40"))
    assert early[-1]
    assert counts(feed, 2) == [0, 1, 0, 0, 3]


@pytest.mark.parametrize("by_hand", ["UPDATE t_refined.sales SET share = 0", "DELETE FROM t_refined.sales"])
def test_such_a_row_is_not_derived_again(feed, early, by_hand):
    feed.execute(f"{by_hand} WHERE sale = 1")
    before = shares(feed)
    loaded(send(feed, 2, "1,10", "2,40"))
    assert early == [False]
    assert shares(feed) == before | {2: 3}


@pytest.mark.parametrize(
    ("price", "statuses", "message"),
    [
        (2000, ["failed", None], "rows break the rule dear"),
        (0, ["success", "failed"], "division by zero"),
        (1, ["success", "failed"], "rows break the rule cheap"),
    ],
)
def test_a_failure_leaves_no_row_and_belongs_to_its_own_step(feed, early, price, statuses, message):
    report = send(feed, 2, f"4,{price}")
    [failure] = [outcome for outcome in report.problems if outcome.result == "failed"]
    assert message in failure.message
    assert [[*feed.statuses(f"{layer}/sales"), None][1] for layer in ("raw", "refined")] == statuses
    assert shares(feed) == {1: 12, 2: 6, 3: 4}
    assert (
        feed.value(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state ~ 'in tr'"
        )
        == 0
    )


def test_refined_is_not_written_unless_it_is_asked_for(feed, early):
    feed.deliver("sales", 2, "sale,price", "4,40")
    loaded(feed.run_days(2, only=["stage/sales", "raw/sales"]))
    assert 4 not in shares(feed)


def test_an_expression_that_reads_raw_waits_for_it(feed, early):
    feed.topic(SALES.replace("120 / price", "(SELECT count(*)::int FROM t_raw.sales)"))
    loaded(send(feed, 2, "4,40"))
    assert (early, shares(feed)[4]) == ([False], 4)


def test_parallel_1_keeps_to_one_step_at_a_time(feed, early):
    feed.settings("parallel: 1")
    loaded(send(feed, 2, "4,40"))
    assert early == [False]
