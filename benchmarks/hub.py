"""A hub's size with one instance and with five, and a masked pull against a plain COPY.

python -m benchmarks.hub [--rows N] [--repeats N]
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import yaml
from sqlalchemy import make_url

from kms_pipeline import cluster
from kms_pipeline.hub import admin
from kms_pipeline.hub.connection import batches_of
from kms_pipeline.hub.pull import pull
from kms_pipeline.spec.project import Project, load_project
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.hub_instance import forget_instances
from kms_pipeline.state.migrations import migrate

DAY = date(2022, 11, 1)
TOPIC = f"""
topic: shop
start: {DAY}
tables:
  customers:
    file: customers_{{date}}.csv
    key: [customer_id]
    delivery: delta
    columns: {{customer_id: bigint, name: text, email: text, born_on: date, country: text}}
  orders:
    file: orders_{{date}}.csv
    key: [order_id]
    delivery: delta
    columns:
      order_id: bigint
      customer_id: {{type: bigint, references: customers}}
      price: numeric(10,2)
      description: text
      iban: text
      updated_at: timestamptz
"""
DELIVERIES = {
    "customers": """
        SELECT n AS customer_id, 'Customer ' || n AS name, 'c' || n || '@mail.example' AS email,
               date '1950-01-01' + n % 20000 AS born_on, (ARRAY['DE', 'FR'])[n % 2 + 1] AS country
        FROM generate_series(1, :rows / 10) AS n
    """,
    "orders": """
        SELECT n AS order_id, abs(hashint4(n) % (:rows / 10)) + 1 AS customer_id, n % 50000 * 0.01 AS price,
               'Ticket from station ' || n % 997 || ' to station ' || n % 991 AS description,
               'DE' || lpad(n::text, 20, '7') AS iban, :day + n % 86400 * interval '1 s' AS updated_at
        FROM generate_series(1, :rows) AS n
    """,
}


def masked(**subset: str) -> dict[str, object]:
    customers = {"mask": {"customer_id": "hash", "name": "hash", "email": "email", "born_on": "year"}}
    orders = {"mask": {"iban": "last4"}, "clear": ["order_id", "price", "description", "updated_at"]}
    return {"access": "masked", "tables": {"shop/customers": customers | subset, "shop/orders": orders}}


INSTANCES = {
    "prod": {"access": "full"},
    "maintenance": {"access": "full"},
    "acceptance": masked(),
    "test": masked(where="country = 'DE'"),
    "dev": masked(sample="10%"),
}


class Site:
    """One server, with a project for the hub and one for each instance."""

    def __init__(self, folder: Path, url: str) -> None:
        self.folder, self.url = folder, url

    def project(self, name: str, settings: dict[str, object], source: str = "") -> Project:
        root = self.folder / name
        (root / "topics").mkdir(parents=True, exist_ok=True)
        (root / "topics" / "shop.yaml").write_text(TOPIC + source)
        (root / "kms.yaml").write_text(yaml.safe_dump({"warehouse": self.url, **settings}))
        return load_project(root)

    def hub(self, names: list[str]) -> Project:
        instances = {name: {"role": name, **INSTANCES[name]} for name in names}
        project = self.project("hub", {"hub": {"topics": ["shop"], "instances": instances}})
        admin.apply(project)
        return project

    def pull(self, session: Session, name: str, table: str) -> None:
        """Into an empty archive, so that it is a whole pull each time."""
        url = make_url(self.url).set(username=name, password=name).render_as_string(hide_password=False)
        with tempfile.TemporaryDirectory(dir=self.folder) as archive:
            project = self.project(name, {"archive": archive}, f'source: {{hub: "{url}", instance: {name}}}')
            stage = project.table(f"shop/{table}")
            forget_instances(session)  # One database stands in for the warehouses of all instances.
            pull(project, session, stage, DAY)
            with batches_of(project, stage) as batches:
                batches.report(DAY, "benchmark", {}, loaded=True)


def size(session: Session) -> float:
    """In MB, with indexes and all bookkeeping."""
    query = """
        SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relkind = 'r' AND relnamespace = 'hub'::regnamespace
    """
    session.run("VACUUM ANALYZE")
    return float(session.value(query)) / 1e6


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(site: Site, session: Session, rows: int, repeats: int) -> None:
    migrate(session)
    for name in INSTANCES:
        session.run(f"CREATE ROLE {name} LOGIN PASSWORD :name", name=name)
    hub = site.hub(["prod"])
    for table, query in DELIVERIES.items():
        file = site.folder / f"{table}.csv"
        with file.open("wb") as output:
            session.copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)", output, rows=rows, day=DAY)
        admin.push(hub, f"shop/{table}", [str(file)], DAY)
    for names in (["prod"], list(INSTANCES)):
        hub = site.hub(names)
        for name in names[1:] or names:
            for table in DELIVERIES:
                site.pull(session, name, table)
        print(f"Size, pulled by {len(names)}: {size(session):.1f} MB")

    def copy(relation: str) -> None:
        with (site.folder / "copy.csv").open("wb") as output:
            columns = "order_id, customer_id, price, description, iban, updated_at"
            session.copy(f"COPY (SELECT {columns} FROM {relation}) TO STDOUT (FORMAT csv)", output)

    ways = {
        "Plain COPY to a file": lambda: copy("hub.shop_orders"),
        "COPY of the masked view": lambda: copy("hub_acceptance.shop_orders"),
        "Full pull": lambda: site.pull(session, "prod", "orders"),
        "Masked pull": lambda: site.pull(session, "acceptance", "orders"),
        "Masked pull, half of the customers by where": lambda: site.pull(session, "test", "orders"),
        "Masked pull, a sample of 10%": lambda: site.pull(session, "dev", "orders"),
    }
    turns = [[seconds(way) for way in ways.values()] for _ in range(repeats)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    for name, median in zip(ways, medians, strict=True):
        print(f"{name}: {median:.2f} s, {median / medians[0]:.1f} times the plain COPY")
    later = datetime.now(UTC).date() + timedelta(days=10)
    print(f"Cleanup: {seconds(lambda: admin.cleanup(hub, later)):.1f} s, leaving {size(session):.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=1_000_000, help="orders; there are a tenth as many customers"
    )
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kms-hub-") as name:
        folder = Path(name)
        try:
            site = Site(folder, cluster.start(folder))
            with closing(Warehouse(site.project("hub", {}))) as server, server.session() as session:
                version = session.value("SHOW server_version")
                print(f"{options.rows:,} orders, PostgreSQL {version}, {os.cpu_count()} cores")
                measure(site, session, options.rows, options.repeats)
        finally:
            cluster.stop(folder)


if __name__ == "__main__":
    main()
