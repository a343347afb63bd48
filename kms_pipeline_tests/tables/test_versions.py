"""Business time: histories that a column dates, and the rows that point at their versions."""

import pytest

from kms_pipeline.spec.errors import UsageError
from kms_pipeline_tests.conftest import CHECKOUT
from kms_pipeline_tests.feed import day, loaded, problem

CUSTOMERS = """
  customers:
    file: "customers_{date}.csv"
    days: any
    key: [id]
    delivery: delta
    history: {valid_from: since, version_key: version_sk}
    columns: {id: integer, since: date, region: text}
"""
STAR = f"""
tables:{CUSTOMERS}
  sales:
    file: "sales_{{date}}.csv"
    days: any
    key: [sale]
    delivery: delta
    columns:
      sale: integer
      sold_on: date
      id: {{type: integer, references: {{table: customers, at: sold_on, as: version_sk}}}}
    refined:
      follows: {{customers: id}}
      sql: >-
        select sale, sold_on, coalesce(region, 'none') as region
        from changed left join t_raw.customers_hist using (version_sk)
workflows:
  revenue:
    sql: select sold_on, region, count(*) as sales from t_refined.sales group by 1, 2
    key: [sold_on, region]
    refresh_by: {{sold_on: refined/sales}}
"""


def customers(feed, number, *versions):
    """Each version is an id, the number of its day, and a region."""
    lines = (f"{id},{day(since) if since else ''},{region}" for id, since, region in versions)
    feed.deliver("customers", number, "id,since,region", *lines)


def history(feed):
    since = f"valid_from - '{day(0)}', valid_to - '{day(0)}'"
    return feed.rows(f"SELECT region, {since} FROM t_raw.customers_hist ORDER BY id, valid_from")


def regions(feed):
    return "".join(
        region[0] for (region,) in feed.rows("SELECT region FROM t_refined.revenue ORDER BY sold_on")
    )


def counts(feed, workflow, number, *names):
    metrics = feed.metrics(workflow, number)
    return [metrics[name] for name in names]


def test_a_back_dated_move_takes_the_sales_since_then_along_and_a_rewind_puts_them_back(feed):
    feed.topic(STAR, days=7)
    customers(feed, 1, (7, 1, "North"))
    for number in range(1, 6):
        feed.deliver("sales", number, "sale,sold_on,id", f"{number},{day(number)},7")
    customers(feed, 6, (7, 3, "South"))
    customers(feed, 7, (7, 1, "West"))
    loaded(feed.run(until=5))
    before = feed.state()
    loaded(feed.run(until=6))
    assert regions(feed) == "NNSSS"
    assert counts(feed, "raw/sales", 6, "repoint", "update", "after") == [3, 0, 5]
    assert counts(feed, "revenue", 6, "insert", "delete", "unchanged") == [
        3,
        3,
        0,
    ]  # The other days are not computed.
    loaded(
        feed.run()
    )  # The first version comes again, and is replaced. No pointer moves, but refined follows.
    assert regions(feed) == "WWSSS"
    assert counts(feed, "raw/sales", 7, "repoint") == [0]
    assert feed.rows("SELECT region FROM t_raw.customers WHERE NOT _embryo") == [("South",)]
    feed.rewind(5)
    assert feed.state() == before


def test_sales_that_follow_their_customer_are_derived_in_the_order_of_their_key(feed):
    spec = STAR.replace("sale: integer", "sale: integer\n      remark: text")
    feed.topic(spec.replace("select sale,", "select sale, row_number() over () as place,"), days=2)
    customers(feed, 1, (7, 1, "North"))
    # PostgreSQL puts a short row into the gap that a long one has left on an earlier page.
    sales = (f"{sale},{'x' * (sale * 397 % 900)},{day(1)},7" for sale in range(1, 301))
    feed.deliver("sales", 1, "sale,remark,sold_on,id", *sales)
    customers(feed, 2, (7, 1, "South"))
    loaded(feed.run())
    assert feed.rows("SELECT place, region FROM t_refined.sales ORDER BY sale") == [
        (sale, "South") for sale in range(1, 301)
    ]


def test_a_version_between_two_equal_ones_splits_the_first(feed):
    feed.topic(f"tables:{CUSTOMERS}", days=2)
    customers(feed, 1, (7, 1, "A"), (7, 5, "A"), (8, None, "A"))
    customers(feed, 2, (7, 3, "B"), (7, 5, "A"))
    loaded(feed.run())
    assert history(feed) == [("A", 1, 3), ("B", 3, 5), ("A", 5, None)]
    assert counts(feed, "raw/customers", 1, "insert", "update", "unchanged", "reject") == [1, 1, 0, 1]
    assert counts(feed, "raw/customers", 2, "insert", "update", "unchanged") == [0, 1, 1]
    assert "'history.valid_from' needs a value" in feed.value("SELECT reason FROM etl.rejects")


