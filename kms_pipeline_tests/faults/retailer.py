"""A retailer's warehouse for the soak, with senders of synthetic files.

It has days, hours and months, snapshots, history in business time, a star, erasures and a pruned archive.
"""

import json
import re
import shutil
from datetime import datetime, time, timedelta

from kms_pipeline_tests.erasure.people import erase, places_of
from kms_pipeline_tests.feed import Feed, day, differences, loaded

PERIODS = {
    "t": [day(number) for number in range(1, 10)],
    "web": [datetime.combine(day(6), time(21)) + timedelta(hours=number) for number in range(5)],
    "books": [day(1).replace(month=month, day=1) for month in (1, 2, 3)],
}
FIRST_LOAD = {"t": 5, "web": 1, "books": 1}
UNDO_DAYS, KEEP_DAYS = 3, 4
CUSTOMERS = 120

SPECS = {
    "t": f"""
start: {PERIODS["t"][0]}
end: {PERIODS["t"][-1]}
tables:
  shops:
    file: "shops_{{date}}_*.csv"
    parts: last
    key: [shop]
    delivery: full
    history: true
    surrogate_key: shop_sk
    max_deletes: 100%
    max_rejects: 100%
    columns: {{shop: integer, size: integer}}
    refined: {{sql: "SELECT shop, size / 2 AS half FROM changed WHERE size IS DISTINCT FROM 3"}}
  customers:
    file: "customers_{{date}}.csv"
    key: [customer]
    delivery: full
    history: {{valid_from: moved_on, version_key: customer_sk}}
    max_deletes: 100%
    max_rejects: 100%
    columns: {{customer: integer, name: text, region: integer, moved_on: date}}
  sales:
    file: "sales_{{date}}.csv"
    key: [sale]
    delivery: delta
    history: true
    max_rejects: 100%
    filter: sale > 0
    delete_when: size = 0
    columns:
      sale: integer
      size: integer
      sold_on: date
      shop: {{type: integer, references: {{table: shops, as: shop_sk}}}}
      customer: {{type: integer, references: {{table: customers, at: sold_on, as: customer_sk}}}}
    refined:
      follows: {{customers: customer}}
      sql: >-
        SELECT sale, sold_on, size, name, coalesce(region, -1) AS region
        FROM changed LEFT JOIN t_raw.customers_hist USING (customer_sk)
  sizes:  # Nothing is tied to it, so it takes every shortcut.
    file: "sales_{{date}}.csv"
    key: [sale]
    delivery: delta
    max_rejects: 100%
    delete_when: size = 0
    columns: {{sale: integer, size: integer, sold_on: date, shop: integer, customer: integer}}
    refined: {{columns: {{half: size / 2}}, drop: [size, sold_on, shop, customer]}}
workflows:
  revenue:
    sql: SELECT sold_on, region, sum(size) AS revenue FROM t_refined.sales GROUP BY 1, 2
    key: [sold_on, region]
    refresh_by: {{sold_on: refined/sales}}
""",
    "web": f"""
every: hour
start: {PERIODS["web"][0]:%Y-%m-%dT%H}
end: {PERIODS["web"][-1]:%Y-%m-%dT%H}
tables:
  orders:
    file: "orders_{{date}}.json"
    records: "orders[]"
    key: [id]
    delivery: delta
    sequence: revision
    columns:
      id: integer
      revision: integer
      name: text
      placed_on: date
      customer:
        type: integer
        references: {{table: t/customers, at: placed_on, as: customer_sk, on_erase: delete}}
  lines:
    file: "orders_{{date}}.json"
    records: "orders[].lines[]"
    key: [id, line]
    delivery: full
    within: [id]
    columns:
      id: {{type: integer, from: ../id, references: {{table: orders, on_erase: delete}}}}
      line: integer
      size: integer
""",
    "books": f"""
every: month
start: {PERIODS["books"][0]}
end: {PERIODS["books"][-1]}
tables:
  ledger:
    file: "GL{{date:%Y%m}}.DAT"
    records: "^D"
    control: {{pattern: '^T(?P<rows>\\d{{6}})(?P<amount>\\d{{12}})'}}
    columns:
      customer: {{type: integer, position: 2-6, references: {{table: t/customers, on_erase: delete}}}}
      name: {{type: text, position: 7-26}}
      amount: {{type: "numeric(10,2)", position: 27-34, scale: 2}}
""",
}


def name_of(customer):
    return f"Person {customer:03} Doe"


