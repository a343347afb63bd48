"""A source, a hub and two warehouses over several days."""

import shutil

from kms_pipeline.hub import admin
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.hub.team import NOTES, PROD

SHOP = """
timezone: Europe/Berlin
tables:
  customers:
    file: "customers_{date}.csv"
    key: [customer_id]
    delivery: full
    max_deletes: 50%
    history: true
    surrogate_key: customer_sk
    format: {decimal: ",", null_values: ["-"], delimiter: ";"}
    columns:
      customer_id: {type: integer, from: [Nr]}
      name: {type: varchar(20), default: Unknown, strip: "*"}
      country: {type: text, map: {D: DE, DE: XX}}
      born_on: {type: date, formats: ["%d/%m/%Y"]}
      credit: numeric(8,3)
  orders:
    file: "orders_{date}.csv"
    key: [order_id]
    delivery: delta
    filter: order_id > 0
    columns:
      order_id: bigint
      customer_id: {type: integer, default: -1, references: {table: customers, as: customer_sk}}
      note: {type: text, optional: true}
      state: {type: text, values: [open, paid], default: none}
      at: timestamptz
      sent_on: {type: date, value: day}
"""
STOCK = """
  stock: {file: "stock_{date}.csv", key: [item], delivery: full, columns: {item: smallint, amount: integer}}
"""
INSTANCES = """
instances:
  prod: {role: $prod, access: full}
  dev:
    role: $dev
    access: masked
    tables:
      t/customers:
        where: "country = 'DE'"
        mask: {customer_id: hash, name: hash, born_on: year}
        clear: [country]
      t/orders: {clear: [order_id, state]}
"""
CUSTOMERS = "Nr;name;country;born_on;credit"
ORDERS = "order_id,customer_id,note,state,at"


def push_three_days(team):
    team.push(
        "customers", 1, CUSTOMERS, "1;*Ann*;D;03/04/1980;1,234", "2;Bob;FR;-;-", "3;;D;-;5", "4;Di;DE;-;-"
    )
    team.push(
        "orders",
        1,
        ORDERS,
        '10,1,"two\nlines",open,2022-04-04 10:00',
        "11,2,b,paid,",
        "12,,c,,",
        "0,1,test,open,",
    )
    team.push("customers", 2, CUSTOMERS, "1;Anna;D;03/04/1980;1,234", "2;Bob;FR;-;-", "3;;D;never;5")
    team.push(
        "orders", 2, "order_id,customer_id,state,at", "10,1,open,", "10,1,paid,", "13,3,open,", "x,1,open,"
    )
    team.push(
        "customers", 3, CUSTOMERS, "1;Anna;D;03/04/1980;1,234", "2;Bob;FR;-;-", "3;;D;-;5", "5;Eve;D;-;-"
    )
    team.push("orders", 3, ORDERS)


def comparable(feed):
    """A hub applies defaults when it is pushed to, and a pulled row's line is its `_hub_id`."""
    state = feed.state()
    state["counts"] = [row for row in state["counts"] if row[3] != "stage_default_count"]
    state["rejects"] = feed.rows(
        "SELECT table_name, data_date, column_name, reason, record FROM etl.rejects ORDER BY 1"
    )
    return state


