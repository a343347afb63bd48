"""The same load with dlt: Arrow in, the CSV loader, and a merge or a replacement.

It runs in an environment of its own.
"""

import sys

import dlt
import pyarrow as pa
from pyarrow import csv

TYPES = {"travel_on": pa.date32(), "price": pa.decimal128(10, 2), "updated_at": pa.timestamp("us", "UTC")}
COLUMNS = ["customer_id", "travel_on", "price", "status", "description", "updated_at"]
DERIVED = f"order_id, {', '.join(COLUMNS)}, round(price / 1.19, 2) AS net, status = 'cancelled' AS cancelled"
CHANGING = [*COLUMNS, "net", "cancelled"]

# Without the key's index each merge would read the whole table.
REFINE = f"""
CREATE INDEX IF NOT EXISTS by_key ON shop.orders (order_id);
CREATE TABLE IF NOT EXISTS shop.refined AS SELECT {DERIVED} FROM shop.orders WITH NO DATA;
CREATE UNIQUE INDEX IF NOT EXISTS refined_key ON shop.refined (order_id);
INSERT INTO shop.refined
SELECT DISTINCT ON (order_id) {DERIVED} FROM shop_staging.orders ORDER BY order_id, updated_at DESC
ON CONFLICT (order_id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in CHANGING)}
"""

# Replacing a snapshot is far quicker than merging it, and refined then takes only the differences.
REFINE_SNAPSHOT = f"""
CREATE TABLE IF NOT EXISTS shop.refined AS SELECT {DERIVED} FROM shop.orders WITH NO DATA;
CREATE UNIQUE INDEX IF NOT EXISTS refined_key ON shop.refined (order_id);
ANALYZE shop.orders (order_id);
CREATE TEMP TABLE differences AS
SELECT order_id, {", ".join(f"o.{name}" for name in COLUMNS)}, o.order_id IS NULL AS is_gone
FROM shop.orders AS o FULL JOIN shop.refined AS r USING (order_id)
WHERE {" OR ".join(f"o.{name} IS DISTINCT FROM r.{name}" for name in ["order_id", *COLUMNS])};
ANALYZE differences (order_id);
DELETE FROM shop.refined WHERE order_id IN (SELECT order_id FROM differences);
INSERT INTO shop.refined SELECT {DERIVED} FROM differences WHERE NOT is_gone ORDER BY order_id
"""
MERGE = {
    "write_disposition": "merge",
    "primary_key": "order_id",
    "columns": {"updated_at": {"dedup_sort": "desc"}},
}


def orders(path):
    yield from csv.open_csv(
        path, csv.ReadOptions(block_size=16 << 20), convert_options=csv.ConvertOptions(column_types=TYPES)
    )


def main(path, url, folder, delivery):
    hints, refine = (
        (MERGE, REFINE) if delivery == "delta" else ({"write_disposition": "replace"}, REFINE_SNAPSHOT)
    )
    destination = dlt.destinations.postgres(url, create_indexes=False)
    pipeline = dlt.pipeline("orders", pipelines_dir=folder, destination=destination, dataset_name="shop")
    pipeline.run(dlt.resource(orders, **hints)(path), loader_file_format="csv")
    with pipeline.sql_client() as client:
        client.execute_sql(refine)


if __name__ == "__main__":
    main(*sys.argv[1:])
