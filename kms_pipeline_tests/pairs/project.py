"""One small project of people and their sales, written with any choice of options."""

import io
import json

import pyarrow as pa
import yaml
from pyarrow import parquet

from kms_pipeline.spec.calendar import Hour

# The first of each is what a spec gets without the option.
OPTIONS = {
    "every": ["day", "hour", "week", "month", "quarter", "year"],
    "days": [None, "business"],
    "format": ["csv", "fixed", "json", "xml", "parquet", "fetch"],
    "name": ["date", "number", "last"],
    "control": [None, "trailer", "sidecar"],
    "convert": [None, "cat"],
    "delivery": ["delta", "delete_when", "full", "within"],
    "sequence": [None, "seq"],
    "history": [None, "version_key", "valid_from"],
    "reference": [None, "at", "at day", "itself", "topic"],
    "derived": [None, "follows", "key", "refresh_by"],
    "hold": [None, True],
    "was": [None, "column", "table"],
    "erase": [None, "keep", "delete"],
    "baseline": [None, "pruned", "adopted"],
}
PLAIN = {name: values[0] for name, values in OPTIONS.items()}
TRANSPORT = ("format", "name", "control", "convert", "hold")
"""These must not change a row or a count."""

PEOPLE = {
    "id": "integer",
    "name": "text",
    "team": "integer",
    "since": "date",
    "seq": "integer",
    "boss": "integer",
}
WIDTH = 20
_FETCH = """
import json

def people(context):
    return json.load(open(f"deliveries/{context.start:%Y%m%d%H}.json"))
"""


