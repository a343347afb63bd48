"""A baseline stands in for the deliveries that the archive does not have: pruned ones, or those before an adoption."""

import pytest

from kms_pipeline.runner.adoption import adopt
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.steps.base import Listener
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.runner.test_corrections import TREES, three_days, trees

SHOP = """
tables:
  shops:
    {file: "shops_{date}.csv", key: [shop], delivery: delta, history: true, surrogate_key: shop_sk,
     delete_when: size = 0, columns: {shop: integer, size: integer}, refined: {columns: {twice: size * 2}}}
  sales:
    file: "sales_{date}.csv"
    columns: {shop: {type: integer, references: {table: shops, as: shop_sk}}}
    refined: {sql: "SELECT shop, size FROM changed JOIN t_raw.shops USING (shop)"}
workflows:
  total: {sql: "SELECT count(*) AS n FROM t_raw.sales"}
"""
HISTORY = (
    f"SELECT shop, size, valid_from - '{day(0)}', valid_to - '{day(0)}' FROM t_raw.shops_hist ORDER BY 1, 3"
)


def deliver(feed, numbers):
    for n in numbers:
        feed.deliver("shops", n, "shop,size", f"{n % 3},{n % 5}")
        feed.deliver("sales", n, "shop", str(n % 4))


def archived_days(feed):
    return sorted({path.parts[-3] for path in (feed.root / "archive").rglob("*.csv")})


def pruned(feed, days=9):
    feed.settings("undo_days: 2\nkeep_archive_days: 4")
    feed.topic(SHOP, days=days)
    deliver(feed, range(1, days + 1))
    loaded(feed.run())


def adopting(feed, table, rows, history=None):
    return adopt(feed.warehouse, feed.graph()[f"raw/{table}"], rows, history, Listener())


def test_after_a_hundred_days_the_archive_keeps_seventy_and_a_rebuild_gives_the_same(feed):
    feed.settings("keep_archive_days: 70")
    feed.topic(
        "anomalies: false\n" + TREES.replace("    refined: {columns: {loud: upper(name)}}\n", ""), days=100
    )
    for n in range(1, 101):
        feed.deliver("trees", n, "id,name", f"{n % 7},often {n}", f"{100 + n % 45},seldom {n}")
    loaded(feed.run())
    before = feed.state()
    assert archived_days(feed) == [str(day(n)) for n in range(30, 101)]
    loaded(feed.rebuild())
    assert feed.state() == before


def test_a_pruned_star_is_corrected_and_rebuilt_like_a_clean_load(feed, clean_load):
    pruned(feed)
    assert archived_days(feed)[0] == str(day(5))
    feed.deliver("shops", 8, "shop,size", "3,9")
    loaded(feed.run_days(8))
    loaded(feed.rebuild())
    assert feed.state() == clean_load()
    feed.deliver("shops", 2, "shop,size", "3,9")
    assert "before the baseline" in problem(feed.run_days(2), "stage/shops", 2)
    with pytest.raises(KmsError, match="too old"):
        feed.rewind(2)
    assert feed.plan() == []


def test_pruning_keeps_what_a_correction_within_undo_days_needs(feed):
    feed.settings("undo_days: 5\nkeep_archive_days: 1")
    feed.topic(SHOP, days=8)
    deliver(feed, range(1, 9))
    loaded(feed.run())
    assert archived_days(feed)[0] == str(day(3))
    loaded(feed.run_days(3, force=True))


def test_a_rebuild_gives_the_baseline_a_new_type_and_a_new_refined_column(feed):
    pruned(feed)
    history, numbers = (
        feed.rows(HISTORY),
        feed.rows("SELECT shop, shop_sk, _data_date FROM t_raw.sales ORDER BY 3"),
    )
    feed.topic(
        SHOP.replace("size: integer", "size: smallint").replace("* 2}", "* 2, thrice: size * 3}"), days=9
    )
    loaded(feed.rebuild())
    assert feed.rows(HISTORY) == history
    assert feed.rows("SELECT shop, shop_sk, _data_date FROM t_raw.sales ORDER BY 3") == numbers
    assert feed.rows("SELECT * FROM t_refined.shops WHERE thrice IS DISTINCT FROM size * 3") == []
    assert feed.value("SELECT count(*) FROM t_refined.total") == 9
    assert "earlier spec" not in feed.kms("status").output


def test_a_refined_table_and_a_sql_workflow_that_join_a_pruned_table_say_what_they_need(feed):
    feed.settings("undo_days: 1\nkeep_archive_days: 1")
    three_days(feed, TREES.replace("    refined: {columns: {loud: upper(name)}}\n", ""))
    feed.topic(TREES + "workflows: {n: {sql: SELECT count(*) AS n FROM t_raw.trees}}", days=3)
    report = feed.run()
    assert "kms rebuild t/trees --yes" in problem(report, "refined/trees", 1)
    assert f"Give it 'start: {day(2)}'" in problem(report, "n", 1)
    feed.topic(TREES, days=3)
    loaded(feed.rebuild())
    assert (trees(feed), feed.plan()) == ([(1, "ASH"), (2, "YEW"), (3, "FIR")], [])


def test_a_rebuild_that_would_lose_rows_says_so_and_asks(feed):
    three_days(feed)
    feed.topic(TREES + f"    start: {day(3)}\n", days=3)
    said = feed.kms("rebuild", "t", "--yes", status=2).stderr
    assert f"raw/trees loses what it has loaded from {day(1)} to {day(2)}, before its start" in said
    assert len(trees(feed)) == 3


