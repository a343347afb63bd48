"""A change of the spec is applied, or blocks the table with the remedy, or is said to leave rows as they are."""

import pytest

from kms_pipeline.planning.notices import notices
from kms_pipeline.planning.planner import Planner
from kms_pipeline_tests.feed import loaded, problem


def spec(feed, shop="integer", more="", key="integer"):
    shops = f"key: shop, delivery: delta, surrogate_key: shop_sk, columns: {{shop: {key}}}"
    sales = f"key: id, delivery: delta, columns: {{id: integer, at: date, shop: {shop}}}{more}"
    feed.topic(
        f"tables: {{shops: {{file: 'shops_{{date}}.csv', {shops}}}, sales: {{file: 'sales_{{date}}.csv', {sales}}}}}",
        days=2,
    )


REFERENCE = "{type: integer, references: shops}"


@pytest.fixture
def files(feed):
    for number in (1, 2):
        feed.deliver("shops", number, "shop", "1")
        feed.deliver("sales", number, "id,at,shop,colour", f"{number},2020-01-01,{number + 6},red")


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({}, {"shop": REFERENCE}, "'references' on 'shop' is new"),
        ({"shop": REFERENCE}, {}, "'references' on 'shop' is gone"),
        ({}, {"more": ", sequence: at"}, "'sequence' was not set"),
        (
            {"more": ", history: true"},
            {"more": ", history: {valid_from: at}"},
            "'history.valid_from' was not set",
        ),
        (
            {"more": ", history: {valid_from: at, version_key: v_sk}"},
            {"more": ", history: {version_key: v_sk}"},
            "'history.valid_from' was the column at",
        ),
    ],
)
def test_an_option_that_stored_rows_would_need_blocks_until_a_rebuild(
    feed, files, clean_load, before, after, cause
):
    spec(feed, **before)
    loaded(feed.run(until=1))
    spec(feed, **after)
    [planned] = [step.reason for step in feed.plan() if step.workflow.name == "stage/sales"]
    for message in (planned, problem(feed.run_days(2), "stage/sales", 2)):
        assert cause in message
        assert "kms rebuild t/sales --yes" in message
    loaded(feed.rebuild())
    loaded(feed.run())
    assert feed.state() == clean_load()


def test_an_option_that_holds_for_new_days_says_what_it_leaves_as_it_was(feed, files):
    def remarks():
        with feed.warehouse.session() as session:
            planner = Planner(session, feed.warehouse.project, [feed.graph()])
            return [f"{notice.text}: {notice.command}" for notice in notices(planner)]

    spec(feed, more=", refined: {columns: {twice: id * 2}}")
    loaded(feed.run(until=1))
    assert remarks() == []
    spec(feed, more=", refined: {columns: {twice: id * 3}}")
    [note] = [
        note for outcome in loaded(feed.run()).outcomes.values() for note in outcome.notes if "spec" in note
    ]
    assert "the rows up to 2022-04-04 stay as they were loaded" in note
    assert remarks() == [
        "refined/sales still holds periods that were loaded under an earlier spec: kms rebuild t/sales --yes"
    ]
    loaded(feed.rebuild())
    assert remarks() == []


def test_a_referenced_key_changes_from_text_to_a_number_and_keeps_its_surrogate_keys(feed, files):
    spec(feed, "{type: text, references: {table: shops, as: shop_sk}}", key="text")
    feed.deliver("shops", 1, "shop", "1", "01", "none", "-1")
    loaded(feed.run())
    numbers = feed.rows(
        "SELECT shop::bigint, shop_sk FROM t_raw.shops WHERE shop IN ('1', '7', '8') ORDER BY 1"
    )
    spec(feed, "{type: bigint, references: {table: shops, as: shop_sk}}", key="bigint")
    loaded(feed.rebuild())
    assert feed.rows("SELECT shop, shop_sk FROM t_raw.shops ORDER BY 1") == [(-1, -1), *numbers]


def test_files_that_had_loaded_before_a_rewind_may_lack_a_new_column(feed, files):
    spec(feed)
    loaded(feed.run())
    feed.rewind(1)
    spec(feed, "integer, size: integer")
    loaded(feed.run_days(2))
    assert feed.rows("SELECT id, size FROM t_raw.sales ORDER BY 1") == [(1, None), (2, None)]


def test_a_rejecting_rule_sees_the_table_after_the_days_deletions(feed):
    rule = "select c.id from changed c join t_raw.orders o on o.invoice = c.invoice and o.id <> c.id"
    feed.topic(
        "tables: {orders: {file: 'orders_{date}.csv', key: id, delivery: full, columns: {id: integer, invoice: text}, "
        f"rules: {{invoice_unique: {{severity: reject, sql: '{rule}'}}}}}}}}",
        days=2,
    )
    feed.deliver("orders", 1, "id,invoice", "1,A", "2,B")
    feed.deliver("orders", 2, "id,invoice", "9,A", "2,B", "3,B")
    loaded(feed.run())
    assert feed.rows("SELECT id FROM t_raw.orders ORDER BY 1") == [(2,), (9,)]
    assert feed.rows("SELECT row_key FROM etl.findings") == [("3",)]


def test_two_whole_snapshots_of_one_day_are_not_merged_in_silence(feed):
    feed.topic(
        "tables: {a: {file: 'a_{date}_*.csv', key: id, delivery: full, columns: {id: integer}}}", days=1
    )
    feed.write("deliveries/a_2022-04-04_1.csv", "id\n1\n2\n3\n")
    feed.write("deliveries/a_2022-04-04_2.csv", "id\n1\n2\n")
    assert "parts: last" in " ".join(
        note for one in loaded(feed.run()).outcomes.values() for note in one.notes
    )