def test_a_sale_before_its_customer_points_at_the_first_version_once_that_arrives(feed):
    feed.topic(STAR, days=2)
    feed.deliver("sales", 1, "sale,sold_on,id", f"1,{day(1)},7", f"2,{day(2)},")
    customers(feed, 2, (7, 2, "North"), (7, 4, "South"))
    loaded(feed.run(until=1))
    assert feed.rows("SELECT version_sk FROM t_raw.sales ORDER BY sale") == [(None,), (-1,)]
    loaded(feed.run())
    assert regions(feed) == "Nn"
    assert counts(feed, "raw/customers", 2, "insert", "update", "after") == [1, 1, 1]


def test_a_key_that_leaves_a_full_delivery_ends_then_and_may_return_as_it_was(feed):
    feed.topic(f"tables:{CUSTOMERS}".replace("delta", "full"), days=5)
    for number, more in enumerate([[(7, 1, "A")], [], [(7, 1, "A")], [], [(7, 5, "B")]], start=1):
        customers(feed, number, (1, 1, "other"), *more)
    loaded(feed.run(until=2))
    assert history(feed)[1:] == [("A", 1, 2)]
    loaded(feed.run(until=3))
    assert history(feed)[1:] == [("A", 1, None)]
    assert counts(feed, "raw/customers", 3, "insert", "update", "unchanged", "after") == [1, 0, 1, 2]
    loaded(feed.run())
    assert history(feed)[1:] == [("A", 1, 4), ("B", 5, None)]


def test_a_deletion_with_only_its_key_ends_the_last_version_on_its_day(feed):
    feed.topic(
        f"tables:{CUSTOMERS}    delete_when: region = 'gone'\n    filter: since > '2000-01-01'", days=3
    )
    customers(feed, 1, (7, 1, "A"), (8, 1, "A"))
    customers(feed, 3, (7, None, "gone"), (8, None, "gone"), (8, 2, "B"), (9, None, "gone"))
    loaded(feed.run())
    assert history(feed) == [("A", 1, 3), ("A", 1, 2), ("B", 2, None)]
    assert counts(feed, "raw/customers", 3, "tombstone", "duplicate", "delete", "after") == [2, 1, 1, 1]


def test_the_dating_column_may_be_called_valid_from_and_absent_values_come_from_the_version_before(feed):
    columns = "{id: integer, valid_from: timestamptz, region: {type: text, optional: true}}"
    table = f"file: 'c_{{date}}.csv', key: id, delivery: delta, history: {{valid_from: valid_from}}, columns: {columns}"
    feed.topic(f"tables: {{customers: {{{table}}}}}", days=2)
    feed.deliver("c", 1, "id,valid_from,region", "7,2022-01-01 10:00,A", "7,2022-01-01 12:00,B")
    feed.deliver("c", 2, "id,valid_from", "7,2022-01-01 11:00")
    loaded(feed.run())
    hours = "SELECT region, (valid_to - valid_from)::text FROM t_raw.customers_hist ORDER BY valid_from"
    assert feed.rows(hours) == [("A", "01:00:00"), ("A", "01:00:00"), ("B", None)]


def test_at_day_keeps_the_version_of_the_day_on_which_the_row_last_changed(feed):
    spec = STAR.replace("valid_from: since, ", "").replace("at: sold_on", "at: day")
    feed.topic(spec, days=3)
    for number, region in enumerate(["North", "South", "West"], start=1):
        customers(feed, number, (7, 1, region))
        feed.deliver("sales", number, "sale,sold_on,id", f"1,{day(1)},7", f"2,{day(min(number + 1, 3))},7")
    loaded(feed.run())
    assert regions(feed) == "NS"
    numbers = feed.rows("SELECT valid_from, version_sk FROM t_raw.customers_hist ORDER BY 1")
    loaded(feed.rebuild())
    assert feed.rows("SELECT valid_from, version_sk FROM t_raw.customers_hist ORDER BY 1") == numbers


@pytest.mark.parametrize(
    ("unknown", "bosses", "embryos"),
    [("embryo", [(1, 2), (2, -1), (3, 9), (4, 3)], 1), ("reject", [(1, 2), (2, -1)], 0)],
)
def test_an_employee_references_a_manager_in_the_same_file(feed, unknown, bosses, embryos):
    boss = f"{{type: integer, references: {{table: staff, as: boss_sk, unknown: {unknown}}}}}"
    feed.topic(
        "tables: {staff: {file: 'staff_{date}.csv', key: id, delivery: delta, surrogate_key: staff_sk, "
        f"columns: {{id: integer, boss: {boss}}}, refined: {{}}}}}}",
        days=1,
    )
    feed.deliver("staff", 1, "id,boss", "1,2", "2,", "5,8")
    loaded(feed.run())
    feed.deliver("staff", 1, "id,boss", "1,2", "2,", "3,9", "4,3")
    loaded(feed.run_days(1))
    joined = "t_refined.staff AS e JOIN t_refined.staff AS b ON b.staff_sk = e.boss_sk"
    assert feed.rows(f"SELECT e.id, b.id FROM {joined} WHERE NOT e._embryo ORDER BY 1") == bosses
    assert feed.value("SELECT count(*) FROM t_raw.staff WHERE _embryo") == embryos


