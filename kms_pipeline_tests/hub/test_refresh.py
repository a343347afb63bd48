"""An instance gives up what it may no longer see, and a new one gets a starting state."""

import shutil
import subprocess
from pathlib import Path

import pytest
from pyarrow import parquet

from kms_pipeline.hub import admin
from kms_pipeline.runner import hub_refresh, repair
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.steps.base import Listener
from kms_pipeline_tests.feed import day, loaded, problem

SHOP = """
tables:
  customers:
    file: "customers_{date}.csv"
    key: [id]
    delivery: delta
    history: true
    surrogate_key: sk
    columns: {id: text, name: text, country: varchar(2)}
    refined: {columns: {shout: upper(name)}}
  orders:
    file: "orders_{date}.csv"
    key: [id]
    delivery: delta
    columns: {id: integer, customer: {type: text, references: {table: customers, as: sk}}}
  items:
    file: "items_{date}.csv"
    columns: {order: {type: integer, references: orders}, on: {type: date, value: day}}
"""
INSTANCES = """
instances:
  prod: {role: $prod, access: full}
"""
DEV = """
  dev:
    role: $dev
    access: masked
    tables:
      t/customers: {%s}
      t/orders: {clear: [id]}
      t/items: {clear: [on]}
"""
LOOSE = "mask: {id: hash}, clear: [name, country]"
DAYS = {
    1: (
        ["key-anna,Anna,DE", "key-luc,Luc,FR", "key-mia,Mia,DE"],
        ["10,key-anna", "11,key-mia"],
        ["10", "11"],
    ),
    2: (["key-anna,Annette,DE", "key-bad,Bad,XXX"], ["12,key-luc"], ["12"]),
    3: (["key-mia,Mia,FR", "key-emre,Emre,DE"], ["13,key-emre"], ["13"]),
    4: (["key-zoe,Zoe,DE"], ["14,key-anna", "15,key-mia"], ["14", "15"]),
}
HEADERS = {"customers": "id,name,country", "orders": "id,customer", "items": "order"}


def push(team, number):
    for (table, header), rows in zip(HEADERS.items(), DAYS[number], strict=True):
        team.push(table, number, header, *rows)


def load(team, number, *instances):
    push(team, number)
    for instance in instances:
        loaded(instance.run(until=number))


def change(team, subset):
    """Returns what `apply` warns of."""
    team.describe(SHOP, INSTANCES + (DEV % subset)[1:])
    return admin.apply(team.project).warnings


def refresh(instance):
    for _, _, report in hub_refresh.refresh(instance.warehouse, Listener()):
        assert not report or loaded(report)


def everything_in(team, instance):
    """The whole database and the whole archive, as text."""
    [(programs,)] = team.admin("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    dump = subprocess.run(
        [Path(programs, "pg_dump"), instance.url], capture_output=True, text=True, check=True
    )
    files = [parquet.ParquetFile(path) for path in (instance.root / "archive").rglob("*.parquet")]
    return dump.stdout + "".join(f"{file.read().to_pylist()} {file.metadata.metadata}" for file in files)


def test_a_tightened_mask_replaces_what_the_hub_has_and_removes_the_rest(team):
    change(team, LOOSE)
    prod, dev = team.instance("prod"), team.instance("dev")
    load(team, 1, prod, dev)
    team.cleanup()
    load(team, 2, prod, dev)
    numbers = dev.rows("SELECT id, sk FROM t_raw.customers ORDER BY 1")

    [warning] = change(team, "mask: {id: hash, name: hash}, clear: [country]")
    assert warning == (
        "dev still holds from t/customers: name as pulled before the masks changed. "
        "To replace or remove that, run in its project: kms hub refresh --yes"
    )
    assert "Add --yes" in dev.kms("hub", "refresh", status=2).stderr
    output = dev.kms("hub", "refresh", "--yes").stdout
    assert "t/customers: pulled 1 day again, emptied name in older rows." in output
    assert "kms hub seed dev" in output

    assert [
        name for name in ("Anna", "Annette", "ANNETTE", "Luc", "Mia") if name in everything_in(team, dev)
    ] == []
    assert dev.rows("SELECT id, sk FROM t_raw.customers ORDER BY 1") == numbers
    names = "SELECT country, length(name) FROM t_raw.customers WHERE NOT _embryo ORDER BY 1, 2"
    assert dev.rows(names) == [("DE", 32), ("DE", None), ("FR", None)]
    assert dev.value("SELECT count(*) FROM t_raw.orders WHERE NOT _embryo") == 3
    assert admin.problems(team.project) == ([], [])
    assert dev.plan(until=2) == []

    # A seed brings the values that were removed, and nothing twice.
    seeded = admin.seed(team.project, "dev", prod.warehouse.project)
    assert [(one.table, one.rows) for one in seeded] == [("t/customers", 3), ("t/orders", 3), ("t/items", 0)]
    load(team, 3, prod, dev)
    assert dev.rows(names) == [("DE", 32), ("DE", 32), ("FR", 32), ("FR", 32)]
    assert dev.value("SELECT count(*) FROM t_raw.items") == 4
    before = dev.state()
    loaded(dev.rebuild())
    assert dev.state() == before


