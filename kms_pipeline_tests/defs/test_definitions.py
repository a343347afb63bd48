import re
import subprocess
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
import yaml

from kms_pipeline import build_definitions
from kms_pipeline.defs.home import instance_settings, served_root
from kms_pipeline.spec.errors import UsageError
from kms_pipeline_tests.conftest import CHECKOUT
from kms_pipeline_tests.defs.site import ALL, ORDERS, key
from kms_pipeline_tests.feed import Feed, day


@pytest.fixture
def offline(tmp_path):
    """Its warehouse does not exist."""
    return Feed(tmp_path, f"postgresql://etl:hush-hush@/dwh?host={tmp_path}")


def assets_of(feed):
    definitions = build_definitions(feed.root)
    dg.Definitions.validate_loadable(definitions)
    return definitions.resolve_asset_graph()


def test_each_workflow_is_an_asset_with_lineage_columns_and_checks(offline):
    offline.topic(
        ORDERS
        + "workflows:\n  total: {sql: SELECT 1 AS one, depends_on: [refined/orders]}\n"
        + "rules:\n  cheap: {table: orders, where: price < 1}\n"
    )
    offline.topic("after: [t]\nworkflows: {mail: {command: ['true']}}", name="later")
    assets = assets_of(offline)

    assert assets.get(key("raw/orders")).parent_keys == {key("stage/orders")}
    assert assets.get(key("total")).parent_keys == {key("refined/orders")}
    assert assets.get(key("mail", "later")).parent_keys == {key("rules")}
    raw = assets.get(key("raw/orders"))
    assert raw.group_name == "t"
    assert raw.metadata["dagster/table_name"] == "t_raw.orders"
    assert [(c.name, c.type) for c in raw.metadata["dagster/column_schema"].columns] == [
        ("id", "integer"),
        ("price", "integer"),
    ]
    names = {check.name for check in raw.check_keys}
    assert names == {"inserts", "updates", "duplicates", "row_balance", "rejects", "runtime"}


def test_both_sensors_are_on_by_default(offline):
    offline.topic(ORDERS)
    sensors = {sensor.name: sensor.default_status for sensor in build_definitions(offline.root).sensors}
    assert sensors == dict.fromkeys(["t_due", "t_failure"], dg.DefaultSensorStatus.RUNNING)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago"])
@pytest.mark.parametrize("lag", [0, 1, 3])
def test_the_last_partition_is_the_last_due_day(offline, zone, lag):
    offline.topic(f"timezone: {zone}\nlag: {lag}\n{ORDERS}")
    before = datetime.now(ZoneInfo(zone))
    last = assets_of(offline).get(key("raw/orders")).partitions_def.get_last_partition_key()
    after = datetime.now(ZoneInfo(zone))  # Midnight may have passed.
    assert last in {str(now.date() - timedelta(days=lag)) for now in (before, after)}


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_a_topic_that_has_ended_has_just_its_days(offline, lag):
    offline.topic(f"lag: {lag}\n{ORDERS}", days=5)
    days = assets_of(offline).get(key("raw/orders")).partitions_def
    assert days.get_partition_keys() == [str(day(number)) for number in range(1, 6)]
    assert days.has_partition_key(str(day(5)))
    assert days.get_num_partitions() == 5


def test_a_topic_that_starts_in_the_future_has_no_day_yet(offline):
    offline.write("topics/t.yaml", f"topic: t\nstart: 2999-01-01\n{ORDERS}")
    assert assets_of(offline).get(key("raw/orders")).partitions_def.get_partition_keys() == []


def test_a_project_with_no_topic_loads(offline):
    assert not assets_of(offline).get_all_asset_keys()


def test_names_that_dagster_reserves_or_would_confuse(offline):
    table = '{file: "x.csv", columns: {id: integer}}'
    offline.topic(f"tables: {{price: {table}, price_updates: {table}}}", name="config")
    offline.topic("workflows: {context: {command: ['true']}}", name="load")
    assert len(assets_of(offline).get_all_asset_keys()) == 5


def test_a_team_merges_it_and_builds_on_its_assets(offline):
    offline.topic(ORDERS)

    @dg.asset(deps=[key("refined/orders")], required_resource_keys={"warehouse"})
    def report(): ...

    merged = dg.Definitions.merge(build_definitions(offline.root), dg.Definitions([report]))
    dg.Definitions.validate_loadable(merged)
    assert merged.resolve_asset_graph().get(key("refined/orders")).child_keys == {report.key}


def test_a_dg_project_names_it_in_defs_yaml(offline, tmp_path, monkeypatch):
    offline.topic(ORDERS)
    offline.write(
        "team/pyproject.toml", '[tool.dg]\ndirectory_type = "project"\nproject.root_module = "a_team"'
    )
    offline.write("team/a_team/__init__.py", "")
    offline.write("team/a_team/defs/__init__.py", "")
    offline.write(
        "team/a_team/defs/loads/defs.yaml",
        """
        type: kms_pipeline.components.KmsProject
        attributes: {project: ../../../..}
        post_processing: {assets: [{target: "*", attributes: {owners: ["team:data"]}}]}
        """,
    )
    monkeypatch.syspath_prepend(tmp_path / "team")
    definitions = dg.load_from_defs_folder(path_within_project=tmp_path / "team")
    dg.Definitions.validate_loadable(definitions)
    assert definitions.resolve_asset_graph().get(key("raw/orders")).owners == ["team:data"]
    assert {sensor.name for sensor in definitions.sensors} == {"t_due", "t_failure"}
    assert definitions.resolve_job_def("t_load").asset_layer.executable_asset_keys == set(map(key, ALL))


def test_the_served_project_is_the_named_one_else_this_folder_else_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="kms demo"):
        served_root()
    (tmp_path / "kms-demo").mkdir()
    assert served_root() == tmp_path / "kms-demo"
    (tmp_path / "topics").mkdir()
    assert served_root() == tmp_path
    monkeypatch.setenv("KMS_PROJECT", "elsewhere")
    assert served_root() == tmp_path / "elsewhere"


def test_the_checkout_has_the_settings_that_kms_up_has():
    assert yaml.safe_load((CHECKOUT / "dagster.yaml").read_text()) == instance_settings()


def test_only_one_file_imports_what_dagster_keeps_private():
    files = (CHECKOUT / "kms_pipeline").rglob("*.py")
    private = [path.name for path in files if re.search(r"(from|import) dagster\w*\._", path.read_text())]
    assert private == ["internals.py"]


def test_no_minor_release_of_dagster_is_allowed_beyond_the_one_that_is_tested():
    major, minor, *_ = dg.__version__.split(".")
    assert re.search(
        rf'"dagster>=[\d.]+,<{major}\.{int(minor) + 1}"', (CHECKOUT / "pyproject.toml").read_text()
    )


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("kms_pipeline.cli", "dagster"),
        ("kms_pipeline.defs.launch", "dagster_webserver dagster_graphql celery"),
    ],
)
def test_commands_import_no_more_than_they_need(module, spared):
    code = f"import sys, {module}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not set(spared.split()) & set(imported.stdout.split())
