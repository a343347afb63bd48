"""Numbered batches load once each, in the order of their numbers."""

from datetime import UTC, datetime, timedelta

import pytest

from kms_pipeline_tests.feed import day, loaded
from kms_pipeline_tests.sources.test_files import APPENDED, lines

SPEC = APPENDED % "batch_{number}.csv"


def send(feed, *numbers):
    return [feed.write(f"deliveries/batch_{number}.csv", f"n\n{number}\n") for number in numbers]


def test_a_gap_waits_and_is_named_and_then_the_rest_loads_once(feed):
    feed.topic(SPEC, days=3)
    send(feed, 1, 2, 4)
    feed.run()
    assert lines(feed) == [(1, 1), (2, 1)]
    assert (feed.plan()[0].state, feed.plan()[0].reason) == (
        "late",
        "batch 3 is missing, and batch_4.csv waits for it",
    )
    send(feed, 3)
    for _ in range(2):
        loaded(feed.run())
    loaded(feed.run_days(1, 2, 3))
    loaded(feed.rebuild())
    assert (lines(feed), feed.plan()) == ([(1, 1), (2, 1), (3, 2), (4, 2)], [])


def test_the_newest_period_takes_the_missing_batch_if_no_other_is_due(feed):
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    feed.write("topics/t.yaml", f"topic: t\nstart: {yesterday}\nsettle: 0\n{SPEC}")
    send(feed, 1, 2, 4)
    loaded(feed.run())
    assert "batch 3 is missing" in feed.kms("status").output
    send(feed, 3)
    loaded(feed.run())
    assert [n for n, _ in lines(feed)] == [1, 2, 3, 4]
    assert "missing" not in feed.kms("status").output


def test_batch_ten_follows_batch_nine(feed):
    feed.topic(SPEC.replace("columns: {", "key: [id], delivery: delta, columns: {id: integer, "), days=1)
    for number in range(8, 12):
        feed.write(f"deliveries/batch_{number}.csv", f"id,n\n1,{number}\n")
    loaded(feed.run())
    assert lines(feed) == [(11, 1)]


def test_batches_that_the_sender_cleans_up_stay_and_equal_bytes_count_twice(feed):
    feed.topic(f"redelivery: apply\n{SPEC}", days=2)
    first, _ = send(feed, 1, 2)
    loaded(feed.run())
    first.unlink()
    feed.write("deliveries/batch_2.csv", "n\n20\n")
    for number in (3, 4):
        feed.write(f"deliveries/batch_{number}.csv", "n\n7\n")
    loaded(feed.run())
    assert lines(feed) == [(1, 1), (20, 1), (7, 2), (7, 2)]


def test_a_skip_goes_on_without_a_batch_that_never_comes(feed):
    feed.topic(SPEC, days=3)
    send(feed, 1, 4, 5)
    feed.run()
    loaded(feed.skip("lines", 2))
    loaded(feed.run())
    assert lines(feed) == [(1, 1), (4, 3), (5, 3)]


@pytest.mark.parametrize("numbers", [(1, 2, 1, 2), (1, 2, 3, 4)], ids=["anew each day", "running"])
def test_names_with_a_day_and_a_number_wait_for_a_gap_within_the_day(feed, numbers):
    feed.topic(APPENDED % "b_{date}_{number}.csv", days=2)
    names = [f"deliveries/b_{day(1 + n // 2)}_{number}.csv" for n, number in enumerate(numbers)]
    for n in (0, 1, 3):
        feed.write(names[n], f"n\n{n}\n")
    feed.run()
    assert feed.plan()[0].reason.startswith(f"batch {numbers[2]} is missing")
    feed.write(names[2], "n\n2\n")
    loaded(feed.run())
    assert lines(feed) == [(0, 1), (1, 1), (2, 2), (3, 2)]