def test_a_full_instance_equals_a_direct_load_and_a_masked_one_holds_a_subset_that_joins(team):
    team.apply(SHOP + STOCK, INSTANCES + "      t/stock: {mask: {item: hash}}")
    push_three_days(team)
    source = team.connect(team.database("source"))
    source("CREATE TABLE stock AS SELECT generate_series(1, 20) AS item, 5 AS amount")
    for number in (1, 2, 3):
        source(
            f"UPDATE stock SET amount = 0 WHERE item % 3 = {number}; DELETE FROM stock WHERE item = {number}"
        )
        export = source("SELECT item || ',' || amount FROM stock")
        team.push("stock", number, "item,amount", *(line for (line,) in export))
    prod, dev, direct = team.instance("prod"), team.instance("dev"), team.direct()
    for warehouse in (prod, dev, direct):
        loaded(warehouse.run(until=3))

    assert comparable(prod) == comparable(direct)
    assert prod.rows("SELECT note, state FROM t_raw.orders WHERE order_id = 10") == [("two\nlines", "paid")]
    assert dev.rows(
        """
        SELECT order_id, country, born_on::text, note, c.customer_id = o.customer_id, c.customer_id IN (1, 3)
        FROM t_raw.orders AS o JOIN t_raw.customers AS c USING (customer_sk) ORDER BY 1
        """
    ) == [
        (10, "DE", "1980-01-01", None, True, False),
        (12, None, None, None, True, False),
        (13, "DE", None, None, True, False),
    ]
    assert dev.value("SELECT count(*) FROM t_raw.customers WHERE _embryo IS FALSE") == 3
    assert dev.metrics("raw/customers", 2)["delete"] == 0, "a rejected row's key counts as present"
    assert dev.rows("SELECT column_name, reason, record FROM etl.rejects") == [
        ("born_on", "was rejected when it was pushed", None)
    ]
    assert team.counts("prod", "received", "delivered", "faulty") == [
        (4, 4, 0), (3, 2, 1), (4, 4, 0), (4, 4, 0), (4, 3, 1), (19, 19, 0), (18, 18, 0), (17, 17, 0)
    ]  # fmt: skip


def test_days_pulled_backwards_equal_days_pulled_in_order(team):
    team.apply("prior_day: none\n" + SHOP, PROD)
    push_three_days(team)
    prod, direct = team.instance("prod"), team.direct()
    for number in (3, 2, 1):
        loaded(prod.run_days(number))
    loaded(direct.run(until=3))
    assert comparable(prod) == comparable(direct)


def test_corrections_rewind_and_rebuild_need_no_hub(team):
    team.apply(SHOP, PROD)
    push_three_days(team)
    prod = team.instance("prod")
    loaded(prod.run(until=3))
    before = prod.state()
    team.admin(f"ALTER ROLE {team.roles['prod']} NOLOGIN")

    loaded(prod.run_days(2, force=True, refetch=True))
    prod.rewind(1)
    loaded(prod.run(until=3))
    loaded(prod.rebuild())
    assert prod.state() == before
    assert "Cannot reach the hub" in problem(prod.run(until=4), "stage/orders", 4)

    repaired = prod.write("repaired.csv", f"{CUSTOMERS}\n1;*Al*;D;-;-\n2;Bob;FR;-;-\n3;;D;-;5\n5;Eve;D;-;-\n")
    loaded(prod.run_days(3, only="customers", file=str(repaired)))
    assert prod.rows("SELECT name, country FROM t_raw.customers WHERE customer_id = 1") == [("Al", "DE")]


def test_a_day_waits_for_its_push_and_a_second_push_goes_with_the_next_day(team):
    team.apply()
    prod = team.instance("prod", NOTES.replace('    file: "notes_{date}.csv"\n', ""))
    assert "nothing has been pushed" in problem(prod.run_days(1), "stage/notes", 1)
    assert team.push("notes", 1, "id,text", "1,a").rows == 1
    assert team.push("notes", 1, "id,text", "1,a") is None
    loaded(prod.run(until=1))
    team.push("notes", 1, "id,text", "2,late")
    loaded(prod.run_days(1))
    assert [step.state for step in prod.plan(until=2)] == ["late", "blocked"]
    team.push("notes", 2, "id,text")
    loaded(prod.run(until=2))
    assert prod.rows("SELECT id, _data_date FROM t_raw.notes ORDER BY 1") == [(1, day(1)), (2, day(2))]


def test_of_full_deliveries_the_newest_counts_and_a_skipped_day_stays_out(team):
    team.apply(
        NOTES
        + "    key: [id]\n    delivery: full\n"
        + NOTES.replace("tables:\n", "").replace("notes", "logs")
    )
    prod = team.instance("prod")
    team.push("notes", 1, "id,text", "1,a", "2,wrong")
    team.push("notes", 1, "id,text", "1,a", "3,right")
    team.push("logs", 1, "id,text", "1,bad")
    loaded(prod.skip("logs", 1))
    loaded(prod.run(until=1))
    team.push("notes", 1, "id,text", "4,too late")
    team.push("notes", 2, "id,text", "1,a", "3,right")
    team.push("logs", 2, "id,text", "2,good")
    loaded(prod.run(until=2))
    assert prod.rows("SELECT id FROM t_raw.notes ORDER BY 1") == [(1,), (3,)]
    assert prod.rows("SELECT id FROM t_raw.logs") == [(2,)]
    assert team.counts("prod", "delivered", "suppressed") == [(0, 1), (1, 0), (2, 3), (2, 0)]


