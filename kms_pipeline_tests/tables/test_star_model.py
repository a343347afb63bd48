"""Dated versions, pointers, `follows`, `sequence` and keyed aggregates against a model in plain Python.

The model sees a set of changes, and nothing of the order or the period in which they arrive.
"""

import random
from collections import Counter, namedtuple
from datetime import date, timedelta

import pytest

from kms_pipeline_tests.feed import loaded

PERIODS = 4
CUSTOMERS = """
  customers:
    file: "customers_{date}.csv"
    key: [customer]
    delivery: delta
    missing: skip
    delete_when: op = 'D'
    surrogate_key: customer_sk
    history: {valid_from: since, version_key: version_sk}
    columns:
      op: {type: text, store: false}
      customer: integer
      since: date
      region: text
      sponsor: {type: integer, references: {table: customers, at: since, as: sponsor_sk, unknown: keep}}
"""
SALES = """
  sales:
    file: "sales_{date}.csv"
    days: any
    key: [sale]
    delivery: delta
    sequence: number
    delete_when: op = 'D'
    history: HISTORY
    columns:
      op: {type: text, store: false}
      sale: integer
      number: {type: integer, store: false}
      entered_on: date
      sold_on: date
      amount: integer
      customer: {type: integer, references: {table: TARGET, at: sold_on, as: version_sk}}
    refined:
      follows: FOLLOWS
      sql: >-
        select s.sale, s.sold_on, s.amount, coalesce(v.region, 'none') as region
        from changed s left join SCHEMA.customers_hist v using (version_sk)
workflows:
  revenue:
    sql: select sold_on, region, sum(amount) as total from t_refined.sales group by 1, 2
    key: [sold_on, region]
    refresh_by: {sold_on: refined/sales}
  regions:
    sql: select region, sum(total) as total from t_refined.revenue group by 1
    key: [region]
"""
Version = namedtuple("Version", "op customer since region sponsor")
Sale = namedtuple("Sale", "op sale number entered_on sold_on amount customer")


def on(number):
    return date(2020, 1, 1) + timedelta(days=number)


def some_changes(draw):
    """No two changes of one key have the same date or number, so they have one true order."""
    changes = []
    for customer in range(1, 6):
        for since in draw.sample(range(9), draw.randrange(5)):
            is_deletion = draw.random() < 0.2
            values = (None, None) if is_deletion else (draw.choice("NSW"), draw.choice([None, 1, 2, 3, 6]))
            changes.append(Version("D" if is_deletion else "U", customer, on(since), *values))
    for sale in range(1, 13):
        for number in draw.sample(range(9), draw.randrange(1, 4)):
            values = on(draw.randrange(9)), draw.randrange(1, 99), draw.choice([None, 1, 2, 3, 4, 5, 6])
            changes.append(Sale("D" if draw.random() < 0.15 else "U", sale, number, on(number), *values))
    return changes


def expected(changes):
    events = sorted({change for change in changes if isinstance(change, Version)}, key=lambda e: e[1:3])
    versions = [event for event in events if event.op == "U"]

    def version_at(customer, time):
        own = [version for version in versions if version.customer == customer]
        return ([v for v in own if v.since <= time][-1:] or own or [None])[0]

    def name(version):
        return version and f"{version.customer} {version.since}"

    def end(version):
        return next(
            (e.since for e in events if e.customer == version.customer and e.since > version.since), None
        )

    newest = {s.sale: s for s in sorted((c for c in changes if isinstance(c, Sale)), key=lambda s: s.number)}
    sales = [(s, version_at(s.customer, s.sold_on)) for s in newest.values() if s.op == "U"]
    revenue, regions = Counter(), Counter()
    for sale, version in sales:
        revenue[sale.sold_on, version.region if version else "none"] += sale.amount
        regions[version.region if version else "none"] += sale.amount
    return {
        "history": {(name(v), end(v), v.region, name(version_at(v.sponsor, v.since))) for v in versions},
        "customers": {
            (name(v), v.region, name(version_at(v.sponsor, v.since))) for v in versions if not end(v)
        },
        "sales": {(sale.sale, sale.amount, name(version)) for sale, version in sales},
        "revenue": {(*group, total) for group, total in revenue.items()},
        "regions": set(regions.items()),
    }


