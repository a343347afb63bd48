"""An erasure of a customer, where orders come with their lines and where old files have been pruned."""

import json

import pytest

from kms_pipeline_tests.erasure.people import MARKER, erase, places_of
from kms_pipeline_tests.feed import day, loaded

PEOPLE = """
tables:
  people:
    file: "people_{date}.csv"
    days: any
    key: id
    delivery: delta
    history: {version_key: person_vk}
    columns: {id: integer, name: text}
"""
ORDERS = """
  orders:
    file: "orders_{date}.json"
    records: "[]"
    key: id
    delivery: delta
    columns: {id: integer, name: text, person: {type: integer, references: {table: people, on_erase: delete}}}
  lines:
    file: "orders_{date}.json"
    records: "[].lines[]"
    key: [id, line]
    delivery: full
    within: id
    columns: {id: {type: integer, from: ../id, references: {table: orders, on_erase: delete}}, line: integer}
"""
SALES = """
  sales:
    file: "sales_{date}.csv"
    key: id
    delivery: delta
    columns:
      id: integer
      person: {type: integer, references: {table: people, at: day, as: person_vk, unknown: UNKNOWN}}
    refined: {sql: "SELECT changed.id, name FROM changed LEFT JOIN t_raw.people_hist USING (person_vk)"}
workflows:
  best:
    sql: SELECT id, name FROM t_refined.sales
    key: id
    refresh_by: {id: refined/sales}
"""


def order(feed, number, **people):
    orders = [
        {
            "id": int(name[1:]),
            "person": person,
            "name": MARKER if person == 7 else "Anna",
            "lines": [{"line": 1}],
        }
        for name, person in people.items()
    ]
    feed.write(f"deliveries/orders_{day(number)}.json", json.dumps(orders))


def test_a_later_order_of_an_erased_customer_takes_its_lines_with_it(feed):
    feed.topic(PEOPLE + ORDERS, days=3)
    feed.deliver("people", 1, "id,name", "1,Anna", f"7,{MARKER}")
    order(feed, 1, o1=1, o2=7)
    report = loaded(feed.run(until=1))
    assert [note for outcome in report.outcomes.values() for note in outcome.notes] == []
    erase(feed, 7)

    order(feed, 2, o3=7, o4=1)
    loaded(feed.run(until=2))
    assert feed.rows("SELECT id FROM t_raw.lines ORDER BY 1") == [(1,), (4,)]
    assert feed.rows("SELECT id FROM t_raw.orders WHERE _embryo") == []
    assert feed.metrics("stage/lines", 2)["erased"] == 1

    order(feed, 1, o1=1, o5=7)  # It is archived, and not loaded.
    order(feed, 3, o6=1)
    loaded(feed.run())
    assert places_of(feed) == []


def test_an_order_that_is_somebody_elses_is_not_erased_by_a_row_that_names_the_customer(feed):
    feed.topic(PEOPLE + ORDERS, days=3)
    feed.deliver("people", 1, "id,name", "1,Anna", f"7,{MARKER}")
    for number, person in enumerate([1, 7, 1], 1):
        order(feed, number, o1=person)
    loaded(feed.run(until=1))
    erase(feed, 7)
    loaded(feed.run())
    assert feed.metrics("raw/orders", 3)["unchanged"] == feed.metrics("raw/lines", 3)["unchanged"] == 1


def test_the_dry_run_names_a_table_that_was_delivered_a_copy_of_the_name(feed):
    feed.topic(PEOPLE + ORDERS.replace(", on_erase: delete", ""), days=1)
    feed.deliver("people", 1, "id,name", f"7,{MARKER}")
    order(feed, 1, o1=7)
    loaded(feed.run())
    [copy] = [line for line in erase(feed, 7, dry_run=True).out_of_reach if "a copy" in line]
    assert copy.startswith("t_raw.orders was delivered a copy") and "rows of t/orders" in copy


@pytest.mark.parametrize(("unknown", "pointer"), [("embryo", None), ("singleton", -1)])
def test_rows_from_before_the_baseline_keep_neither_a_joined_name_nor_a_version(feed, unknown, pointer):
    feed.settings("undo_days: 1\nkeep_archive_days: 1")
    feed.topic(PEOPLE + SALES.replace("UNKNOWN", unknown), days=3)
    feed.deliver("people", 1, "id,name", "1,Anna", f"7,{MARKER}")
    for number, rows in enumerate([["1,7", "2,1"], ["3,1"], ["4,1"]], 1):
        feed.deliver("sales", number, "id,person", *rows)
    loaded(feed.run())
    assert not list(feed.root.glob(f"archive/t/*/{day(1)}/*/*"))

    erase(feed, 7)

    assert places_of(feed) == []
    assert feed.value("SELECT person_vk FROM t_raw.sales WHERE id = 1") == pointer
    names = [(1, None), (2, "Anna"), (3, "Anna"), (4, "Anna")]
    assert feed.rows("SELECT id, name FROM t_refined.best ORDER BY 1") == names


