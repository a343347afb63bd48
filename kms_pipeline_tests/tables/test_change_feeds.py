"""`sequence` and `within`."""

import shutil

import pytest

from kms_pipeline_tests.feed import day, loaded


def table(feed, options, columns, days):
    feed.topic(
        f"tables: {{rows: {{file: 'rows_{{date}}.csv', {options}, columns: {{{columns}}}}}}}", days=days
    )


def test_an_update_that_arrives_after_its_keys_later_deletion_does_not_bring_it_back(feed):
    options = "key: id, delivery: delta, sequence: seq, delete_when: op = 'D'"
    table(feed, options, "op: text, seq: integer, id: integer, name: text", 3)
    feed.deliver("rows", 1, "op,seq,id,name", "U,4,2,new", "I,2,2,old", "I,1,1,oak", "I,,3,fir")
    feed.deliver("rows", 2, "op,seq,id,name", "D,6,1,", "D,3,2,")
    feed.deliver("rows", 3, "op,seq,id,name", "U,5,1,elm")
    loaded(feed.run())
    assert feed.rows("SELECT id, name FROM t_raw.rows") == [(2, "new")]
    assert [feed.metrics("raw/rows", number)["duplicate"] for number in (1, 2, 3)] == [1, 1, 1]
    assert feed.rows("SELECT line, column_name FROM etl.rejects") == [(5, "seq")]
    feed.deliver("rows", 2, "op,seq,id,name")
    loaded(feed.run_days(2))
    assert feed.rows("SELECT id, name FROM t_raw.rows ORDER BY 1") == [(1, "elm"), (2, "new")]


def test_an_outdated_row_of_a_full_delivery_is_not_absent(feed):
    table(feed, "key: id, delivery: full, sequence: seq", "id: integer, seq: integer", 2)
    feed.deliver("rows", 1, "id,seq", "1,5")
    feed.deliver("rows", 2, "id,seq", "1,4")
    loaded(feed.run())
    assert feed.rows("SELECT id, seq FROM t_raw.rows") == [(1, 5)]


def test_an_order_with_three_lines_is_sent_again_with_two(feed, clean_load):
    table(
        feed,
        "key: [o, line], delivery: full, within: o, history: true, refined: {}",
        "o: integer, line: integer",
        3,
    )
    feed.deliver("rows", 1, "o,line", "1,1", "1,2", "1,3", "2,1", "2,2", "2,3")
    feed.deliver("rows", 2, "o,line", "1,1", "1,2")
    feed.deliver("rows", 3, "o,line")
    loaded(feed.run())
    assert feed.rows("SELECT o, count(*) FROM t_refined.rows GROUP BY 1 ORDER BY 1") == [(1, 2), (2, 3)]
    feed.deliver("rows", 2, "o,line", "2,3")
    loaded(feed.run_days(2))
    assert feed.rows("SELECT o, count(*) FROM t_refined.rows GROUP BY 1 ORDER BY 1") == [(1, 3), (2, 1)]
    assert feed.state() == clean_load()


def test_within_restates_the_days_that_were_sent_and_an_empty_day_is_one_of_them(feed):
    table(feed, "key: id, delivery: full, within: sold_on", "id: integer, sold_on: date", 2)
    feed.deliver("rows", 1, "id,sold_on", f"1,{day(1)}", f"2,{day(2)}", f"3,{day(2)}", "4,")
    feed.deliver("rows", 2, "id,sold_on", f"2,{day(2)}", "5,")
    loaded(feed.run())
    assert feed.rows("SELECT id FROM t_raw.rows ORDER BY 1") == [(1,), (2,), (5,)]


@pytest.mark.parametrize("batches", [("Batch2", "Batch3"), ("Batch3", "Batch2")])
def test_real_change_feeds_give_the_same_rows_in_either_order(feed, shared_data, batches):
    options = "key: trade, delivery: delta, sequence: dsn, delete_when: flag = 'D', format: {header: false}"
    others = ", ".join(f"field_{number}: text" for number in range(6, 17))
    table(feed, options, f"flag: text, dsn: bigint, trade: bigint, at: timestamp, status: text, {others}", 2)
    changes = []
    for number, batch in enumerate(batches, start=1):
        path = shared_data / "tpc-di" / batch / "Trade.txt"
        shutil.copy(path, feed.root / f"deliveries/rows_{day(number)}.csv")
        changes += [line.split("|") for line in path.read_text().splitlines()]
    loaded(feed.run())
    newest = {int(row[2]): row[4] for row in sorted(changes, key=lambda row: int(row[1]))}
    assert len(newest) < len(changes)
    assert dict(feed.rows("SELECT trade, status FROM t_raw.rows")) == newest