class Project:
    def __init__(self, feed, **chosen):
        self.feed, self.chosen = feed, PLAIN | chosen
        vars(self).update(self.chosen)
        self.table, self.text = ("folk" if self.was == "table" else "people"), "name"
        self.sales_topic = "u" if self.reference == "topic" else "t"
        # Pruning spares a day of hours, and twelve of the longer periods. So the feed pauses for that long.
        can_pause = self.baseline == "pruned" and not self.days and self.format != "fetch"
        self.pause = {"day": 0, "hour": 24}.get(self.every, 12) * can_pause

    def rename(self):
        self.table, self.text = "people", "label" if self.was == "column" else "name"

    def write_spec(self, *, prunes=True):
        keep = 1 if self.every == "hour" else 2
        self.feed.settings(
            f"undo_days: {keep}\nkeep_archive_days: {keep}" * (self.baseline == "pruned" and prunes)
        )
        start = "2001-04-08T22" if self.every == "hour" else "2001-04-05"  # A weekend comes soon.
        common = {"every": self.every, "start": start, "settle": 0, "anomalies": {"hold": bool(self.hold)}}
        topics = {"t": {"tables": {self.table: self._people()}}}
        own = topics.setdefault(self.sales_topic, {"tables": {}})
        own["tables"]["sales"] = self._sales()
        if self.derived in ("key", "refresh_by"):
            sql = f"SELECT sold_on, sum(id) AS n FROM {self.sales_topic}_raw.sales GROUP BY 1"
            own["workflows"] = {"totals": {"sql": sql, "key": ["sold_on"]}}
            if self.derived == "refresh_by":
                own["workflows"]["totals"]["refresh_by"] = {"sold_on": "raw/sales"}
        for name, topic in topics.items():
            self.feed.write(
                f"topics/{name}.yaml", yaml.safe_dump({"topic": name} | common | topic, sort_keys=False)
            )
        self.feed.write("fetching.py", _FETCH)

    def _common(self):
        days = "any" if self.pause else self.days
        return {"key": ["id"], "delivery": "delta", "max_rejects": "100%"} | ({"days": days} if days else {})

    def _people(self):
        columns = {name: {"type": type_} for name, type_ in PEOPLE.items()}
        table = self._common() | {"surrogate_key": "person_sk", "max_deletes": "100%"}
        if self.format == "fetch":
            table["fetch"] = "fetching:people"
        if self.format != "fetch" or self.name != "date":
            part = {"date": "{date:%Y%m%d%H}", "number": "{number}", "last": "{date:%Y%m%d%H}_*"}[self.name]
            table["file"] = f"p_{part if self.every == 'hour' else part.replace('%H', '00')}.{self.format}"
        if self.format == "fixed":
            for number, column in enumerate(columns.values()):
                column["position"] = f"{number * WIDTH + 1}-{(number + 1) * WIDTH}"
        if self.reference == "itself":
            columns["boss"]["references"] = {"table": self.table, "as": "boss_sk"}
        if self.text != "name":
            columns = {self.text if name == "name" else name: one for name, one in columns.items()}
            columns[self.text]["was"] = "name"
        has_versions = self.history or self.reference in ("at", "at day")
        optional = {
            "records": {"json": "people[]", "xml": "all/p"}.get(self.format),
            "parts": self.name == "last" and "last",
            "control": self.control
            and {"pattern": r"TOTAL (?P<rows>\d+) (?P<seq>\d+)"}
            | ({"file": "{file}.ctl"} if self.control == "sidecar" else {}),
            "convert": self.convert and [self.convert],
            "delivery": self.delivery in ("full", "within") and "full",
            "delete_when": self.delivery == "delete_when" and "boss = 1",
            "within": self.delivery == "within" and ["team"],
            "sequence": self.sequence,
            "history": has_versions
            and {"version_key": "version_sk"}
            | ({"valid_from": "since"} if self.history == "valid_from" else {}),
            "was": self.was == "table" and self.table == "people" and "folk",
        }
        return table | {name: value for name, value in optional.items() if value} | {"columns": columns}

    def _sales(self):
        reference = {"table": "t/" * (self.reference == "topic") + self.table, "as": "pointer_sk"}
        reference |= {"at": {"at": "sold_on", "at day": "day"}[self.reference]} if self.has_time else {}
        reference |= {"on_erase": self.erase} if self.erase else {}
        columns = {"id": "integer", "sold_on": "date", "person": {"type": "integer", "references": reference}}
        pattern = "%Y%m%d%H" if self.every == "hour" else "%Y%m%d00"
        table = self._common() | {"file": f"s_{{date:{pattern}}}.csv", "columns": columns}
        if self.derived == "follows":
            people = f"t_raw.{self.table}{'_hist' * self.has_time} AS p"
            joined = f"{people} ON {'version_sk' if self.has_time else 'person_sk'} = pointer_sk"
            sql = f"SELECT c.id, p.{self.text} AS who, p.seq FROM changed AS c LEFT JOIN {joined}"
            table["refined"] = {"sql": sql, "follows": {self.table: "person"}}
        return table

    @property
    def has_time(self):
        return self.reference in ("at", "at day")

    def periods(self, count):
        """Those that have deliveries."""
        graph = self.feed.graph()
        calendar, period, found = graph.topic.calendar, graph.topic.start, []
        while len(found) < count:
            found += [] if graph[f"stage/{self.table}"].is_day_off(period) else [period]
            for _ in range(1 + self.pause * (len(found) == 2)):
                period = calendar.next(period)
        return found

    def deliver(self, number, period, people, sales):
        stamp = f"{period.start if isinstance(period, Hour) else period:%Y%m%d%H}"
        self.feed.write(f"deliveries/s_{stamp}.csv", _delimited(["id", "sold_on", "person"], sales))
        if self.format == "fetch":
            self.feed.write(f"deliveries/{stamp}.json", json.dumps(_objects(people)))
            return
        names = {"date": [stamp], "number": [number], "last": [f"{stamp}_a", f"{stamp}_b"]}[self.name]
        for name in names:
            rows = people if name == names[-1] else people[:1]
            total = f"TOTAL {len(rows)} {sum(row[4] for row in rows)}"
            path = f"deliveries/p_{name}.{self.format}"
            self.feed.write(path, _file(self.format, rows, total * (self.control == "trailer")))
            if self.control == "sidecar":
                self.feed.write(f"{path}.ctl", total)


def _objects(rows):
    return [dict(zip(PEOPLE, map(str, row), strict=True)) for row in rows]


def _delimited(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows])


def _file(format_, rows, trailer):
    match format_:
        case "fixed":
            return "".join("".join(f"{value!s:{WIDTH}}" for value in row) + "\n" for row in rows) + trailer
        case "json":
            return json.dumps({"people": _objects(rows), "trailer": trailer})
        case "xml":
            people = (
                "".join(f"<{name}>{value}</{name}>" for name, value in one.items()) for one in _objects(rows)
            )
            return f"<all><p>{'</p><p>'.join(people)}</p><!-- {trailer} --></all>"
        case "parquet":
            parquet.write_table(pa.Table.from_pylist(_objects(rows)), file := io.BytesIO())
            return file.getvalue()
    return _delimited(PEOPLE, rows) + trailer
