"""What a clean load of shops and sales must give, in plain Python that shares nothing with the product."""

from collections import Counter

# The parts of the spec that come and go.
OPTIONS = ("filter", "references", "refined", "rule", "column", "totals", "history")
USUAL = frozenset({"filter", "references", "refined", "history"})
# Where nothing reads the sales, a correction leaves their equal versions in place.
PLAIN = frozenset({"filter", "refined"})


def spec_of(options, name="{date}"):
    def line(option, text):
        return text * (option in options)

    return f"""
tables:
  shops:
    file: "shops_{name}.csv"
    key: [shop]
    delivery: full
    history: true
    surrogate_key: shop_sk
    max_deletes: 100%
    max_rejects: 100%
    columns: {{shop: integer, size: integer}}
    refined: {{sql: "SELECT shop, size / 2 AS half FROM changed WHERE size IS DISTINCT FROM 3"}}
  sales:
    file: "sales_{name}.csv"
    key: [sale]
    delivery: delta
    {line("history", "history: true")}
    max_rejects: 100%
    delete_when: size = 0
    {line("filter", "filter: sale > 0")}
    {line("rule", "rules: {too_large: {where: size = 4, severity: reject}}")}
    columns:
      sale: integer
      size: integer
      shop: {{type: integer{line("references", ", references: {table: shops, as: shop_sk}")}}}
      {line("column", "twice: integer")}
    {line("refined", "refined: {columns: {half: size / 2}, drop: [size, shop" + line("references", ", shop_sk") + "]}")}
{line("totals", TOTALS)}
"""


# It has no depends_on, and its name sorts before those of the workflows that it reads.
TOTALS = """
workflows:
  a_total: {sql: "SELECT count(shops.size) AS n FROM t_raw.sales JOIN t_raw.shops USING (shop)"}
"""
HEADERS = {"shops": "shop,size", "sales": "sale,size,shop"}
BAD = "x"


class Table:
    def __init__(self):
        self.raw = {}  # key -> (values, day); values is None for an embryo or the singleton
        self.refined = {}  # key -> (half, is real, day)
        self.history = []  # [key, values, from, to]

    def real(self):
        return {key for key, (values, _) in self.raw.items() if values is not None}

    def close(self, key, day):
        for version in self.history:
            if version[0] == key and version[3] is None:
                version[3] = day


class Model:
    def __init__(self, days, options=USUAL):
        """Each day maps a table to its rows, or to None where it is skipped."""
        self.tables = {"shops": Table(), "sales": Table()}
        self.counts, self.totals, self.options = {}, [], options
        for day, delivered in enumerate(days, start=1):
            for name in self.tables:
                self.counts[name, day] = Counter()
                self._raw(name, day, delivered[name])
            for name in self.tables if "refined" in options else ["shops"]:
                self._refined(name, day)
            sizes = {key: values[0] for key, (values, _) in self.tables["shops"].raw.items() if values}
            self.totals.append(
                sum(sizes.get(row[1]) is not None for row, _ in self.tables["sales"].raw.values())
            )
            if "totals" in options:
                self.counts["a_total", day] = Counter(sql_insert=1)

    def _raw(self, name, day, rows):
        table, counts = self.tables[name], self.counts[name, day]
        good = [row for row in rows or () if BAD not in row]
        distinct = list(dict.fromkeys(reversed(good)))[::-1]
        counts.update(stage_download=len(rows or ()), stage_reject=len(rows or ()) - len(good))
        counts.update(
            stage_insert=len(distinct),
            stage_duplicate=len(good) - len(distinct),
            raw_before=len(table.real()),
        )
        passed = [row for row in distinct if name == "shops" or row[0] > 0 or "filter" not in self.options]
        latest = {row[0]: row[1:] for row in passed}
        counts.update(raw_filter=len(distinct) - len(passed), raw_duplicate=len(passed) - len(latest))
        if name == "shops":
            gone = table.real() - {row[0] for row in rows} if rows is not None else set()
            if "references" in self.options:
                table.raw.setdefault(-1, (None, day))
        else:
            gone = {key for key, values in latest.items() if values[0] == 0}
            counts["raw_tombstone"] = len(gone)
            latest = {key: values for key, values in latest.items() if key not in gone}
            if "rule" in self.options:
                counts["raw_reject"] = sum(values[0] == 4 for values in latest.values())
                latest = {key: values for key, values in latest.items() if values[0] != 4}
            named = {values[1] for values in latest.values() if "references" in self.options}
            for shop in named - {None} - self.tables["shops"].raw.keys():
                self.tables["shops"].raw[shop] = (None, day)
                counts["raw_embryo"] += 1
        for key in gone & table.real():
            del table.raw[key]
            table.close(key, day)
            counts["raw_delete"] += 1
        for key, values in latest.items():
            old = table.raw.get(key, (None,))[0]
            counts["raw_insert" if old is None else "raw_unchanged" if old == values else "raw_update"] += 1
            if old != values:
                table.raw[key] = (values, day)
                table.close(key, day)
                table.history.append([key, values, day, None])
        counts["raw_after"] = len(table.real())

    def _refined(self, name, day):
        table, counts = self.tables[name], self.counts[name, day]
        before = dict(table.refined)
        table.refined = {key: row for key, row in before.items() if key in table.raw}
        for key, (values, changed_on) in table.raw.items():
            size = values and values[0]
            if changed_on != day:
                continue
            if name == "shops" and size == 3:
                table.refined.pop(key, None)
                continue
            row, old = (
                (None if size is None else size // 2, values is not None),
                before.get(key, (None, False, None)),
            )
            if key not in before or old[:2] != row:
                table.refined[key] = (*row, day)
            if row[1] and old[1]:
                counts["refined_unchanged" if old[:2] == row else "refined_update"] += 1
        was, now = ({key for key, row in rows.items() if row[1]} for rows in (before, table.refined))
        counts.update(
            refined_before=len(was),
            refined_after=len(now),
            refined_insert=len(now - was),
            refined_delete=len(was - now),
        )
