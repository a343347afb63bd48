"""The options that shape a delivery or a table give the same rows by way of a hub as in a direct load."""

import hashlib
import json

import pytest

from kms_pipeline.hub import admin
from kms_pipeline.spec.errors import DeliveryError, UsageError
from kms_pipeline_tests.feed import Feed, day, loaded
from kms_pipeline_tests.hub.team import PROD

FILES = r"""
tables:
  fixed:
    file: "fixed_{date}.txt"
    records: "^D"
    convert: [tr, x, y]
    control: [{pattern: 'T(?P<rows>\d+)'}, {file: "{file}.sha256"}]
    columns:
      name: {type: text, position: 2-4}
      amount: {type: "numeric(6,2)", position: 5-9, scale: 2}
  nested:
    file: "nested_{date}.json"
    records: "orders[].lines[]"
    columns: {order: {type: integer, from: [../id]}, item: {type: text, from: [item.code]}}
  snapshots:
    file: "snapshots_{date}_*.csv"
    parts: last
    columns: {id: integer}
  changes:
    file: "changes_{date}.csv"
    key: [id]
    delivery: delta
    delete_when: op = 'D'
    max_rejects: 1
    columns: {op: text, id: integer, name: {type: text, required: true}, age: integer}
"""
STAR = """
tables:
  customers:
    file: "customers_{date}.csv"
    key: [id]
    delivery: delta
    history: {valid_from: since, version_key: vk}
    columns: {id: integer, country: text, since: date, boss: {type: integer, references: customers}}
  lines:
    file: "lines_{date}.csv"
    key: [order, line]
    delivery: full
    within: [order]
    columns:
      order: integer
      line: integer
      sold_on: date
      customer: {type: integer, references: {table: customers, at: sold_on, as: customer_vk}}
  stock:
    file: "stock_{date}.csv"
    key: [item]
    delivery: delta
    sequence: serial
    columns: {item: integer, amount: integer, serial: integer}
"""
MASKS = {
    "customers": "where: country = 'DE', mask: {id: hash}, clear: [since, country]",
    "lines": "mask: {order: hash}, clear: [line, sold_on]",
    "stock": "mask: {item: hash}, clear: [amount, serial]",
}


def with_dev(**changes):
    tables = ", ".join(f"t/{name}: {{{subset}}}" for name, subset in (MASKS | changes).items())
    return PROD[:-1] + f", dev: {{role: $dev, access: masked, tables: {{{tables}}}}}}}"


def push(team, table, number, files, **options):
    paths = [str(team.hub.write(f"deliveries/{name}", text.encode())) for name, text in files.items()]
    return admin.push(team.project, f"t/{table}", paths, day(number), **options)


def tables(feed):
    """Without the numbers of versions, which each warehouse gives by itself."""
    return {
        name: [
            {key: value for key, value in json.loads(row).items() if not key.endswith("vk")}
            for (row,) in rows
        ]
        for name, rows in feed.state().items()
        if name.startswith("t_")
    }


def test_files_of_every_shape_are_read_once_in_the_hub(team):
    team.apply(FILES)
    fixed, name = "Hhead\nDaxa01250\nDbob00099\nT2\n", f"fixed_{day(1)}.txt"
    with pytest.raises(UsageError, match=rf"no file .*{name}.sha256"):
        push(team, "fixed", 1, {name: fixed})
    with pytest.raises(DeliveryError, match="sha256"):
        push(team, "fixed", 1, {name: fixed, f"{name}.sha256": "0" * 64})
    team.hub.write(f"deliveries/{name}.sha256", hashlib.sha256(fixed.encode()).hexdigest())
    assert push(team, "fixed", 1, {name: fixed}).rows == 2
    orders = {"orders": [{"id": 1, "lines": [{"item": {"code": "a"}}, {"item": {"code": "b"}}]}]}
    push(team, "nested", 1, {f"nested_{day(1)}.json": json.dumps(orders)})
    push(team, "snapshots", 1, {f"snapshots_{day(1)}_{n}.csv": f"id\n{n}\n" for n in (3, 1)})
    push(team, "snapshots", 1, {f"snapshots_{day(1)}_2.csv": "id\n2\n"})
    changes = ["I,1,Ann,3", "D,1,,old", "D,2,,", "I,2,Bob,4", "I,3,,5"]
    assert team.push("changes", 1, "op,id,name,age", *changes).rejected == 1
    prod, direct = team.instance("prod"), team.direct()
    for warehouse in (prod, direct):
        loaded(warehouse.run(until=1))

    assert tables(prod) == tables(direct)
    assert prod.rows("SELECT name, amount::text FROM t_raw.fixed ORDER BY 1") == [
        ("aya", "12.50"),
        ("bob", "0.99"),
    ]
    assert prod.rows("SELECT s.id, c.id FROM t_raw.snapshots AS s, t_raw.changes AS c") == [(3, 2)]