def found(feed, schema):
    def named(column):
        return f"(SELECT customer || ' ' || valid_from FROM {schema}.customers_hist WHERE version_sk = r.{column})"

    name = "customer || ' ' || since"
    queries = {
        "history": f"SELECT {name}, valid_to, region, {named('sponsor_sk')} FROM {schema}.customers_hist AS r",
        "customers": f"SELECT {name}, region, {named('sponsor_sk')} FROM {schema}.customers AS r WHERE NOT _embryo",
        "sales": f"SELECT sale, amount, {named('version_sk')} FROM t_raw.sales AS r",
        "revenue": "SELECT sold_on, region, total FROM t_refined.revenue",
        "regions": "SELECT region, total FROM t_refined.regions",
    }
    return {table: set(feed.rows(query)) for table, query in queries.items()}


class Star:
    def __init__(self, feed, every, *, apart, history):
        self.feed, self.home, self.periods = feed, "c" if apart else "t", {}
        sales = SALES.replace("HISTORY", history).replace("SCHEMA", f"{self.home}_raw")
        sales = sales.replace("TARGET", "c/customers" if apart else "customers")
        sales = sales.replace("FOLLOWS", "{}" if apart else "{customers: version_sk}")
        end = {"hour": "2022-04-04T03", "day": "2022-04-07", "month": "2022-07"}[every]
        head = f"every: {every}\nend: {end}\ntimezone: Europe/Berlin\nanomalies: false\ntables:"
        feed.topic(head + CUSTOMERS * (not apart) + sales)
        if apart:
            feed.topic(head + CUSTOMERS, name="c")
        topic = feed.graph().topic
        feed.period = lambda number: topic.calendar.next(topic.start, number - 1)

    def deliver(self, number, changes):
        self.periods[number] = changes
        for table, kind in (("customers", Version), ("sales", Sale)):
            rows = [row for row in changes if isinstance(row, kind)]
            lines = [
                ",".join("" if value is None else str(value) for value in row)
                for row in [kind._fields, *rows]
            ]
            path = f"deliveries/{table}_{self.feed.period(number)}.csv"
            if rows or kind is Version or (self.feed.root / path).exists():
                self.feed.write(path, "\n".join(lines) + "\n")

    def check(self, until=PERIODS):
        changes = [change for number in range(1, until + 1) for change in self.periods[number]]
        assert found(self.feed, f"{self.home}_raw") == expected(changes)

    def state(self):
        return {name: Counter(rows) for name, rows in self.feed.state().items()}

    def numbers(self):
        return set(
            self.feed.rows(f"SELECT customer, valid_from, version_sk FROM {self.home}_raw.customers_hist")
        )


@pytest.mark.parametrize(
    ("seed", "every", "apart", "history"),
    [
        (1, "day", False, "true"),
        (2, "hour", False, "{version_key: sale_version_sk}"),
        (3, "day", True, "false"),
        (4, "month", False, "{valid_from: entered_on}"),
    ],
)
def test_the_last_state_depends_only_on_which_changes_came(feed, seed, every, apart, history):
    draw, star = random.Random(seed), Star(feed, every, apart=apart, history=history)
    changes = some_changes(draw)
    changes += draw.sample(changes, 6)  # Some come twice.
    draw.shuffle(changes)
    # One period has no sales, and still has to point the stored ones anew.
    quiet, sent_wrong = draw.randrange(2, PERIODS + 1), draw.randrange(1, PERIODS)
    periods = {number: [] for number in range(1, PERIODS + 1)}
    for change in changes:
        periods[draw.choice([n for n in periods if n != quiet or isinstance(change, Version)])].append(change)
    for number, own in periods.items():
        star.deliver(number, own)
    wrong = [Version("U", customer, on(-1 if customer % 2 else 10), "X", 2) for customer in range(1, 7)]
    star.deliver(sent_wrong, periods[sent_wrong][::2] + wrong)
    if apart:
        loaded(feed.run("c"))  # The other topic is ahead.
    for number in range(1, PERIODS + 1):
        loaded(feed.run(until=number))
        if not apart or number == PERIODS:
            star.check(number)

    before = star.numbers()
    star.deliver(sent_wrong, periods[sent_wrong])
    for topic in dict.fromkeys([star.home, "t"]):
        loaded(feed.run_days(sent_wrong, topic=topic))
        loaded(feed.run())
    star.check()
    corrected = star.numbers()
    assert {v for v in before if v[:2] in {now[:2] for now in corrected}} <= corrected

    state = star.state()
    feed.rewind(2)
    if not apart:
        star.check(2)
    loaded(feed.run_days(*range(3, PERIODS + 1)))
    assert star.state() == state
    loaded(feed.rebuild())
    assert star.state() == state
    assert star.numbers() == corrected
