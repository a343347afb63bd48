"""A release fills a warehouse and a hub. Today's code opens them, goes on, and ends where a clean load does."""

import importlib
import json
import re

import dagster as dg
import pytest
import yaml

from kms_pipeline.hub import admin
from kms_pipeline_tests.feed import Feed, day, loaded, problem
from kms_pipeline_tests.hub.conftest import team  # noqa: F401
from kms_pipeline_tests.released import Release

RELEASES = [
    "b381e41",
]

# The columns that the manual has documented.
LOGS = {
    "etl_log": "topic workflow data_date subtopic execution_date success status attempts seconds error notes "
    "run_id insert_date update_date",
    "process_log": "topic data_date success",
    "run_log": "topic workflow data_date status success started_at finished_at error run_id window_start window_end",
    "monitoring_log": "topic workflow data_date key subtopic execution_date value",
    "rejects": "topic table_name data_date file line column_name reason record loaded",
    "findings": "topic table_name data_date rule severity row_key loaded",
    "forecasts": "topic workflow data_date key value expected low high flagged",
    "anomalies": "topic workflow data_date key value expected low high",
}

FILL_WAREHOUSE = f"""
write_example(Path("."), days=4, last_day=date.fromisoformat("{day(4)}"))
Path("topics/kms.yaml").rename("topics/railway.yaml")  # A clean load copies no file of that name.
for topic in Path("topics").iterdir():
    topic.write_text(topic.read_text() + "\\nend: {day(4)}\\n")
Path("kms.yaml").write_text(Path("../kms.yaml").read_text())
kms("run", "--until", "{day(3)}")

customers = Path("deliveries/kunden_{day(2):%Y%m%d}.csv")
customers.write_bytes(customers.read_bytes().replace(b"Gartenweg", b"Feldweg"))
kms("run", "kms", "--day", "{day(2)}")
kms("rewind", "kms", "--to", "{day(2)}", "--yes")
result = json.loads(kms("plan", "--json"))
"""

SHOP = """
tables:
  customers:
    file: "customers_{date}.csv"
    key: [id]
    delivery: delta
    history: true
    max_rejects: 50%
    columns: {id: integer, name: text, country: text}
  orders:
    file: "orders_{date}.csv"
    key: [id]
    delivery: delta
    columns: {id: integer, customer: {type: integer, references: customers}, price: integer}
"""
INSTANCES = """
instances:
  prod: {role: $prod, access: full}
  dev:
    role: $dev
    access: masked
    tables:
      t/customers: {where: "country = 'DE'", mask: {id: hash, name: hash}, clear: [country]}
      t/orders: {clear: [id, price]}
"""
DELIVERIES = {
    1: (["1,Anna,DE", "2,Luc,FR", "x,Nobody,DE"], ["10,1,5", "11,2,6"]),
    2: (["3,Emre,DE"], ["12,3,7"]),
    3: (["3,Emre Nowak,DE"], ["13,1,8", "14,2,9"]),
    4: (["4,Mia,DE"], ["15,4,1", "16,1,2"]),
}
FILL_HUB = f"""
def push(day):
    for table in ("customers", "orders"):
        kms("hub", "push", f"t/{{table}}", f"hub/deliveries/{{table}}_{{day}}.csv", "--day", day, "--project", "hub")

kms("hub", "apply", "--project", "hub")
push("{day(1)}")
for instance in ("prod", "dev"):
    kms("run", "--until", "{day(1)}", "--project", instance)
kms("hub", "cleanup", "--today", "2999-01-01", "--project", "hub")
push("{day(2)}")
kms("run", "--until", "{day(2)}", "--project", "prod")
push("{day(3)}")
result = json.loads(kms("hub", "status", "--json", "--project", "hub"))
"""
REFUSED = """
with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.suppress(AssertionError):
    kms("hub", "status", "--project", "hub")
result = errors.getvalue()
"""


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp("release"))


