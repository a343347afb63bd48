"""A morning on call under `kms up`, in a real browser, with Dagster's runs in a database of their own."""

import re
import uuid
from contextlib import closing

import dagster as dg
import psycopg2
import pytest

from kms_pipeline_tests.defs.site import ALL, ORDERS, deliver_orders
from kms_pipeline_tests.defs.stack import graphql, kms_up
from kms_pipeline_tests.defs.test_browser import materialize
from kms_pipeline_tests.defs.test_launch import launch
from kms_pipeline_tests.feed import day, with_database

Status = dg.DagsterRunStatus
NEWEST_TICK = """{
    sensorOrError(sensorSelector: {
        repositoryLocationName: "kms", repositoryName: "__repository__", sensorName: "t_due"
    }) {
        ... on Sensor { sensorState { ticks(limit: 1) { skipReason } } }
    }
}"""


@pytest.fixture
def up(feed, monkeypatch):
    """The second day has a bad row, and the third has not come. The topic `slow` has a tick that hangs."""
    name = f"dagster_{uuid.uuid4().hex[:8]}"
    feed.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("KMS_DAGSTER_URL", with_database(feed.url, name))
    feed.topic(ORDERS + "    max_rejects: 0", days=4)
    feed.topic("enabled: false\nworkflows: {n: {sql: SELECT 1 AS n}}", name="slow", days=1)
    deliver_orders(feed, 1, 4)
    feed.deliver("orders", 2, "id,price", "2,10", "3,dear")
    feed.plan()
    with closing(psycopg2.connect(feed.url)) as holder:
        holder.cursor().execute("INSERT INTO etl.ticks VALUES ('slow', now(), 1)")
        with kms_up(feed, KMS_SENSOR_SECONDS="5") as up:
            up.until(
                lambda: feed.value(
                    "SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted"
                )
            )
            yield up


def accept_in_the_launchpad(page, url, partition):
    page.goto(f"{url}/locations/kms/jobs/t_load")
    page.get_by_role("button", name="Materialize all").wait_for()
    page.get_by_role("button", name="arrow_drop_down").last.click()
    page.get_by_role("menuitem", name="Open launchpad").click()
    page.get_by_role("combobox", name="Partition").click()
    page.get_by_role("option", name=partition).or_(page.get_by_role("menuitem", name=partition)).click()
    page.get_by_text(re.compile(f"partition.*{partition}")).first.wait_for()
    page.locator(".CodeMirror-line", has_text="accept").get_by_text("false").dblclick()
    with page.expect_response(lambda response: "accept: true" in (response.request.post_data or "")):
        page.keyboard.insert_text("true")
    page.get_by_role("dialog").get_by_role("button", name="Materialize").click()


def test_from_the_dashboard_to_a_failed_run_then_accept_a_backfill_across_a_gap_and_a_rewind(
    feed, site, up, browser_page
):
    page = browser_page
    page.set_default_timeout(120_000)

    def ended(count):
        up.until(lambda: sum(run.is_finished for run in site.runs(job_name="t_load")) >= count)
        return site.runs(job_name="t_load")[count - 1]

    def re_execute(count):
        page.get_by_role("button", name="Re-execute").first.click()
        return ended(count)

    failed = ended(1)
    assert not feed.rows("SELECT FROM pg_tables WHERE tablename = 'runs'")
    page.goto(f"{up.dashboard}/#day?topic=t&day={day(2)}")
    page.get_by_role("link", name="Dagster run").first.click()
    page.get_by_text(f"partition: {day(2)}").first.wait_for()
    page.get_by_text("with the tag kms/accept set to true").first.wait_for()
    again = re_execute(2)
    assert (again.status, again.parent_run_id) == (Status.FAILURE, failed.run_id)
    assert site.failure(again).startswith(f"stage/orders of {day(2)} failed: 1 of 2 rows were rejected")

    accept_in_the_launchpad(page, up.url, str(day(2)))
    assert ended(3).status == Status.SUCCESS
    assert feed.rows("SELECT id FROM t_refined.orders ORDER BY id") == [(0,), (1,), (2,)]

    up.until(lambda: f"of {day(3)} is late" in str(graphql(up.url, NEWEST_TICK)))
    page.goto(f"{up.url}/locations/kms/sensors/t_due")
    page.get_by_role("row").filter(has_text="0 runs requested").get_by_text("View logs").first.click()
    page.get_by_role("dialog").get_by_text(f"t/stage/orders of {day(3)} is late").wait_for()

    materialize(page, up.url, f"[{day(3)}...{day(4)}]", "Launch backfill")
    for run in (ended(4), ended(5)):
        assert f"stage/orders of {day(3)} is late" in site.failure(run)
    assert [site.colours(workflow) for workflow in ALL] == ["ggrr"] * 3
    deliver_orders(feed, 3)
    assert ended(6).status == Status.SUCCESS
    assert [site.colours(workflow) for workflow in ALL] == ["gggg"] * 3

    feed.rewind(3)
    up.until(lambda: [site.colours(workflow) for workflow in ALL] == ["gggr"] * 3)
    page.goto(f"{up.url}/runs/{site.runs(job_name='t_not_loaded')[-1].run_id}")
    page.get_by_text(f"t/raw/orders of {day(4)} is rewound").wait_for()

    page.goto(f"{up.url}/runs/{launch(feed, 4).run_id}")
    assert re_execute(8).status == Status.SUCCESS
    assert [site.colours(workflow) for workflow in ALL] == ["gggg"] * 3
