"""Filters and samples follow references."""

from kms_pipeline_tests.feed import day, loaded

CHAIN = """
tables:
  customers:
    file: "customers_{date}.csv"
    key: [id]
    delivery: delta
    delete_when: gone
    columns: {id: bigint, country: text, gone: {type: boolean, optional: true}}
  orders:
    file: "orders_{date}.csv"
    key: [shop, id]
    delivery: delta
    columns:
      shop: text
      id: integer
      customer: {type: integer, references: {table: customers, unknown: keep}}
  items:
    file: "items_{date}.csv"
    columns: {shop: text, order: {type: integer, references: {table: orders, with: [shop]}}}
"""
DEV = """
instances:
  dev:
    role: $dev
    access: masked
    tables:
      t/customers: {%s, mask: {id: hash}, clear: [gone]}
      t/orders: {mask: {shop: hash}, clear: [id]}
"""


def test_orders_follow_a_customer_who_was_cleaned_up_or_has_moved(team):
    team.apply(CHAIN, DEV % "where: country = 'DE'")
    dev = team.instance("dev")
    team.push("customers", 1, "id,country", "1,DE", "2,FR", "3,DE", "4,DE", "5,FR")
    team.push("orders", 1, "shop,id,customer", "a,1,1", "a,2,2")
    team.push("items", 1, "shop,order")
    loaded(dev.run(until=1))
    assert team.cleanup()["customers"].dropped == 5

    team.push("customers", 2, "id,country,gone", "4,,true", "5,,true")
    team.push("orders", 2, "shop,id,customer", "a,3,1", "a,4,2", "a,5,3", "a,6,", "a,7,99")
    team.push("items", 2, "shop,order", "a,1", "a,2", "a,3", "a,4")
    team.push("customers", 3, "id,country", "3,FR", "2,DE")
    team.push("orders", 3, "shop,id,customer", "a,8,3", "a,9,2")
    team.push("items", 3, "shop,order")
    loaded(dev.run(until=3))

    assert dev.rows(
        """
        SELECT o.id, c.id IS NOT NULL FROM t_raw.orders AS o LEFT JOIN t_raw.customers AS c ON c.id = customer
        WHERE o._embryo IS FALSE ORDER BY 1
        """
    ) == [(1, True), (3, True), (5, True), (6, False), (9, True)]
    assert dev.rows(
        """
        SELECT id, _embryo FROM t_raw.items AS i JOIN t_raw.orders AS o ON (o.shop, id) = (i.shop, "order")
        ORDER BY 1
        """
    ) == [(1, False), (3, False)]
    assert dev.value("SELECT count(*) FROM t_raw.items") == 2
    deletions = dev.metrics("raw/customers", 2)
    assert (deletions["tombstone"], deletions["delete"]) == (1, 1)


def test_a_sample_takes_its_share_of_the_keys_with_all_their_rows(team):
    team.apply(CHAIN, DEV % "sample: 10%")
    team.hub.execute(
        f"""
        INSERT INTO hub.t_customers (id, _data_date) SELECT generate_series(1, 5000), '{day(1)}';
        INSERT INTO hub.t_orders (shop, id, customer, _data_date)
        SELECT 'a', n, n % 5000 + 1, '{day(1)}' FROM generate_series(1, 10000) AS n
        """
    )
    [(customers, orders, joined)] = team.login("dev")(
        """
        SELECT (SELECT count(*) FROM hub_dev.t_customers), (SELECT count(*) FROM hub_dev.t_orders),
               (SELECT count(*) FROM hub_dev.t_orders JOIN hub_dev.t_customers AS c ON c.id = customer)
        """
    )
    assert 370 < customers < 630
    assert orders == joined == 2 * customers


def test_orders_that_are_pushed_first_wait_for_the_days_customers(team):
    team.apply(CHAIN, DEV % "where: country = 'DE'")
    dev = team.instance("dev")
    team.push("orders", 1, "shop,id,customer", "a,1,1", "a,2,2")
    team.push("items", 1, "shop,order")
    dev.run(until=1)
    team.push("customers", 1, "id,country", "1,DE", "2,FR")
    loaded(dev.run(until=1))
    assert dev.rows("SELECT id FROM t_raw.orders WHERE _embryo IS FALSE") == [(1,)]
