"""Dependencies that are found in the SQL."""

import subprocess
import sys

import pytest

from kms_pipeline.spec.reads import Read, is_read, mentioned
from kms_pipeline_tests.feed import day, loaded

CUSTOMERS = (
    "customers: {file: 'customers_{date}.csv', key: id, delivery: delta, columns: {id: integer, name: text}}"
)
JOIN = "select o.number, c.name from changed o join t_raw.customers c on c.id = o.customer"


def orders(options):
    columns = "{number: integer, customer: integer}"
    return f"orders: {{file: 'orders_{{date}}.csv', key: number, delivery: delta, columns: {columns}, {options}}}"


@pytest.mark.parametrize(
    ("sql", "reads"),
    [
        ("SELECT 1 FROM T_RAW . Customers", True),
        ('with c as (select * from "t_raw"."customers") select * from c;', True),
        ("id in (select id from t_raw.customers where since <= :day) -- known ones", True),
        ("select * from changed, lateral (select a[1 : 2] from warehouse.t_raw.customers) c", True),
        ("table t_raw.customers", True),
        ("select syntax that (only the server can judge from t_raw.customers", True),
        ("select 1 -- from t_raw.customers", False),
        ("select 't_raw.customers', $$ t_raw.customers $$ /* t_raw.customers */", False),
        ("note <> 'see t_raw.customers'", False),
        ("select 1 from t_raw.customers_old", False),
    ],
)
def test_a_table_counts_where_it_is_read_and_not_where_it_is_only_mentioned(sql, reads):
    table = Read("t", "raw", "customers")
    assert (table in mentioned(sql) and is_read(sql, table)) == reads


def test_a_join_without_depends_on_is_replayed_with_the_table_that_it_joins(feed):
    feed.topic(f"tables: {{{CUSTOMERS}, {orders(f'refined: {{sql: {JOIN!r}}}')}}}", days=3)
    for number, name in enumerate(["Ann", "Anna", "Annette"], start=1):
        feed.deliver("customers", number, "id,name", f"7,{name}")
        feed.deliver("orders", number, "number,customer", f"{number},7")
    loaded(feed.run())
    feed.deliver("orders", 1, "number,customer", "0,7")
    loaded(feed.run_days(1))
    assert feed.rows("SELECT name FROM t_refined.orders ORDER BY number") == [
        ("Ann",),
        ("Anna",),
        ("Annette",),
    ]


@pytest.mark.parametrize(
    ("options", "reader"),
    [
        ("filter: customer in (select id from t_raw.customers)", "raw/orders"),
        ("rules: {known: {sql: select id from t_raw.customers_hist}}", "raw/orders"),
        ("refined: {columns: {n: (select count(*) from t_raw.customers)}}", "refined/orders"),
    ],
)
def test_every_option_with_sql_orders_its_workflow(feed, options, reader):
    feed.topic(f"tables: {{{CUSTOMERS}, {orders(options)}}}")
    assert "raw/customers" in feed.graph()[reader].depends_on
    assert feed.graph().remarks == []


def test_another_topic_is_waited_for_and_what_cannot_be_ordered_is_reported(feed):
    rule = "rules: {odd: {sql: 'select number from t_refined.orders, t_stage.customers, u_refined.names'}}"
    feed.topic(f"after: a\ntables: {{{CUSTOMERS}, {orders(f'refined: {{}}, {rule}')}}}")
    feed.topic("workflows: {one: {sql: select 1 as one}}", name="a")
    feed.topic("after: t\nworkflows: {names: {sql: select * from a_refined.one}}", name="u")
    assert feed.graph("u").topic.after == ("t", "a")
    assert [remark.partition(". ")[0] for remark in feed.graph().remarks] == [
        "t/raw/orders reads t_refined.orders, but refined/orders has to run after it",
        "t/raw/orders reads t_stage.customers, which may hold another period",
        "t/raw/orders reads u_refined.names, but the topic u has to run after t",
    ]


def test_a_spec_whose_joins_are_declared_does_not_import_the_parser(feed):
    feed.topic(f"tables: {{{CUSTOMERS}, {orders(f'refined: {{sql: {JOIN!r}, depends_on: raw/customers}}')}}}")
    script = (
        "import sys; from kms_pipeline.spec.project import *; load_project(); print('sqlglot' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=feed.root, text=True) == "False\n"


def test_a_table_behind_a_view_is_reported_until_it_is_declared(feed):
    def notes(depends_on, number):
        count = f"{{sql: select count(*) as n from Known, start: {day(2)}, depends_on: [{depends_on}]}}"
        feed.topic(f"tables: {{{CUSTOMERS}}}\nworkflows: {{counted: {count}}}", days=3)
        feed.deliver("customers", number, "id,name", "7,Ann")
        return [
            note for outcome in loaded(feed.run(until=number)).outcomes.values() for note in outcome.notes
        ]

    notes("", 1)
    feed.execute("CREATE VIEW everyone AS TABLE t_raw.customers; CREATE VIEW known AS TABLE everyone")
    [note] = notes("", 2)
    assert "t_raw.customers through the view known" in note
    assert "Add raw/customers to 'depends_on'" in note
    assert notes("raw/customers", 3) == []