@pytest.mark.parametrize("cleans_up", [False, True])
def test_a_customer_who_stops_passing_goes_with_her_orders_and_their_items(team, cleans_up):
    subset = "where: country = 'DE', clear: [id, name]"
    change(team, subset)
    prod, dev = team.instance("prod"), team.instance("dev")
    for number in (1, 2, 3):
        assert change(team, subset) == []
        load(team, number, prod, dev)
        if cleans_up:
            team.cleanup()
    [warning] = change(team, subset)
    assert "dev still holds from t/customers: the rows of 1 key that no longer passes 'where'" in warning

    refresh(dev)
    assert change(team, subset) == []
    load(team, 4, prod, dev)
    assert "mia" not in everything_in(team, dev).lower()
    assert dev.rows("SELECT name FROM t_raw.customers_hist WHERE id LIKE 'key-%' ORDER BY 1") == [
        ("Anna",), ("Annette",), ("Emre",), ("Zoe",)
    ]  # fmt: skip
    assert dev.rows('SELECT "order" FROM t_raw.items ORDER BY 1') == [(10,), (13,), (14,)]
    assert dev.rows("SELECT id FROM t_raw.orders WHERE _embryo IS NOT NULL ORDER BY 1") == [
        (10,),
        (13,),
        (14,),
    ]


def test_a_new_filter_and_a_masked_key_hold_after_a_refresh_that_was_cut_short(team, monkeypatch):
    change(team, "clear: [id, name, country]")
    prod, dev = team.instance("prod"), team.instance("dev")
    for number in (1, 2):  # So many of one name that it stands in the key of a metric.
        team.cleanup()
        team.push("customers", number, HEADERS["customers"], *(f"key-{n},Luc,FR" for n in range(60)))
        load(team, number, prod, dev)
    assert dev.value("SELECT count(*) FROM etl.monitoring_log WHERE key LIKE '%Luc'") == 2
    subset = "where: country = 'DE', mask: {id: hash}, clear: [name]"
    warnings = change(team, subset)
    assert "t/customers: country, id as pulled before the masks changed; rows that were pulled" in warnings[0]
    assert len(warnings) == 3

    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr(repair, "rebuild", lambda *_, **__: exit(1))
        refresh(dev)
    assert change(team, subset) == warnings
    refresh(dev)
    assert change(team, subset) == []
    everything = everything_in(team, dev)
    assert [word for word in ("key-", "Luc", "Mia", "Annette") if word in everything] == ["Annette"]


def test_a_refresh_is_refused_if_what_is_exposed_lies_before_the_baseline(team):
    change(team, "where: country = 'DE', " + LOOSE)
    dev = team.instance("dev")
    dev.settings("undo_days: 0\nkeep_archive_days: 1")
    load(team, 1)
    load(team, 2)
    load(team, 3, dev)
    before = dev.state()
    with pytest.raises(KmsError, match=f"t/customers may no longer show .* before {day(2)}.*--afresh"):
        refresh(dev)
    assert dev.state() == before
    assert len(admin.problems(team.project)[1]) == 1


def test_an_instance_that_joins_after_a_cleanup_fails_until_it_is_seeded(team):
    team.apply(SHOP, INSTANCES)
    prod = team.instance("prod")
    load(team, 1, prod)
    team.cleanup()
    load(team, 2, prod)
    team.push("items", 2, "order", "10")  # Too late for prod's pull, so it is not in the seed.
    push(team, 3)
    change(team, "where: country = 'DE', " + LOOSE)
    dev = team.instance("dev")

    # With a later start it would miss nothing that is due, and have no customers.
    spec = (dev.root / "topics/t.yaml").read_text()
    dev.write("topics/t.yaml", spec.replace(f"start: {day(1)}", f"start: {day(3)}"))
    assert "kms hub seed dev --from PROJECT" in problem(dev.run(until=3), "stage/customers", 3)
    dev.write("topics/t.yaml", spec)
    with pytest.raises(KmsError, match="the instance 'dev', which does not see all"):
        admin.seed(team.project, "prod", dev.warehouse.project)

    admin.seed(team.project, "dev", prod.warehouse.project)
    output = team.hub.kms("hub", "seed", "dev", "--from", prod.root).stdout
    assert f"t/customers: 3 rows, as at the end of {day(2)}." in output
    loaded(dev.run(until=3))
    assert dev.statuses("raw/customers") == ["skipped", "success", "success"]
    assert dev.rows(
        """
        SELECT "order", "on", name, c.id LIKE 'key-%' FROM t_raw.items JOIN t_raw.orders AS o ON o.id = "order"
        JOIN t_raw.customers AS c USING (sk) ORDER BY 1, 2
        """
    ) == [
        (10, day(1), "Annette", False),
        (10, day(2), "Annette", False),
        (11, day(1), "Mia", False),
        (13, day(3), "Emre", False),
    ]
    loaded(prod.run(until=3))
    assert prod.value("SELECT count(*) FROM t_raw.items") == 5
    assert not any(cleaned.held for cleaned in team.cleanup().values())

    # A warehouse that is made anew starts in the same way.
    before = dev.rows("SELECT id, name FROM t_raw.customers ORDER BY 1")
    dev.execute("DROP SCHEMA etl, t_stage, t_raw, t_refined, t_state CASCADE")
    shutil.rmtree(dev.root / "archive")
    assert "with --afresh" in problem(dev.run(until=3), "stage/customers", 2)
    admin.seed(team.project, "dev", prod.warehouse.project, afresh=True)
    loaded(dev.run(until=3))
    assert [row for row in before if row[1] != "Mia"] == dev.rows(
        "SELECT id, name FROM t_raw.customers ORDER BY 1"
    )
    assert dev.rows('SELECT "order" FROM t_raw.items ORDER BY 1') == [(10,), (10,), (13,)]
