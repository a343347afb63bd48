"""One person is erased from files of each format, and stays erased."""

import pytest

from kms_pipeline_tests.erasure.people import (
    FORMATS,
    MARKER,
    People,
    assert_counts_add_up,
    erase,
    others,
    places_of,
)
from kms_pipeline_tests.feed import day, loaded, problem

# The erasure has replayed these too. What follows it is the same as for the format that they vary.
VARIANTS = ("utf-16", "gzip", "zip", "ebcdic", "xls", "ods")


@pytest.mark.parametrize("name", FORMATS)
def test_the_person_is_gone_for_good_and_everybody_else_is_as_before(feed, name):
    people = People(
        feed, FORMATS[name], "history: true", "max_rejects: 2", "refined: {columns: {shout: name || '!'}}"
    )
    people.until(3)
    people.deliver(1, (1, "Anna", 30), (7, MARKER, 40), (2, "Björn", 50))
    people.deliver(2, (7, MARKER, 41))
    people.deliver(3, (7, MARKER, MARKER), (4, "Dora", "x"), (5, "Emil", "y"))
    assert MARKER in problem(feed.run(), "stage/people", 3)
    people.deliver(3, (7, MARKER, "old"), (1, "Anna", 31), (4, "Dora", "x"), (5, "Emil", 20))
    loaded(feed.run())
    before = others(feed), others(feed, "t_refined.people")
    lines = feed.rows(
        "SELECT data_date, line, reason FROM etl.rejects WHERE reason LIKE '%''x''%' AND loaded"
    )
    assert {"etl.rejects", "etl.run_log", "t_raw.people_hist"} <= set(places_of(feed))

    erased = erase(feed, 7)

    def check(*days):
        assert places_of(feed) == []
        assert (others(feed), others(feed, "t_refined.people")) == before
        assert feed.rows("SELECT data_date, line, reason FROM etl.rejects") == lines
        assert [feed.metrics("stage/people", number)["erased"] for number in days] == [1] * len(days)
        assert_counts_add_up(feed, "people", *days)

    assert (len(erased.rewritten), erased.removed) == (4, [])
    check(1, 2, 3)
    if name in VARIANTS:
        return
    state = feed.state()
    # The sender's files are still there, and are read again.
    report = loaded(feed.run_days(1, 2, 3))
    assert {outcome.result for outcome in report.outcomes.values()} == {"unchanged"}
    assert feed.rows("SELECT FROM etl.etl_log WHERE (look -> 'resent')::boolean") == []
    loaded(feed.rebuild())
    assert feed.state() == state

    people.deliver(1, (7, MARKER, 39), (2, "Björn", 50), (1, "Anna", 30))
    assert loaded(feed.run_days(1)).corrections
    people.until(4)
    people.deliver(4, (7, MARKER, 42), (5, "Emil", 20))
    loaded(feed.run())
    check(1, 2, 3, 4)
    assert feed.rows("SELECT id FROM t_raw.people ORDER BY id") == [(1,), (2,), (5,)]
    assert feed.value("SELECT max(data_date) FROM etl.etl_log WHERE success") == day(4)