class Retailer:
    def __init__(self, feed, random):
        self.feed, self.random = feed, random
        self.sent = dict.fromkeys(PERIODS, 0)
        self.erased = []
        """The customers whose erasure has been asked for."""
        feed.settings(f"undo_days: {UNDO_DAYS}\nkeep_archive_days: {KEEP_DAYS}")
        _write_topics(feed)
        for topic, periods in FIRST_LOAD.items():
            for _ in range(periods):
                self.send_next(topic)

    def send_next(self, topic):
        if self.sent[topic] < len(PERIODS[topic]):
            for send in self._senders(topic):
                send(PERIODS[topic][self.sent[topic]])
            self.sent[topic] += 1

    def send_again(self, topic):
        """Replaces a file that a correction can still reach. Returns its period."""
        period = self.recent_period(topic)
        self.random.choice(self._senders(topic))(PERIODS[topic][period])
        return self.spelled(topic, period)

    def recent_period(self, topic):
        return self.random.randrange(max(0, self.sent[topic] - UNDO_DAYS), self.sent[topic])

    def spelled(self, topic, period):
        return f"{PERIODS[topic][period]:%Y-%m-%d{'T%H' * (topic == 'web')}}"

    def _senders(self, topic):
        return {
            "t": [self._send_shops, self._send_customers, self._send_sales],
            "web": [self._send_orders],
            "books": [self._send_ledger],
        }[topic]

    def _number(self, limit):
        return self.random.randrange(limit) if self.random.randrange(100) else "x"

    def _near(self, period):
        return f"{period - timedelta(days=self.random.randrange(8)):%Y-%m-%d}"

    def _write(self, name, *lines):
        self.feed.write(f"deliveries/{name}", "".join(f"{line}\n" for line in lines).encode())

    def _send_shops(self, period):
        for part in ("am", "pm"):
            rows = (f"{self.random.randrange(1, 60)},{self._number(6)}" for _ in range(50))
            self._write(f"shops_{period}_{part}.csv", "shop,size", *rows)

    def _send_customers(self, period):
        """Most have not moved, and the others' moves are dated up to a week back."""
        pick = self.random.random
        rows = (
            f"{n},{name_of(n)},"
            + (f"{self._number(4)},{self._near(period)}" if pick() < 0.3 else "0,2020-01-01")
            for n in range(1, CUSTOMERS)
            if pick() < 0.95
        )
        self._write(f"customers_{period}.csv", "customer,name,region,moved_on", *rows)

    def _send_sales(self, period):
        pick = self.random.randrange
        rows = (
            f"{pick(1500)},{self._number(6)},{self._near(period)},{pick(1, 70)},{pick(1, CUSTOMERS + 10)}"
            for _ in range(600)
        )
        self._write(f"sales_{period}.csv", "sale,size,sold_on,shop,customer", *rows)

    def _send_orders(self, period):
        pick = self.random.randrange
        orders = [
            {
                "id": number,
                "revision": pick(5),
                "customer": number % CUSTOMERS,
                "name": name_of(number % CUSTOMERS),
                "placed_on": self._near(period),
                "lines": [{"line": line, "size": pick(6)} for line in range(pick(1, 4))],
            }
            for number in self.random.sample(range(300), 100)
        ]
        self._write(f"orders_{period:%Y-%m-%dT%H}.json", json.dumps({"orders": orders}))

    def _send_ledger(self, period):
        entries = [(self.random.randrange(1, CUSTOMERS), self.random.randrange(10**6)) for _ in range(200)]
        rows = (f"D{customer:05}{name_of(customer):20}{cents:08}" for customer, cents in entries)
        total = sum(cents for _, cents in entries)
        self._write(f"GL{period:%Y%m}.DAT", "H", *rows, f"T{len(entries):06}{total:012}")

    def check_whole(self):
        """The tables are what the log says."""
        for topic, table, real in (
            ("t", "shops", "NOT _embryo"),
            ("t", "customers", "NOT _embryo"),
            ("t", "sales", "true"),
            ("web", "orders", "NOT _embryo"),
            ("web", "lines", "true"),
            ("books", "ledger", "true"),
        ):
            rows = f"SELECT count(*) FROM {topic}_raw.{table} WHERE {real}"
            current = (
                f"SELECT count(*) FROM t_raw.{table}_hist WHERE valid_to IS NULL" if topic == "t" else rows
            )
            [counts] = self.feed.rows(
                f"""
                SELECT ({rows}), ({current}),
                       (SELECT value FROM etl.monitoring_log WHERE (subtopic, key) = ('{table}', 'raw_after_count')
                        ORDER BY data_date DESC, hour DESC LIMIT 1)
                """
            )
            assert counts[0] == counts[1] == (counts[2] or 0), (table, counts)

    def compare(self, clean_url):
        """With one load of the same files into an empty warehouse that has erased the same customers."""
        clean = Feed(self.feed.root.with_name(f"{self.feed.root.name}_clean"), clean_url)
        shutil.copytree(self.feed.root / "deliveries", clean.root / "deliveries", dirs_exist_ok=True)
        _write_topics(clean)
        try:
            if self.erased:
                erase(clean, *self.erased, table="t/customers")
            loaded(clean.run())
            found, expected = self._state(self.feed), self._state(clean)
        finally:
            clean.close()
        assert not (different := differences(found, expected)), different
        assert all(found[name] for name in found if name != "findings")
        for customer in self.erased:
            assert not (places := places_of(self.feed, name_of(customer))), (customer, places)

    def _state(self, feed):
        """An erasure works on the baseline as a whole, so it cannot tell what each period up to there has done."""
        state = feed.state()
        if self.erased:
            baseline = PERIODS["t"][self.sent["t"] - KEEP_DAYS - 1]
            state["counts"] = [
                (topic, workflow, period, *rest)
                for topic, workflow, period, *rest in state["counts"]
                if topic != "t" or period > baseline or (period == baseline and workflow != "revenue")
            ]
            early = "|".join(str(period) for period in PERIODS["t"] if period <= baseline)
            derived = (f"t_refined.{name}" for name in ("sales", "revenue"))
            for table in ("t_raw.customers", "t_raw.sales", *derived):
                state[table] = sorted(
                    re.sub(f'"_data_date": "({early})"', "", row) for (row,) in state[table]
                )
        for table, key in (("t_raw.sales", "sale"), ("web_raw.orders", "id")):
            state[f"the versions that {table} points at"] = feed.rows(
                f"SELECT {key}, (h.customer, h.valid_from)::text FROM {table} "
                "LEFT JOIN t_raw.customers_hist AS h USING (customer_sk) ORDER BY 1"
            )
        return state


def _write_topics(feed):
    for name, spec in SPECS.items():
        feed.write(f"topics/{name}.yaml", f"topic: {name}\nsettle: 0\nredelivery: apply\n{spec}")