@pytest.mark.parametrize(("first_sale", "last_change"), [(1, 4), (4, 1)])
def test_a_placeholder_dates_from_the_first_row_that_references_it_also_before_the_baseline(
    feed, first_sale, last_change
):
    feed.settings("undo_days: 1\nkeep_archive_days: 1")
    sales = "columns: {id: integer, person: {type: integer, references: {table: people}}}"
    feed.topic(
        f"{PEOPLE}  sales: {{file: 'sales_{{date}}.csv', key: id, delivery: delta, {sales}}}\n", days=5
    )
    for number in range(1, 6):
        feed.deliver("people", number, "id,name", "1,Anna", f"7,{MARKER} {min(number, last_change)}")
        feed.deliver("sales", number, "id,person", f"{number},{7 if number == first_sale else 1}")
    loaded(feed.run())

    erase(feed, 7)

    assert feed.rows("SELECT _embryo, _data_date FROM t_raw.people WHERE id = 7") == [(True, day(first_sale))]


def test_a_rebuild_during_an_unfinished_erasure_leaves_the_baseline_of_an_unrelated_table_alone(feed):
    feed.settings("undo_days: 1\nkeep_archive_days: 1")
    sizes = "columns: {id: integer, size: integer}, refined: {columns: {half: size / 2}, drop: [size]}"
    feed.topic(
        f"{PEOPLE}  sizes: {{file: 'sizes_{{date}}.csv', key: id, delivery: delta, {sizes}}}\n", days=4
    )
    feed.deliver("people", 1, "id,name", f"7,{MARKER}")
    for number, row in enumerate(["1,2", "1,3", "2,2", "3,2"], 1):
        feed.deliver("sizes", number, "id,size", row)
    loaded(feed.run())
    erase(feed, 7)
    feed.execute("UPDATE etl.erasures SET finished_at = NULL")

    loaded(feed.rebuild())

    assert feed.rows("SELECT half, _data_date FROM t_refined.sizes WHERE id = 1") == [(1, day(1))]


def test_versions_from_before_the_baseline_that_differed_only_in_their_pointer_become_one(feed):
    feed.settings("undo_days: 1\nkeep_archive_days: 1")
    feed.topic(
        """
tables:
  people:
    file: "people_{date}.csv"
    key: id
    delivery: delta
    history: {valid_from: since, version_key: person_vk}
    columns: {id: integer, since: date, town: text}
  sales:
    file: "sales_{date}.csv"
    key: id
    delivery: delta
    history: true
    columns:
      id: integer
      size: integer
      sold_on: date
      person: {type: integer, references: {table: people, at: sold_on, as: person_vk}}
""",
        days=7,
    )
    for number in range(1, 8):
        moves = (f"{person},2020-01-0{min(number, 5)},town {min(number, 5)}" for person in (1, 7))
        feed.deliver("people", number, "id,since,town", *moves)
        sales = (f"{person},{1 + (number > 3)},2021-01-01,{person}" for person in (1, 7))
        feed.deliver("sales", number, "id,size,sold_on,person", *sales)
    loaded(feed.run())
    versions = "SELECT size, valid_from, valid_to FROM t_raw.sales_hist WHERE id = {} ORDER BY 2"
    before = feed.rows(versions.format(1))
    assert len(before) == 5 and feed.rows(versions.format(7)) == before

    erase(feed, 7)

    assert feed.rows(versions.format(7)) == [(1, day(1), day(4)), (2, day(4), None)]
    assert feed.rows(versions.format(1)) == before


def test_a_failed_correction_is_forgotten_once_pruning_has_passed_its_day(feed):
    feed.settings("undo_days: 1\nkeep_archive_days: 1")
    feed.topic(PEOPLE, days=3)
    for number in (1, 2, 3):
        feed.deliver("people", number, "id,name", f"{number},Anna")
    loaded(feed.run(until=1))
    feed.deliver("people", 1, "other,columns", "1,2")
    assert feed.run_days(1).problems
    loaded(feed.run())
    assert feed.rows("SELECT * FROM etl.setbacks") == []
