"""Real values stay out of a masked instance, and leave the hub when their time is up."""

import json

import pytest

from kms_pipeline.hub import admin
from kms_pipeline.spec.errors import UsageError
from kms_pipeline_tests.feed import Feed, loaded
from kms_pipeline_tests.hub.team import in_days

SHOP = """
tables:
  customers:
    file: "customers_{date}.csv"
    key: [customer_id]
    delivery: delta
    max_rejects: 100%
    columns: {customer_id: integer, iban: varchar(22), country: text}
  visits:
    file: "visits_{date}.csv"
    columns: {customer_id: integer, shop: text}
"""
INSTANCES = """
instances:
  prod: {role: $prod, access: full}
  dev:
    role: $dev
    access: masked
    tables:
      t/customers: {where: "country = 'DE'", mask: {customer_id: hash, iban: last4}}
      t/visits: {clear: [%s]}
"""
HEADER = "customer_id,iban,country"
IBAN = "DE89370400440532013000"


def test_the_production_project_is_refused_by_the_test_warehouse(team):
    team.apply(SHOP, INSTANCES % "shop")
    for number in (1, 2):
        team.push("customers", number, HEADER, f"{number},{IBAN},DE")
        team.push("visits", number, "customer_id,shop")
    dev = team.instance("dev")
    loaded(dev.run(until=1))
    before = dev.state()

    astray = Feed(team.folder / "astray", dev.url)
    team.point(astray, "prod")
    with pytest.raises(
        UsageError, match=r"is the hub's instance 'dev'.*t/customers from the instance 'prod'"
    ):
        astray.run(until=2)
    with pytest.raises(UsageError, match="is the hub's instance 'dev'"):
        astray.rebuild()
    astray.topic(f"source: {team.hub.root / 'deliveries'}\n{SHOP}")
    with pytest.raises(UsageError, match="from outside the hub"):
        astray.run(until=2)
    astray.topic(f'source: {{hub: "{team.url("prod")}", instance: prod}}\n{SHOP}', name="other")
    with pytest.raises(UsageError, match="other/customers from the instance 'prod'"):
        astray.run("other", until=2)
    assert dev.state() == before
    assert team.counts("prod", "delivered") == [(0,), (0,)]

    assert "--yes" in astray.kms("hub", "detach", status=2).stderr
    assert "no longer the instance 'dev'" in astray.kms("hub", "detach", "--yes").stdout
    loaded(astray.run("t", until=2))
    astray.close()


def test_a_rejected_record_goes_at_the_cleanup_after_a_good_row_for_its_key(team):
    def traces():
        everything = "SELECT r::text FROM hub.t_customers AS r UNION ALL SELECT error FROM hub.faults"
        return [text for (text,) in team.hub.rows(everything) if IBAN in text]

    team.apply(SHOP, INSTANCES % "shop")
    instances = team.instance("prod"), team.instance("dev")
    for number, rows in enumerate(
        [[f"1,{IBAN}99,DE", "2,x,DE,"], [f"1,{IBAN}98,DE"], ["1,good,DE"]], start=1
    ):
        team.push("customers", number, HEADER, *rows)
        team.push("visits", number, "customer_id,shop")
        for instance in instances:
            loaded(instance.run(until=number))
        team.cleanup()
        assert len(traces()) == [2, 4, 0][number - 1]

    loaded(instances[0].rebuild())  # It reports its rejects again.
    assert traces() == []
    assert team.counts("prod", "faulty") == [(2,), (1,), (0,)]
    assert team.hub.value("SELECT count(*) FROM hub.t_customers") == 1, "the record with no readable key"


def test_a_clear_id_without_a_reference_is_warned_of_and_access_lists_every_column(team):
    team.describe(SHOP, INSTANCES % "customer_id")
    [warning] = admin.apply(team.project).warnings
    assert warning == (
        "dev: t/visits.customer_id is clear and has no 'references', so it may show real values of "
        "t/customers.customer_id, of filtered rows too. Give it 'references: customers', or a mask."
    )
    listed = team.hub.kms("hub", "access", "--json")
    assert warning in listed.stderr
    assert [list(row.values()) for row in json.loads(listed.stdout) if row["instance"] == "dev"] == [
        ["dev", "t/customers", "customer_id", "hash", "where country = 'DE'"],
        ["dev", "t/customers", "iban", "last4", "where country = 'DE'"],
        ["dev", "t/customers", "country", "null", "where country = 'DE'"],
        ["dev", "t/visits", "customer_id", "clear", "all"],
        ["dev", "t/visits", "shop", "null", "all"],
    ]

    linked = SHOP.replace(
        "customer_id: integer, shop", "customer_id: {type: integer, references: customers}, shop"
    )
    team.describe(linked, INSTANCES % "shop")
    assert admin.validate(team.project) == []


def test_validate_checks_the_hubs_columns_and_gives_its_warnings(team):
    team.describe(SHOP, (INSTANCES % "shop").replace("iban: last4", "ibna: last4"))
    assert (
        "t/customers has no column 'ibna'. Did you mean 'iban'?" in team.hub.kms("validate", status=2).output
    )
    team.describe(SHOP, INSTANCES % "customer_id")
    assert "t/visits.customer_id is clear" in team.hub.kms("validate").output


def test_a_hub_works_under_a_publication_of_all_tables(team):
    team.admin("CREATE PUBLICATION everything FOR ALL TABLES")
    team.apply(SHOP, INSTANCES % "shop" + "replicas: {t/visits: crm.visits}", today=in_days(-30))
    team.hub.execute("INSERT INTO crm.visits VALUES (1, 'a'); UPDATE crm.visits SET shop = 'b'")
    for number in (1, 2):
        team.push("customers", number, HEADER, "1,a,DE")
    instances = [team.instance(name) for name in ("prod", "dev")]
    for instance in instances:
        loaded(instance.run(until=2))
    assert team.cleanup()["customers"].dropped == 2
    assert team.hub.value("SELECT count(*) FROM hub.verdicts") == 1
