"""Hours, weeks, months, quarters and years by way of a hub."""

from datetime import UTC, date, datetime

import pytest

from kms_pipeline.hub import admin
from kms_pipeline.spec.errors import KmsError
from kms_pipeline_tests.feed import loaded, problem
from kms_pipeline_tests.hub.team import NOTES

SHOP = """
timezone: Europe/Berlin
tables:
  customers:
    file: "customers_{date}.csv"
    key: [id]
    delivery: delta
    history: true
    columns: {id: integer, country: text}
  orders:
    file: "orders_{date}.csv"
    key: [id]
    delivery: delta
    columns: {id: integer, customer: {type: integer, references: customers}, on: {type: date, value: day}}
"""
INSTANCES = """
instances:
  prod: {role: $prod, access: full}
  dev:
    role: $dev
    access: masked
    tables: {t/customers: {where: "country = 'DE'", mask: {id: hash}}, t/orders: {clear: [id]}}
"""


def spanning(feed, every, start, end):
    """The fixtures write a daily topic."""
    lines = (feed.root / "topics/t.yaml").read_text().splitlines()
    rest = [line for line in lines if not line.startswith(("start:", "end:"))]
    feed.write("topics/t.yaml", "\n".join([f"every: {every}", f'start: "{start}"', f'end: "{end}"', *rest]))
    return feed


def tables(feed):
    return {name: rows for name, rows in feed.state().items() if name.startswith("t_")}


@pytest.mark.parametrize(
    ("every", "start", "end", "second"),
    [
        # The clock shows 02:00 twice, and this is the second time.
        ("hour", "2022-10-30T02+02:00", "2022-10-30T03", {"_period_start": "2022-10-30 02:40+01"}),
        ("week", "2022-04-06", "2022-04-20", {"_data_date": "2022-04-19"}),
        ("month", "2022-01", "2022-03", {"_data_date": "2022-02-28"}),
        ("quarter", "2022-Q3", "2023-Q1", {"_data_date": "2022-12-31"}),
        ("year", "2020", "2022", {"_data_date": "2021-07-01"}),
    ],
)
def test_three_periods_are_pushed_filtered_cleaned_up_and_equal_a_direct_load(
    team, every, start, end, second
):
    team.describe(SHOP, INSTANCES)
    hub, prod, dev, direct = (
        spanning(feed, every, start, end)
        for feed in (team.hub, team.instance("prod"), team.instance("dev"), team.direct())
    )
    admin.apply(team.project)
    topic = hub.graph().topic
    periods = topic.calendar.between(topic.start, topic.end)

    def deliver(table, period, *lines):
        name = f"{period:%Y-%m-%dT%H%z}" if every == "hour" else period
        return str(hub.write(f"deliveries/{table}_{name}.csv", "\n".join(lines)))

    def push(table, period, *lines):
        return admin.push(team.project, f"t/{table}", [deliver(table, period, *lines)], period)

    if every == "hour":
        spec = (direct.root / "topics/t.yaml").read_text()
        direct.write("topics/t.yaml", spec.replace("{date}", "{date:%Y-%m-%dT%H%z}"))
    push("customers", periods[0], "id,country", "1,DE", "2,FR")
    push("orders", periods[0], "id,customer", "10,1", "11,2")
    push("customers", periods[1], "id,country", "2,DE")
    [(column, moment)] = second.items()
    team.login("writer")(f"INSERT INTO hub.t_orders (id, customer, {column}) VALUES (12, 2, '{moment}')")
    deliver("orders", periods[1], "id,customer", "12,2")
    for instance in (prod, dev):
        instance.run()
        waiting = [step.reason for step in instance.plan() if step.state == "late"]
        assert f"nothing has been pushed to the hub for this {every}" in waiting[0]
    assert team.cleanup()["orders"].dropped == 3

    assert push("customers", periods[2], "id,country", "1,FR").rows == 1
    assert push("customers", periods[2], "id,country", "1,FR") is None
    push("orders", periods[2], "id,customer", "13,1", "14,2", "x,2")
    for warehouse in (prod, dev, direct):
        loaded(warehouse.run())
    assert tables(prod) == tables(direct)
    assert dev.rows("SELECT id FROM t_raw.orders ORDER BY 1") == [(10,), (12,), (14,)]
    assert team.counts("prod", "day", "delivered", "faulty")[3:] == [
        (date(period.year, period.month, period.day), *counts)
        for period, counts in zip(periods, [(2, 0), (1, 0), (2, 1)], strict=True)
    ]


def test_an_hours_rows_say_their_hour_and_a_push_names_one(team):
    team.describe("timezone: Asia/Kolkata\n" + NOTES, "instances: {prod: {role: $prod, access: full}}")
    spanning(team.hub, "hour", "2022-04-04T00", "2022-04-05T00")
    admin.apply(team.project)
    file = team.hub.write("notes.csv", "id,text\n1,a\n")
    refused = team.hub.kms("hub", "push", "t/notes", file, "--day", "2022-04-04", status=2)
    assert "more than one hour. A push is for one, such as: --day 2022-04-04T00" in refused.stderr
    assert (
        "for 2022-04-04T07." in team.hub.kms("hub", "push", "t/notes", file, "--day", "2022-04-04T07").stdout
    )
    team.login("writer")("INSERT INTO hub.t_notes (id) VALUES (2)")

    [(pushed, _), (inserted, arrived)] = team.login("prod")(
        "SELECT _period_start, _arrived_at FROM hub_prod.t_notes ORDER BY id"
    )
    assert pushed == datetime(2022, 4, 4, 1, 30, tzinfo=UTC)
    assert inserted == team.hub.graph().topic.calendar.at(arrived).start
    assert team.hub.rows("SELECT period_start FROM hub.row_status ORDER BY 1") == [(pushed,), (inserted,)]
    assert team.counts("prod", "period_start", "waiting") == [(pushed, 1), (inserted, 1)]


def test_the_hub_and_its_instances_must_keep_one_calendar(team):
    team.apply()
    team.push("notes", 1, "id,text", "1,a")
    prod = spanning(team.instance("prod"), "week", "2022-04-04", "2022-04-04")
    assert "every day, but this topic loads every week from mon" in problem(prod.run(), "stage/notes", 1)

    spanning(team.hub, "month", "2022-04", "2022-05")
    with pytest.raises(KmsError, match="does not follow the spec yet"):
        team.push("notes", 2, "id,text")
    with pytest.raises(KmsError, match="every day, which cannot become every month"):
        admin.apply(team.project)