def test_numbered_batches_are_pushed_once_and_in_order_and_a_fetch_gives_way_to_the_hub(team):
    topic = """
        tables:
          notes: {file: "batch_{number}.csv", columns: {id: integer}}
          api: {fetch: "nowhere:rows", columns: {id: integer}, end: %s}
    """
    team.apply(topic % day(1))
    team.login("writer")(f"INSERT INTO hub.t_api (id, _data_date) VALUES (7, '{day(1)}')")

    def batches(number, *numbers, text="id\n1\n", **options):
        return push(team, "notes", number, {f"batch_{n}.csv": text for n in numbers}, **options)

    assert batches(1, 9, 8).rows == 2
    assert batches(2, 9) is None
    with pytest.raises(DeliveryError, match=r"Batch 10 is missing, and batch_11\.csv must wait"):
        batches(3, 11)
    with pytest.raises(DeliveryError, match="pushed before with other bytes"):
        batches(3, 9, text="id\n2\n")
    assert batches(3, 9, 10).rows == 1
    assert batches(3, 12, accept=True).rows == 1
    with pytest.raises(DeliveryError, match=r"would load before batch_12\.csv"):
        batches(3, 11)
    prod = team.instance("prod")
    loaded(prod.run(until=4))
    assert prod.statuses("raw/notes") == ["success", "skipped", "success", "skipped"]
    assert prod.rows("SELECT (SELECT count(*) FROM t_raw.notes), id FROM t_raw.api") == [(4, 7)]


def test_business_time_partial_deliveries_and_sequences_hold_under_masks_and_filters(team):
    team.apply(STAR, with_dev())
    prod, dev, direct = team.instance("prod"), team.instance("dev"), team.direct()
    customers, lines = "id,country,since,boss", "order,line,sold_on,customer"
    team.push(
        "customers",
        1,
        customers,
        "1,DE,2022-01-01,",
        "1,DE,2022-03-01,3",
        "2,FR,2022-01-01,",
        "3,DE,2022-01-01,",
    )
    team.push(
        "lines", 1, lines, "10,1,2022-02-01,1", "10,2,2022-02-01,1", "10,3,2022-02-01,1", "11,1,2022-04-01,1"
    )
    team.push("stock", 1, "item,amount,serial", "1,5,20")
    for warehouse in (prod, dev, direct):
        loaded(warehouse.run(until=1))
    team.cleanup()

    # Both rows are back-dated, so 1 is still in DE and 2 still is not.
    team.push("customers", 2, customers, "1,FR,2021-01-01,", "2,DE,2021-01-01,")
    team.push("lines", 2, lines, "10,1,2022-02-01,1", "10,9,2022-02-01,1", "12,1,2022-04-05,2")
    team.push("lines", 2, lines, "10,1,2022-02-01,1", "10,2,2022-02-01,1")
    team.hub.deliver("lines", 2, lines, "12,1,2022-04-05,2", "10,1,2022-02-01,1", "10,2,2022-02-01,1")
    team.push("stock", 2, "item,amount,serial", "1,4,10")
    for warehouse in (prod, dev, direct):
        loaded(warehouse.run(until=2))

    assert tables(prod) == tables(direct)
    assert dev.rows(
        """
        SELECT line, since::text, "order" IN (10, 11) FROM t_raw.lines JOIN t_raw.customers_hist ON vk = customer_vk
        ORDER BY 2, 1
        """
    ) == [(1, "2022-01-01", False), (2, "2022-01-01", False), (1, "2022-03-01", False)]
    assert (
        dev.value(
            "SELECT count(*) FROM t_raw.customers AS c JOIN t_raw.customers AS b ON b.id = c.boss AND b.id > 3"
        )
        == 1
    )
    assert dev.rows("SELECT amount FROM t_raw.stock") == [(5,)]
    assert admin.problems(team.project) == ([], [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"customers": "mask: {id: hash, since: year}"}, "'since' .* the order for 'history.valid_from'"),
        ({"lines": "clear: [order, line]"}, "'sold_on' .* the order for 'references.at'"),
        ({"stock": "mask: {item: hash, serial: hash}"}, "'serial' .* the order for 'sequence'"),
    ],
)
def test_a_column_that_orders_rows_cannot_be_masked(tmp_path, change, message):
    hub = Feed(tmp_path, f"postgresql:///unused?host={tmp_path}")
    hub.topic(STAR)
    hub.settings(f"hub: {{topics: [t], {with_dev(**change).replace('$', '')}}}")
    with pytest.raises(UsageError, match=message):
        admin.validate(hub.warehouse.project)


def test_masks_and_filters_follow_a_reference_to_another_topic(team):
    crm = "tables: {people: {file: p.csv, key: [id], delivery: delta, columns: {id: integer, land: text}}}"
    sales = (
        "tables: {sales: {file: s.csv, columns: {n: integer, who: {type: integer, references: crm/people}}}}"
    )
    subsets = "crm/people: {where: land = 'DE', mask: {id: hash}}, t/sales: {clear: [n]}"
    team.describe(sales, f"instances: {{dev: {{role: $dev, access: masked, tables: {{{subsets}}}}}}}")
    team.hub.topic(crm, name="crm")
    team.hub.write("kms.yaml", (team.hub.root / "kms.yaml").read_text().replace("[t]", "[crm, t]"))
    admin.apply(team.project)
    people = team.hub.deliver("people", 1, "id,land", "1,DE", "2,FR")
    admin.push(team.project, "crm/people", [str(people)], day(1))
    team.push("sales", 1, "n,who", "10,1", "20,2")
    dev = team.instance("dev")
    dev.topic(f'source: {{hub: "{team.url("dev")}", instance: dev}}\n{crm}', name="crm")
    loaded(dev.run(until=1))
    assert dev.rows(
        "SELECT n, who = 1, id IS NULL FROM t_raw.sales LEFT JOIN crm_raw.people ON id = who"
    ) == [(10, False, False)]
