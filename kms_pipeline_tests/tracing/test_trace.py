"""Which file and line gave a value, and what happened to it since."""

import json

import pytest

from kms_pipeline.spec.errors import UsageError
from kms_pipeline.tracing.keys import read_key
from kms_pipeline.tracing.trace import trace
from kms_pipeline_tests.erasure.people import erase
from kms_pipeline_tests.feed import START, day, loaded


def table(feed, days, options, columns="{id: integer, name: text, n: integer}"):
    feed.topic(f'tables:\n  a: {{file: "a_{{date}}.csv", columns: {columns}, {options}}}', days=days)


def traced(feed, key):
    stage = feed.warehouse.project.table("t/a")
    with feed.warehouse.session() as session:
        return trace(session, feed.warehouse.project, stage, read_key(stage, key))


def story(feed, key):
    found = traced(feed, key)
    assert found.notes == []
    return [((event.day - START).days + 1, event.line, event.outcome) for event in found.events]


def test_each_row_that_named_the_key_is_shown_with_what_became_of_it(feed):
    rules = "rules: {small: {where: n = 99, severity: reject}}"
    table(feed, 4, f"key: id, delivery: delta, filter: n <> 0, delete_when: n < 0, max_rejects: 5, {rules}")
    feed.deliver("a", 1, "id,name,n", "1,Ann,1", "007,Bo,1")
    feed.deliver("a", 2, "id,name,n", "7,Bo,5", "7,Bob,2", "7,Bob,2", "7,Bo,0", "7,Bo,x", "7,Bo,1,too long")
    feed.deliver("a", 3, "id,name,n", "7,Bob,99", "1,Ann,1")
    feed.deliver("a", 4, "id,name,n", "7,Bob,2")
    loaded(feed.run())
    feed.deliver("a", 4, "id,name,n", "1,Ann,1", "7,,-1")
    loaded(feed.run_days(4))

    assert story(feed, "7") == [
        *[
            (1, 3, "inserted"),
            (2, 2, "duplicate"),
            (2, 3, "duplicate"),
            (2, 4, "updated"),
            (2, 5, "filtered"),
        ],
        *[
            (2, 6, "rejected"),
            (2, 7, "rejected"),
            (3, 2, "rejected"),
            (4, 2, "not loaded"),
            (4, 3, "deleted"),
        ],
    ]
    assert story(feed, "1") == [(1, 2, "inserted"), (3, 3, "unchanged"), (4, 2, "unchanged")]

    shown = json.loads(feed.kms("trace", "t/a", "--key", "7", "--json").stdout)
    assert shown[3] | {"path": ""} == {
        **{
            "data_date": str(day(2)),
            "file": f"a_{day(2)}.csv",
            "line": 4,
            "outcome": "updated",
            "reason": None,
        },
        **{"changes": {"name": {"old": "Bo", "new": "Bob"}, "n": {"old": 1, "new": 2}}, "path": ""},
    }
    assert shown[7]["reason"] == "breaks the rule small"
    assert 'name: "Bo" -> "Bob", n: 1 -> 2' in feed.kms("trace", "t/a", "--key", "7").stdout


def test_a_full_delivery_deletes_an_absent_key_unless_it_cannot_tell(feed):
    table(feed, 5, "key: id, delivery: full, within: name, max_deletes: 9")
    feed.deliver("a", 1, "id,name,n", "1,north,1", "7,north,1", "2,south,1")
    feed.deliver("a", 2, "id,name,n", "2,south,2")
    feed.deliver("a", 3, "id,name,n", "1,north,1", "x,north,1")
    feed.deliver("a", 4, "id,name,n", "1,north,1")
    feed.deliver("a", 5, "id,name,n", "1,north,1", "7,north,2")
    loaded(feed.run())
    assert story(feed, "7") == [(1, 3, "inserted"), (4, None, "deleted"), (5, 3, "inserted")]


def test_a_change_feed_is_followed_by_its_sequence(feed):
    table(feed, 2, "key: [id, name], delivery: delta, sequence: n")
    feed.deliver("a", 1, "id,name,n", '7,"a,b",5', '7,"a,b",4', "7,c,1")
    feed.deliver("a", 2, "id,name,n", '7,"a,b",3')
    loaded(feed.run())
    assert story(feed, '7,"a,b"') == [(1, 2, "inserted"), (1, 3, "duplicate"), (2, 2, "duplicate")]
    with pytest.raises(UsageError, match="Give id, name in this order"):
        traced(feed, "7")
    with pytest.raises(UsageError, match="'seven' is no value of the key column 'id', which is integer"):
        traced(feed, "seven,c")


def test_a_back_dated_version_is_compared_with_the_one_before_it(feed):
    table(
        feed,
        2,
        "key: id, delivery: delta, history: {valid_from: since}",
        "{id: integer, n: integer, since: date}",
    )
    feed.deliver("a", 1, "id,n,since", "7,3,2022-03-01", "7,1,2022-01-01")
    feed.deliver("a", 2, "id,n,since", "7,2,2022-02-01")
    loaded(feed.run())
    assert story(feed, "7") == [(1, 2, "updated"), (1, 3, "inserted"), (2, 2, "updated")]
    last = traced(feed, "7").events[-1]
    assert (last.changes["n"], last.reason) == ((1, 2), "it is dated before the current version")


def test_it_says_what_the_archive_cannot_explain(feed):
    feed.settings("undo_days: 1\nkeep_archive_days: 2")
    table(feed, 6, "key: id, delivery: delta")
    for number in range(1, 7):
        feed.deliver("a", number, "id,name,n", "1,Ann,1", f"7,Bo,{number // 6}", f"8,Cy,{number}")
    loaded(feed.run())
    found = traced(feed, "7")
    assert [event.outcome for event in found.events][:: len(found.events) - 1] == ["baseline", "updated"]
    assert found.events[0].changes["name"] == (None, "Bo")
    assert ["The archive lacks deliveries up to" in note for note in found.notes] == [True]

    feed.execute("UPDATE t_raw.a SET n = 9 WHERE id = 7")
    assert "changed by hand" in traced(feed, "7").notes[-1]
    erase(feed, 7, table="t/a")
    assert traced(feed, "7").events == []
    assert "has been erased" in traced(feed, "7").notes[0]
    assert traced(feed, "8").events[-1].line == 4
