"""`on_failure`, through the real sensor."""

from types import SimpleNamespace

from kms_pipeline.alerts import hooks
from kms_pipeline_tests.defs.site import ORDERS, deliver_orders, with_command
from kms_pipeline_tests.feed import day, with_database

NOTE = """{command: [sh, -c, 'echo "$KMS_TOPIC $KMS_DAY $KMS_WORKFLOW $KMS_ERROR" >> tickets']}"""


def tickets(site):
    site.tick("t_failure")
    file = site.feed.root / "tickets"
    return file.read_text().splitlines() if file.exists() else []


def test_a_failure_of_kms_run_is_told_once_and_what_it_blocks_is_not(feed, site):
    feed.topic(f"on_failure: [{NOTE}]\n" + with_command("true"), days=2)
    feed.deliver("orders", 1, "id,price", "1,0")
    assert tickets(site) == []
    feed.kms("run", status=1)
    assert (feed.root / "tickets").exists()  # It has not waited for the sensor.
    assert tickets(site) == [f"t {day(1)} refined/orders division by zero"]

    assert not site.materialize(1).success
    assert not site.materialize(2).success
    assert len(tickets(site)) == 1


def test_a_delivery_that_is_late_is_no_failure(feed, site):
    feed.topic(f"on_failure: [{NOTE}]\n{ORDERS}", days=1)
    tickets(site)
    assert not site.materialize(1).success
    assert tickets(site) == []


def test_a_failure_is_told_again_when_it_comes_back(feed, site):
    feed.topic(f"on_failure: [{NOTE}]\n" + with_command("test -e mended"), days=1)
    deliver_orders(feed, 1)
    tickets(site)
    site.materialize(1)
    mended = feed.write("mended", "")
    assert site.materialize(1).success
    mended.unlink()
    assert not site.materialize(1, "export", force=True).success
    assert tickets(site) == [f"t {day(1)} export it ended with exit status 1"] * 2


def test_a_failure_is_told_after_an_outage_and_a_mistake_in_the_spec(feed, site, monkeypatch):
    feed.topic(f"on_failure: [{NOTE}]\n{ORDERS}", days=1)
    feed.deliver("orders", 1, "id,price", "1,0")
    tickets(site)
    site.materialize(1)
    with monkeypatch.context() as outage:
        outage.setenv("KMS_WAREHOUSE_URL", with_database(feed.url, "gone"))
        unreachable = site.tick("t_failure")
    mistake = feed.write("topics/u.yaml", "topik: u")
    unreadable = site.tick("t_failure")
    mistake.unlink()
    assert len(tickets(site)) == 1
    assert unreachable.startswith("Cannot reach the warehouse: ")
    assert "topics/u.yaml" in unreadable


def test_a_command_that_fails_or_hangs_does_not_stop_the_next(feed, site, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 3600 * (feed.root / "hanging").exists())
    monkeypatch.setattr(hooks, "time", clock)
    broken = "{command: [./absent.sh]}, {command: ['false']}, {command: [sh, -c, 'touch hanging; sleep 600']}"
    feed.topic(f"on_failure: [{broken}, {NOTE}]\n{ORDERS}", days=1)
    feed.deliver("orders", 1, "id,price", "1,0")
    tickets(site)
    site.materialize(1)
    assert len(tickets(site)) == 1
