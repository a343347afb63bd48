"""Back-dated changes of a dimension, over a small and a large table of facts.

Both have 100 sales for each customer and 1,000 for each shop, so that a change touches as many rows in either.
"""

from benchmarks.bench import KMS, START, Contender, day, query
from benchmarks.measures import MANY_ROUNDS, MILLION, race, ratio

CHANGES = 1000
SPEC = f"""
topic: star
start: {START}
settle: 0
tables:
  customers:
    file: "customers_{{date}}.csv"
    key: [customer_id]
    delivery: delta
    history: {{valid_from: since, version_key: customer_vk}}
    columns: {{customer_id: bigint, since: date, region: text}}
  sales:
    file: "sales_{{date}}.csv"
    days: any
    key: [sale_id]
    delivery: delta
    columns:
      sale_id: bigint
      shop: integer
      sold_on: date
      customer_id: {{type: bigint, references: {{table: customers, at: sold_on, as: customer_vk}}}}
    refined:
      follows: {{customers: customer_id}}
      sql: select sale_id, shop, region from changed left join star_raw.customers_hist using (customer_vk)
workflows:
  by_shop:
    sql: select shop, region, count(*) as sales from star_refined.sales group by 1, 2
    key: [shop, region]
    refresh_by: {{shop: refined/sales}}
"""


class Star(Contender):
    def __init__(self, bench, name, facts):
        super().__init__(bench, name, None)
        self.customers = facts // 100
        for folder in ("topics", "deliveries"):
            (self.folder / folder).mkdir()
        (self.folder / "kms.yaml").write_text(f'warehouse: "{self.url}"\n')
        (self.folder / "topics" / "star.yaml").write_text(SPEC)
        self._write("customers", 0, (f"{n},{day(-400)},north" for n in range(self.customers)))
        sales = ((n, n % self.customers, day(-1 - n // self.customers)) for n in range(facts))
        self._write("sales", 0, (f"{n},{customer // 10},{on},{customer}" for n, customer, on in sales))

    def _write(self, table, number, lines):
        header = {"customers": "customer_id,since,region", "sales": "sale_id,shop,sold_on,customer_id"}[table]
        with (self.folder / "deliveries" / f"{table}_{day(number)}.csv").open("w") as file:
            file.write(f"{header}\n")
            file.writelines(f"{line}\n" for line in lines)

    def load(self, number):
        """Each day after the first moves other customers, as of 50 days before the first."""
        if number:
            moved = range(number - 1, self.customers, self.customers // CHANGES)
            self._write("customers", number, (f"{n},{day(-50)},south" for n in moved))
        return self.timed(KMS, "run", "--until", day(number))


def back_dated(bench, sizes=(MILLION, 10 * MILLION)):
    stars = [Star(bench, f"facts_{size}", size) for size in sizes]
    small, large = (cost.seconds for cost in race(*stars, days=MANY_ROUNDS))
    for star in stars:
        [(south,)] = query(star.url, "SELECT sum(sales) FROM star_refined.by_shop WHERE region = 'south'")
        assert south == len(MANY_ROUNDS) * 50 * CHANGES, south
    yield ratio(
        f"{CHANGES:,} back-dated changes over {sizes[1]:,} facts, against {sizes[0]:,}", large, small, 2
    )