def test_reference_files_and_days_without_a_delivery_load_as_they_would_directly(team):
    team.apply(NOTES + "    days: any\n  codes: {file: codes.csv, columns: {code: text}}\n")
    codes = str(team.hub.write("deliveries/codes.csv", "code\nA\n"))
    assert admin.push(team.project, "t/codes", [codes], day(1))
    assert not admin.push(team.project, "t/codes", [codes], day(2))
    team.push("notes", 2, "id,text", "1,a")
    prod, direct = team.instance("prod"), team.direct()
    for warehouse in (prod, direct):
        loaded(warehouse.run(until=3))
    assert comparable(prod) == comparable(direct)
    assert prod.statuses("raw/notes") == ["skipped", "success", "skipped"]


def test_a_starting_state_reaches_one_instance_before_the_days_changes(team):
    topic = NOTES + "    key: [id]\n    delivery: delta\n"
    team.apply(topic, "instances: {prod: {role: $prod, access: full}, dev: {role: $dev, access: full}}")
    team.push("notes", 1, "id,text", "1,new")
    team.push("notes", 1, "id,text", "1,old", "2,old", only="dev")
    prod, dev = team.instance("prod"), team.instance("dev")
    for warehouse in (prod, dev):
        loaded(warehouse.run(until=1))
    assert prod.rows("SELECT id, text FROM t_raw.notes") == [(1, "new")]
    assert dev.rows("SELECT id, text FROM t_raw.notes ORDER BY 1") == [(1, "new"), (2, "old")]
    assert team.login("prod")("SELECT count(*) FROM hub_prod.t_notes") == [(1,)]
    assert team.cleanup()["notes"].dropped == 3


def test_a_warehouse_made_anew_pulls_again_while_the_hub_has_the_rows(team):
    team.apply()
    team.push("notes", 1, "id,text", "1,a")
    prod = team.instance("prod")

    def start_over():
        prod.execute(
            "DROP SCHEMA etl, t_stage, t_raw CASCADE; DROP SCHEMA IF EXISTS t_state, t_refined CASCADE"
        )
        shutil.rmtree(prod.root / "archive")
        return prod.run(until=1)

    loaded(prod.run(until=1))
    loaded(start_over())
    assert prod.rows("SELECT id FROM t_raw.notes") == [(1,)]
    team.cleanup()
    assert "has been cleaned up" in problem(start_over(), "stage/notes", 1)


def test_values_of_every_type_arrive_unchanged(team):
    types = [
        "double",
        "numeric",
        "boolean",
        "time",
        "timestamp",
        "timestamptz",
        "uuid",
        "jsonb",
        "date",
        "text",
    ]
    columns = "".join(f"      c{number}: {type_}\n" for number, type_ in enumerate(types))
    team.apply(
        f'timezone: Asia/Kolkata\ntables:\n  all:\n    file: "all_{{date}}.csv"\n    columns:\n{columns}'
    )
    team.push(
        "all",
        1,
        ",".join(f"c{number}" for number in range(len(types))),
        f"1.5e300,1.234,ja,10:00:00.5,2022-01-02 03:04,1890-01-02 03:04,{'0' * 32},"
        r'"{""a"": ""\n""}",0001-02-03,"NULL, ""x"""',
        "1e-7,100000000000000000000.10,f,,,2022-10-30T02:30+02:00,,null,,\\.",
    )
    prod, direct = team.instance("prod"), team.direct()
    for warehouse in (prod, direct):
        loaded(warehouse.run(until=1))
    assert direct.value("SELECT count(*) FROM t_raw.all") == 2
    assert comparable(prod) == comparable(direct)