OLD = """
    CREATE SCHEMA old;
    CREATE TABLE old.shops AS SELECT * FROM (VALUES (1, 5, 70), (2, 6, 80)) AS v ("Shop", size, shop_sk);
    CREATE TABLE old.versions AS SELECT shop, size, date '2022-04-03' + first AS valid_from,
                                        coalesce(date '2022-04-03' + last, '9999-12-31') AS valid_to
    FROM (VALUES (1, 4, -90, -30), (1, 5, -30, NULL), (2, 6, -20, NULL), (9, 1, -50, -40))
      AS v (shop, size, first, last);
    CREATE TABLE old.sales AS SELECT * FROM (VALUES (1), (7)) AS v (shop)
"""


def test_an_adopted_star_goes_on_is_corrected_and_is_rebuilt(feed):
    feed.settings("undo_days: 1")
    feed.topic(SHOP, days=4)
    feed.execute(OLD)
    said = feed.kms("adopt", "t/shops", "--from", "old.shops", "--history", "old.versions").stdout
    assert "Adopted 2 rows with 4 versions" in said
    adopting(feed, "sales", "old.sales")
    assert feed.rows("SELECT shop, size FROM t_refined.sales ORDER BY 1") == [(1, 5), (7, None)]
    for n, row in enumerate(["1,8", "2,6", "3,1", "7,2"], start=1):
        feed.deliver("shops", n, "shop,size", row)
        feed.deliver("sales", n, "shop", "1")
    loaded(feed.run())
    assert [feed.metrics("raw/shops", 1)[key] for key in ("before", "update", "after")] == [2, 1, 2]
    assert feed.rows("SELECT DISTINCT shop_sk FROM t_raw.sales WHERE shop = 1") == [(70,)]
    assert feed.value("SELECT shop_sk FROM t_raw.shops WHERE shop = 3") > 80

    feed.deliver("shops", 3, "shop,size", "2,0")
    loaded(feed.run_days(3))
    history = [
        (1, 4, -90, -30),
        (1, 5, -30, 1),
        (1, 8, 1, None),
        (2, 6, -20, 3),
        (7, 2, 4, None),
        (9, 1, -50, -40),
    ]
    before = feed.state()
    assert feed.rows(HISTORY) == history
    loaded(feed.rebuild())
    assert feed.state() == before


def test_a_history_that_a_column_dates_is_adopted_with_its_gaps(feed):
    feed.execute(OLD + "; ALTER TABLE old.shops ADD since date DEFAULT '2022-01-01'")
    feed.execute(
        'UPDATE old.shops SET since = valid_from FROM old.versions AS v WHERE v.shop = "Shop" AND valid_to > now()'
    )
    spec = (
        "{file: 'shops_{date}.csv', key: [shop], delivery: delta, history: {valid_from: since}, columns: %s}"
    )
    feed.topic("tables: {shops: %s}" % (spec % "{shop: integer, size: integer, since: date}"), days=1)
    assert adopting(feed, "shops", "old.shops", "old.versions").rows == 2
    feed.deliver("shops", 1, "shop,size,since", f"1,3,{day(-60)}")
    loaded(feed.run())
    loaded(feed.rebuild())
    assert feed.rows(HISTORY) == [
        (1, 4, -90, -60),
        (1, 3, -60, -30),
        (1, 5, -30, None),
        (2, 6, -20, None),
        (9, 1, -50, -40),
    ]


def test_a_table_that_has_our_name_is_adopted_and_moved_aside(feed):
    feed.execute(
        "CREATE SCHEMA t_raw; CREATE TABLE t_raw.trees (id int PRIMARY KEY, name text);"
        "INSERT INTO t_raw.trees VALUES (5, 'bay')"
    )
    feed.topic(TREES, days=1)
    feed.deliver("trees", 1, "id,name", "1,oak")
    assert "kms adopt TOPIC/TABLE --from t_raw.trees" in feed.plan()[0].reason
    adopting(feed, "trees", "t_raw.trees")
    loaded(feed.run())
    assert (trees(feed), feed.rows("TABLE t_raw.trees_adopted")) == ([(1, "OAK"), (5, "BAY")], [(5, "bay")])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("INSERT INTO old.shops VALUES (1, 5, 90)", "has the key 1 twice"),
        ("ALTER TABLE old.shops DROP size", "has no column 'size'"),
        (
            "ALTER TABLE old.shops ALTER size TYPE numeric USING size + 0.5",
            "the value 5.5 of 'size' does not fit integer",
        ),
        ("UPDATE old.shops SET size = 7", "is current, and the table has no such row"),
        ("UPDATE old.versions SET valid_to = '2022-04-01' WHERE size = 4", "overlaps the next one"),
        ("UPDATE old.versions SET valid_to = '2022-05-01' WHERE shop = 9", "the table's start"),
        ("UPDATE old.shops SET shop_sk = 70", "are not unique"),
    ],
)
def test_rows_that_do_not_fit_are_refused_and_nothing_is_adopted(feed, damage, message):
    feed.topic(SHOP)
    feed.execute(f"{OLD}; {damage}")
    with pytest.raises(KmsError, match=message):
        adopting(feed, "shops", "old.shops", "old.versions")
    assert feed.value("SELECT to_regclass('t_raw.shops') IS NULL")
