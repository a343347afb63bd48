"""A distributed table through its life: placed after it has loaded, changed, adopted and erased."""

from kms_pipeline_tests.erasure.people import erase
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.runner.test_baselines import adopting

SHOP = """
anomalies: false
tables:
  people:
    file: "people_{date}.csv"
    key: [person]
    delivery: delta
    columns: {person: integer, name: text}
  orders:
    file: "orders_{date}.csv"
    key: [id]
    delivery: delta
    history: true
    surrogate_key: order_sk
    columns:
      id: integer
      person: {type: integer, references: people}
    refined: {python: "twice:twice"}
"""
PLACES = {"people": "copy", "orders": "key"}


def begin(cluster, places):
    cluster.write("twice.py", "def twice(rows):\n    return rows[['id']].assign(twice=rows['id'] * 2)\n")
    change(cluster, places)
    for number in range(1, 5):
        cluster.deliver("people", number, "person,name", f"{number},Name Number{number}")
        cluster.deliver("orders", number, "id,person", f"{number},{number}", f"9,{number}")


def change(cluster, places, spec=SHOP):
    cluster.places = places
    cluster.topic(spec)


def numbers(cluster, key="id"):
    return dict(cluster.rows(f"SELECT {key}, order_sk FROM t_raw.orders"))


def test_a_loaded_table_is_distributed_in_place_widened_and_taken_back(cluster):
    begin(cluster, {})
    loaded(cluster.run(until=1))
    cluster.execute("CREATE VIEW t_raw.mine AS SELECT person FROM t_raw.orders")
    first = numbers(cluster)

    change(cluster, PLACES)
    loaded(cluster.run(until=2))
    sharded = dict.fromkeys(["t_raw.orders", "t_raw.orders_hist", "t_refined.orders"], "id")
    assert cluster.shards() == sharded | {"t_raw.people": "copy"}
    assert cluster.value("SELECT pg_relation_size('t_raw.orders')") == 0  # No rows stay behind.

    wider = SHOP.replace("id: integer", "id: bigint").replace(
        "name: text}", "called: {type: text, was: name}}"
    )
    change(cluster, PLACES, wider)
    loaded(cluster.run(until=3))
    assert cluster.shards() == sharded | {"t_raw.people": "copy"}

    change(cluster, {}, wider)
    loaded(cluster.run(until=4))
    assert cluster.shards() == {}
    assert first.items() <= numbers(cluster).items() and len(set(numbers(cluster).values())) == 5
    assert cluster.rows("SELECT id, twice FROM t_refined.orders ORDER BY 1") == [
        (n, 2 * n) for n in (1, 2, 3, 4, 9)
    ]
    assert cluster.rows("SELECT person FROM t_raw.orders_hist WHERE id = 9 ORDER BY valid_from") == [
        (1,),
        (2,),
        (3,),
        (4,),
    ]
    assert cluster.value("SELECT count(*) FROM t_raw.mine") == 5


def test_adopted_rows_outlast_another_type_of_key_and_an_erasure(cluster):
    begin(cluster, PLACES)
    cluster.execute(
        """
        CREATE SCHEMA old;
        CREATE TABLE old.orders AS SELECT 7 AS id, 1 AS person, 500 AS order_sk;
        CREATE TABLE old.history AS SELECT *, date '2020-01-01' AS valid_from, NULL::date AS valid_to FROM old.orders
        """
    )
    assert adopting(cluster, "orders", "old.orders", "old.history").rows == 1
    loaded(cluster.run(until=1))
    before = numbers(cluster)
    assert before[7] == 500 and min(before.values()) == 500

    change(cluster, PLACES, SHOP.replace("id: integer", "id: smallint"))
    loaded(cluster.rebuild())
    assert numbers(cluster) == before
    assert cluster.shards()["t_refined.orders"] == "id"

    erase(cluster, 1)
    assert cluster.rows("SELECT name, _embryo FROM t_raw.people WHERE person = 1") == [(None, True)]
    erase(cluster, 9, table="t/orders")
    assert cluster.rows("SELECT id FROM t_raw.orders_hist ORDER BY 1") == [(1,), (7,)]
