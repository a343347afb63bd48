"""Plain `dagster dev` beside the checkout's two files, with no environment, in a real browser."""

import shutil
from pathlib import Path

import dagster as dg
import pytest

from kms_pipeline_tests.conftest import CHECKOUT
from kms_pipeline_tests.defs.site import ORDERS, deliver_orders
from kms_pipeline_tests.defs.stack import free_ports, graphql, service
from kms_pipeline_tests.feed import KMS, Feed, day

Status = dg.DagsterRunStatus


@pytest.fixture
def feed(tmp_path, database_url):
    feed = Feed(tmp_path / "kms-demo", database_url)
    yield feed
    feed.close()


@pytest.fixture
def dev(feed, tmp_path):
    """The sensor ticks once, before anything is delivered, so that only the browser loads."""
    feed.topic(ORDERS, days=11)
    for name in ("dagster.yaml", "workspace.yaml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    [port] = free_ports(1)
    command = [Path(KMS).with_name("dagster"), "dev", "--port", port]
    with service(command, tmp_path, tmp_path / "dev.log", KMS_SENSOR_SECONDS="3600") as dev:
        dev.url = f"http://127.0.0.1:{port}"
        repository = 'repositoryLocationName: "kms", repositoryName: "__repository__"'
        sensor = f'sensorOrError(sensorSelector: {{{repository}, sensorName: "t_due"}})'
        ticks = f"{{ {sensor} {{ ... on Sensor {{ sensorState {{ ticks {{ status }} }} }} }} }}"
        dev.until(lambda: "SKIPPED" in str(graphql(dev.url, ticks)))
        yield dev


def materialize(page, url, partitions, button):
    page.goto(f"{url}/locations/kms/jobs/t_load")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="Custom").click()
    dialog.get_by_role("textbox").first.fill(partitions)
    dialog.get_by_role("textbox").first.press("Enter")
    dialog.get_by_role("button", name=button).click()


def test_a_day_its_checks_a_re_execution_and_a_backfill_of_ten_days(
    feed, site, dev, browser_page, clean_load
):
    page = browser_page
    page.set_default_timeout(120_000)

    def ended(count):
        dev.until(lambda: sum(run.is_finished for run in site.runs()) >= count)
        return site.runs()[count - 1]

    materialize(page, dev.url, str(day(1)), "Launch 1 run")
    late = ended(1)
    page.goto(f"{dev.url}/runs/{late.run_id}")
    page.get_by_text(f"stage/orders of {day(1)} is late").first.wait_for()

    deliver_orders(feed, *range(2, 12))
    feed.deliver("orders", 1, "id,price", "1,10", "2,dear")
    page.get_by_role("button", name="Re-execute").first.click()
    again = ended(2)
    assert (again.status, again.parent_run_id) == (Status.SUCCESS, late.run_id)

    page.goto(f"{dev.url}/assets/t/stage/orders?view=checks&checkDetail=rejects")
    page.get_by_text("Rejected rows: 1.").first.wait_for()
    page.get_by_role("row", name="stage_reject_count 1").wait_for()

    page.goto(f"{dev.url}/assets/t/raw/orders?view=checks")
    page.get_by_role("button", name="Execute all").click()
    assert ended(3).status == Status.SUCCESS
    assert site.check("raw/orders", "row_balance", 1).metadata["rows_now"].value == 1
    assert feed.value("SELECT count(*) FROM etl.run_log") == 3

    materialize(page, dev.url, f"[{day(2)}...{day(11)}]", "Launch backfill")
    ended(4)
    page.goto("about:blank")  # Drawing the UI's spinners takes as much processor time as the runs.
    for count in range(5, 14):
        ended(count)
    assert [run.status for run in site.runs()[3:]] == [Status.SUCCESS] * 10
    assert site.green("refined/orders") == list(range(1, 12))
    assert feed.state() == clean_load()
