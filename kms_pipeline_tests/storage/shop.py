"""A project with one table, `shop/orders`, for the tests of sources and the archive."""

import json
import os
from datetime import date
from pathlib import Path

from kms_pipeline.spec.project import load_project
from kms_pipeline.storage import backends
from kms_pipeline.storage import listing as sources
from kms_pipeline.storage.archive import Archive

D1, D2, D3 = date(2022, 4, 1), date(2022, 4, 2), date(2022, 4, 3)


class Shop:
    def __init__(self, root: Path, *, archive="archive", topic=None, **table):
        table = {"columns": {"id": "text"}} | ({} if "query" in table else {"file": "o_{date}.csv"}) | table
        spec = {"topic": "shop", "start": str(D1), "tables": {"orders": table}, **(topic or {})}
        for folder in ("topics", "deliveries"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / "topics/shop.yaml").write_text(json.dumps(spec))
        (root / "kms.yaml").write_text(json.dumps({"archive": archive}))
        self.root = root
        self.project = load_project(root)
        self.topic = self.project.graph("shop").topic
        self.table = self.topic.tables["orders"]
        self.archive = Archive(self.project)

    def send(self, name, content=b"id\n1\n", modified=None):
        path = self.root / "deliveries" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if modified is not None:
            os.utime(path, (modified, modified))
        return path

    def find(self, days):
        return sources.find(self.project, self.topic, self.table, days)

    def listing(self, day=D1):
        return self.find([day])[day]

    def names(self, day=D1):
        return [file.name for file in self.listing(day).files]

    def store(self, day=D1, listing=None):
        return self.archive.store("shop", "orders", day, listing or self.listing(day))

    def archives_two_and_removes_one(self):
        """The bytes that the archive holds afterwards. The file is removed twice."""
        for content in (b"removed", b"kept"):
            self.send("o_2022-04-01.csv", content)
            self.store()
        (part,) = [part for _, part in self.archive.versions("shop", "orders") if part.size == len("removed")]
        with backends.visit(backends.resolve(self.project.settings.archive, self.root)) as storage:
            storage.remove(part.path)
            storage.remove(part.path)
        return [self.bytes_of(part) for _, part in self.archive.versions("shop", "orders")]

    def bytes_of(self, part):
        with self.archive.open(part) as path:
            return path.read_bytes()