def test_a_sale_references_a_customer_of_another_topic_without_writing_there(feed):
    table = "file: 'TABLE_{date}.csv', days: any, key: id, delivery: delta"
    numbered = "surrogate_key: c_sk, columns: {id: integer}"
    feed.topic(
        f"tables: {{customers: {{{table.replace('TABLE', 'customers')}, {numbered}}}}}",
        name="crm",
        days=3,
    )
    columns = "{id: integer, customer: {type: integer, references: {table: crm/customers, as: c_sk}}}"
    feed.topic(
        f"tables: {{sales: {{{table.replace('TABLE', 'sales')}, columns: {columns}, refined: {{}}}}}}", days=3
    )
    feed.deliver("customers", 1, "id", "1")
    feed.deliver("customers", 3, "id", "2")
    feed.deliver("sales", 1, "id,customer", "1,1", "2,2")
    assert feed.graph().topic.after == ("crm",)
    pointed = (
        "SELECT c.id FROM t_refined.sales AS s LEFT JOIN crm_raw.customers AS c USING (c_sk) ORDER BY s.id"
    )
    loaded(feed.run(until=2))
    assert (feed.rows(pointed), feed.rows("SELECT id FROM crm_raw.customers")) == ([(1,), (None,)], [(1,)])
    loaded(feed.run())
    assert feed.rows(pointed) == [(1,), (2,)]
    assert counts(feed, "raw/sales", 3, "repoint") == [1]
    feed.deliver("customers", 3, "id", "3")
    loaded(feed.run_days(3, topic="crm"))
    loaded(feed.run())
    assert feed.rows("SELECT c_sk IS NULL FROM t_refined.sales ORDER BY id") == [(False,), (True,)]


def test_an_aggregate_is_computed_whole_when_its_query_changes_and_says_what_it_cannot_take(feed):
    feed.topic(STAR, days=3)
    customers(feed, 1, (7, 1, "North"))
    feed.deliver("sales", 1, "sale,sold_on,id", f"1,{day(1)},7")
    loaded(feed.run(until=1))
    feed.topic(STAR.replace("count(*)", "10 * count(*)"), days=3)
    loaded(feed.run(until=2))
    assert feed.value("SELECT sales FROM t_refined.revenue") == 10
    feed.topic(STAR.replace("key: [sold_on, region]", "key: [sold_on]"), days=3)
    assert "the key was [sold_on, region] and is now [sold_on]" in problem(feed.run(), "revenue", 3)
    loaded(feed.rebuild())
    feed.topic(STAR.replace("select sold_on, region,", "select sold_on, null::text as region,"), days=3)
    assert "coalesce" in " ".join(outcome.message for outcome in feed.rebuild().problems)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("valid_from: since", "valid_from: region", "'region' is text. Name a date or timestamp column"),
        ("key: [id]", "key: [id, since]", "take it out of the key"),
        (", version_key: version_sk", "", "'at' needs 'history: {version_key: ...}'"),
        (", as: version_sk", "", "'at' needs 'as'"),
        ("at: sold_on", "at: sold", "no column 'sold'. Did you mean 'sold_on'?"),
        ("table: customers", "table: crm/customers", "no topic 'crm'"),
        ("{customers: id}", "{customers: sold_on}", "'sold_on' is date, but customers.id is integer"),
        ("refined/sales}", "sales}", "'sales' is no raw, refined or sql workflow"),
        ("    key: [sold_on, region]\n", "", "'refresh_by' needs a 'key'"),
        ("{valid_from: since, version_key: version_sk}", "since", "write {valid_from: since}"),
    ],
)
def test_a_spec_that_cannot_hold_is_refused_with_the_reason(feed, old, new, message):
    feed.topic(STAR.replace(old, new))
    with pytest.raises(UsageError) as error:
        feed.graph()
    assert message in str(error.value)


def test_the_star_of_the_manual_stays_right_when_an_old_sale_is_cancelled(feed):
    page = (CHECKOUT / "docs" / "how-to" / "star-schema.md").read_text()
    feed.topic(page.partition("```yaml\n")[2].partition("```")[0], name="shop", days=2)
    customers, sales = "customer_id,changed_at,region", "sale_id,sold_at,amount,status,customer_id"
    feed.deliver("customers", 1, customers, "7,2022-01-01 00:00,north")
    feed.deliver("sales", 1, sales, *(f"{n},2022-03-0{n} 12:00,{n}0,ok,7" for n in (1, 2, 3)))
    feed.deliver("customers", 2, customers, "7,2022-03-03 00:00,south")
    feed.deliver("sales", 2, sales, "1,,,cancelled,")
    loaded(feed.run())
    assert feed.rows("SELECT region, revenue FROM shop_refined.revenue ORDER BY 1") == [
        ("north", 20),
        ("south", 30),
    ]
