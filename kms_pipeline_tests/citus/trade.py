"""A topic with every option that changes how rows are written, and three days of synthetic deliveries for it."""

import random
import re

from kms_pipeline_tests.feed import Feed, day

DAYS = 3
PLACES = {"regions": "copy", "orders": "key", "quotes": "key", "lines": "order_id", "visits": "order_id"}
TRADE = """
timezone: Pacific/Auckland
anomalies: false
tables:
  regions:
    file: "regions_{date}.csv"
    key: [region]
    delivery: full
    max_deletes: 100%
    surrogate_key: region_sk
    columns: {region: text, tax: integer}
  orders:
    file: "orders_{date}.csv"
    key: [order_id]
    delivery: delta
    history: {version_key: version_sk}
    surrogate_key: order_sk
    filter: price IS DISTINCT FROM 13
    delete_when: op = 'D'
    max_rejects: 100%
    rules:
      dear: {sql: "SELECT order_id FROM changed WHERE price = 19", severity: reject}
      cheap: {where: price = 10}
    metrics: {turnover: sum(price)}
    columns:
      op: {type: text, store: false}
      order_id: integer
      placed_at: timestamptz
      price: integer
      region: {type: text, references: {table: regions, as: region_sk}}
    refined:
      follows: {regions: region}
      sql: >-
        SELECT order_id, placed_at::date AS placed_on, price + tax AS gross
        FROM changed LEFT JOIN t_raw.regions USING (region) CROSS JOIN generate_series(1, 2) WHERE price <> 11
  quotes:
    file: "quotes_{date}.csv"
    key: [order_id]
    delivery: full
    max_deletes: 100%
    history: {valid_from: since, version_key: quote_sk}
    columns: {order_id: integer, since: date, offer: integer}
  lines:
    file: "lines_{date}.csv"
    key: [line, order_id]
    delivery: full
    within: [order_id]
    max_deletes: 100%
    max_rejects: 100%
    duplicates: {keep: reject}
    columns:
      line: integer
      order_id: {type: integer, references: {table: quotes, at: sold_on, as: quote_sk}}
      sold_on: date
    refined: {columns: {month: "extract(month from sold_on)"}}
  visits:
    file: "visits_{date}.csv"
    columns:
      order_id: {type: integer, required: true, references: {table: orders, as: order_sk}}
  depots:
    file: "depots_{date}.csv"
    key: [depot]
    delivery: delta
    columns:
      depot: integer
      region: {type: text, references: {table: regions, as: region_sk}}
workflows:
  daily:
    sql: SELECT placed_on, sum(gross) AS gross FROM t_refined.orders GROUP BY 1
    key: [placed_on]
    refresh_by: {placed_on: refined/orders}
"""
# Other numbers may be given, but each has to lead to the same row.
_POINTERS = [
    "SELECT o.order_id, r.region FROM t_raw.orders AS o JOIN t_raw.regions AS r USING (region_sk)",
    "SELECT d.depot, r.region FROM t_raw.depots AS d JOIN t_raw.regions AS r USING (region_sk)",
    "SELECT order_id FROM t_raw.visits JOIN t_raw.orders USING (order_id, order_sk)",
    "SELECT order_id, line, valid_from FROM t_raw.lines JOIN t_raw.quotes_hist USING (order_id, quote_sk)",
    "SELECT count(*) - count(DISTINCT order_sk) FROM t_raw.orders",
    "SELECT count(*) - count(DISTINCT version_sk) FROM t_raw.orders_hist",
    "SELECT count(*) - count(DISTINCT quote_sk) FROM t_raw.quotes_hist",
]


class Distributing(Feed):
    """Adds `distribute` to the tables of each topic that is written, as `places` says."""

    places = PLACES

    def write(self, path, text):
        for table, place in self.places.items() if path.startswith("topics/") else ():
            text = re.sub(rf"(?m)^  {table}:\n", rf"\g<0>    distribute: {place}\n", text)
        return super().write(path, text)

    def shards(self):
        """By raw or refined table, its shard column or 'copy'."""
        return dict(
            self.rows(
                "SELECT logicalrelid::text, coalesce(column_to_column_name(logicalrelid, partkey), 'copy') "
                "FROM pg_dist_partition WHERE logicalrelid::text ~ '_(raw|refined)\\.'"
            )
        )


def deliver(feed, number, seed=0):
    draw = random.Random(f"{number} {seed}")

    def some(count, row):
        return [row() for _ in range(count)]

    def order_id():
        return draw.randrange(1, 16 + 4 * number)

    def region():
        return draw.choice(["north", "south", "east", f"new {number}", ""])

    def when():
        return day(draw.randrange(-5, 3))

    feed.deliver(
        "regions",
        number,
        "region,tax",
        *(f"{r},{draw.randrange(3)}" for r in ["north", "south", "east"][: 3 - number % 2]),
    )
    orders = some(
        24,
        lambda: (
            f"{draw.choice('UUUUUD')},{order_id()},{when()} 13:30:00+00:00,{draw.randrange(10, 20)},{region()}"
        ),
    )
    orders += [orders[0], f"D,{order_id()},never,,", f"U,{order_id()},never,12,"]
    feed.deliver("orders", number, "op,order_id,placed_at,price,region", *orders)
    feed.deliver(
        "quotes",
        number,
        "order_id,since,offer",
        *some(20, lambda: f"{order_id()},{when()},{draw.randrange(3)}"),
    )
    feed.deliver(
        "lines",
        number,
        "line,order_id,sold_on",
        *some(24, lambda: f"{draw.randrange(3)},{order_id()},{when()}"),
    )
    feed.deliver("visits", number, "order_id", *some(9, lambda: order_id() + 2))
    feed.deliver(
        "depots", number, "depot,region", f"1,{region()}", f"1,far {number}", f"{number + 1},{region()}"
    )


def begin(*feeds, spec=TRADE):
    for feed in feeds:
        feed.topic(spec, days=DAYS)
        for number in range(1, DAYS + 1):
            deliver(feed, number)


def state(feed):
    """In an order that does not depend on the server's collation."""
    found = feed.state() | {query: feed.rows(query) for query in _POINTERS}
    return {name: sorted(rows, key=str) for name, rows in found.items()}


def changed_rows(report):
    changes = (change for one in report.corrections for change in one.changed_rows.items())
    return {(workflow.name, period): rows for (workflow, period), rows in changes}