def test_a_released_warehouse_opens_goes_on_and_equals_a_clean_load(release, tmp_path, database_url):
    root = tmp_path / "example"
    root.mkdir()
    (tmp_path / "kms.yaml").write_text(f'warehouse: "{database_url}"\n')
    released_plan = release.run(FILL_WAREHOUSE, root)
    feed = Feed(root, database_url)
    assert {step["status"] for step in released_plan["steps"]} >= {"due", "stale"}
    columns, keys, rows = _columns(feed), _keys(feed), _log_rows(feed)
    metrics = {key for (key,) in feed.rows("SELECT key FROM etl.monitoring_log")}

    # Opening it changes neither what is left to do nor what the logs say.
    plan = json.loads(feed.kms("plan", "--json").stdout)
    assert _steps(plan) == _steps(released_plan)
    assert (plan["ddl"], plan["misfits"]) == ([], [])
    assert columns <= _columns(feed)
    assert _keys(feed) == keys
    assert _log_rows(feed) == rows

    # Dagster opens with the settings that the release wrote, and adds its new runs to the old ones.
    old_runs = _dagster_runs(feed)
    assert {f"kms/raw/orders {day(n)}" for n in (1, 2, 3)} <= set().union(*old_runs.values())
    feed.kms("run")
    runs = _dagster_runs(feed)
    assert old_runs.items() <= runs.items()
    assert f"kms/raw/orders {day(4)}" in set().union(*runs.values())

    # The correction undoes days with the before-images that the release kept.
    customers = root / "deliveries" / f"kunden_{day(1):%Y%m%d}.csv"
    customers.write_bytes(customers.read_bytes().replace(b"Goethestra", b"Schillerstra"))
    loaded(feed.run_days(1, topic="kms"))
    loaded(feed.run())
    assert feed.value("SELECT count(*) FROM kms_raw.customers WHERE street LIKE 'Schiller%'") > 0
    clean = feed.clean_load()
    assert _comparable(feed.state(), metrics) == _comparable(clean, metrics)

    loaded(feed.rebuild("kms"))
    loaded(feed.run())
    assert _comparable(feed.state()) == _comparable(clean)
    assert feed.plan() == []
    feed.close()


def test_a_released_hub_and_its_instances_go_on(release, team):  # noqa: F811
    team.describe(SHOP, INSTANCES)
    prod, dev = team.instance("prod", days=4), team.instance("dev", days=4)
    for number, (customers, orders) in DELIVERIES.items():
        team.hub.deliver("customers", number, "id,name,country", *customers)
        team.hub.deliver("orders", number, "id,customer,price", *orders)
    released_status = release.run(FILL_HUB, team.folder)
    masked_anna = dev.rows("SELECT id, name FROM t_raw.customers WHERE NOT _embryo")

    # An instance may not migrate the hub, and is told who may. The owner's first command does it.
    assert "older release. In the hub's project" in problem(prod.run_days(3), "stage/customers", 3)
    status = json.loads(team.hub.kms("hub", "status", "--json").stdout)
    assert [{name: row[name] for name in released_status[0]} for row in status] == released_status
    assert team.push("orders", 3, "id,customer,price", *DELIVERIES[3][1]) is None
    team.push("customers", 4, "id,name,country", *DELIVERIES[4][0])
    team.push("orders", 4, "id,customer,price", *DELIVERIES[4][1])
    assert team.cleanup()["orders"].held

    # The release did not record which instance a warehouse is, so its pulls are compared with the hub's.
    team.point(dev, "prod", days=4)
    assert "another instance's warehouse" in problem(dev.run_days(2), "stage/customers", 2)
    team.point(dev, "dev", days=4)
    loaded(prod.run())
    loaded(dev.run())
    assert admin.apply(team.project).warnings == []

    # Anna's row left the hub before the upgrade. She keeps her mask, and her new orders still pass the filter.
    with_anna = "SELECT c.id, name FROM t_raw.orders AS o JOIN t_raw.customers AS c ON c.id = customer WHERE o.id = 16"
    assert dev.rows(with_anna) == masked_anna != [(1, "Anna")]
    assert dev.rows("SELECT id FROM t_raw.orders ORDER BY 1") == [(10,), (12,), (13,), (15,), (16,)]
    assert set(team.counts("prod", "waiting", "missed")) == {(0, 0)}

    corrected = team.hub.deliver("orders", 1, "id,customer,price", "10,1,50", "11,2,6")
    loaded(prod.run_days(1, only="orders", file=str(corrected)))
    direct = team.direct()
    loaded(direct.run(until=4))
    assert _tables(prod) == _tables(direct)
    before = _tables(dev)
    team.cleanup()
    loaded(prod.rebuild())
    loaded(dev.rebuild())
    assert (_tables(prod), _tables(dev)) == (_tables(direct), before)

    # Nor did it record its masks, which are read from its views. And it refuses the hub from now on.
    team.hub.execute("UPDATE hub.feeds SET disclosure = NULL")
    team.describe(SHOP, INSTANCES.replace(", clear: [country]", ""))
    [warning] = admin.apply(team.project).warnings
    assert "dev still holds from t/customers: country" in warning
    assert "newer release" in release.run(REFUSED, team.folder)


