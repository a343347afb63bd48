"""The KMS example, with its German headers, encodings and planted faults, by way of a hub."""

import shutil

from kms_pipeline.demo import write_example
from kms_pipeline.hub import admin
from kms_pipeline.storage.listing import find
from kms_pipeline_tests.feed import Feed, day, loaded

DAYS = 3
HUB = """
hub:
  url: "{url}"
  topics: [kms]
  instances:
    prod: {{role: {prod}, access: full}}
    dev:
      role: {dev}
      access: masked
      tables:
        kms/stations: {{clear: [name, country]}}
        kms/customers: {{sample: 50%, mask: {{customer_id: hash, name: hash, born_on: year}}}}
        kms/orders: {{clear: [order_id, ordered_at, description, price, status, updated_at]}}
        kms/vouchers: {{mask: {{code: hash}}, clear: [balance]}}
        kms/newsletters: {{mask: {{customer_id: hash}}}}
"""


def test_the_example_loads_from_a_hub_as_from_its_files(team, tmp_path):
    write_example(tmp_path / "example", days=DAYS, last_day=day(DAYS))
    direct = Feed(tmp_path / "example", team.database("direct"))
    direct.settings(HUB.format(url=team.url("owner"), **team.roles))
    project, topic = direct.warehouse.project, direct.graph("kms").topic
    admin.apply(project)
    for name, table in topic.tables.items():
        for on, listing in find(project, topic, table, [day(n + 1) for n in range(DAYS)]).items():
            admin.push(project, f"kms/{name}", [f"deliveries/{file.name}" for file in listing.files], on)
    warehouses = {"direct": direct}
    for name in ("prod", "dev"):
        file = shutil.copytree(direct.root, tmp_path / name) / "topics" / "kms.yaml"
        source = f'source: {{hub: "{team.url(name)}", instance: {name}}}'
        file.write_text(file.read_text().replace("source: deliveries", source))
        warehouses[name] = Feed(tmp_path / name, team.database(name))
    states = {}
    for name, warehouse in warehouses.items():
        loaded(warehouse.run("kms", until=DAYS))
        states[name] = {table: rows for table, rows in warehouse.state().items() if table.startswith("kms_")}
        warehouse.close()

    assert states["prod"] == states["direct"]
    assert 0 < len(states["dev"]["kms_refined.orders"]) < len(states["prod"]["kms_refined.orders"])