def test_the_names_in_a_released_projects_files_still_import(release):
    """Those in the example's code, and in Dagster's settings as they are checked in and as `kms up` writes them."""
    script = """
import os
from kms_pipeline.defs.home import write_home
from kms_pipeline.spec.project import load_project
os.environ["KMS_BROKER_URL"] = "redis://127.0.0.1:1"
write_example(Path("written"), days=1)
write_home(load_project(Path("written")))
"""
    release.run(script, release.folder)
    files = [*release.folder.glob("*.yaml"), *(release.folder / "written").glob(".kms/dagster/*.yaml")]
    names = {name for file in files for name in _named(yaml.safe_load(file.read_text()))}
    for file in (release.folder / "written").glob("*.py"):
        names |= set(re.findall(r"(?m)^from (kms_pipeline\S*) import (\w+)", file.read_text()))
    assert len(names) >= 5

    for module, name in {*names, ("kms_pipeline", "build_definitions"), ("kms_pipeline.cli", "main")}:
        if name:
            assert hasattr(importlib.import_module(module), name)
        else:  # Importing a code location builds a project's definitions.
            assert importlib.util.find_spec(module)


def _named(settings):
    if isinstance(settings, dict):
        if module := settings.get("module") or settings.get("module_name"):
            yield module, settings.get("class")
        settings = list(settings.values())
    for value in settings if isinstance(settings, list) else ():
        yield from _named(value)


def _steps(plan):
    return sorted(
        (step["topic"], step["workflow"], step["data_date"], step["status"]) for step in plan["steps"]
    )


def _columns(feed):
    found = feed.rows(
        "SELECT table_name, column_name, udt_name FROM information_schema.columns WHERE table_schema = 'etl'"
    )
    documented = {row for row in found if row[1] in LOGS.get(row[0], "").split()}
    assert len(documented) == sum(len(names.split()) for names in LOGS.values())
    return documented


def _keys(feed):
    """Without `hour`, which is 0 in every row of a daily topic."""
    found = feed.rows(
        """
        SELECT table_name, array_agg(column_name::text ORDER BY ordinal_position)
        FROM information_schema.key_column_usage WHERE table_schema = 'etl' GROUP BY 1
        """
    )
    return {log: [name for name in key if name != "hour"] for log, key in found if log in LOGS}


def _log_rows(feed):
    return {
        log: feed.rows(f"SELECT ROW({', '.join(names.split())})::text FROM etl.{log} ORDER BY 1")
        for log, names in LOGS.items()
    }


def _dagster_runs(feed):
    """For each run, the assets and partitions that it has materialized."""
    with dg.DagsterInstance.from_config(str(feed.root / ".kms" / "dagster")) as instance:
        runs = instance.get_runs()
        # The report that was published before the correction is outdated, which a failed run of its own shows.
        assert {run.job_name for run in runs if not run.is_success} <= {"reporting_not_loaded"}
        events = {run.run_id: instance.all_logs(run.run_id) for run in runs}
    return {
        run: frozenset(
            f"{made.asset_key.to_user_string()} {made.partition}"
            for event in logged
            if (made := event.asset_materialization)
        )
        for run, logged in events.items()
    }


def _comparable(state, metrics=None):
    """A command is not repeated, and a day that the release staged has no metric that came later."""
    counts = [
        (topic, workflow, on, key, value)
        for topic, workflow, on, key, value in state["counts"]
        if workflow != "publish" and (metrics is None or key in metrics) and not key.startswith("content_")
    ]
    return {**state, "counts": counts}


def _tables(feed):
    return {name: rows for name, rows in feed.state().items() if name.startswith("t_")}
