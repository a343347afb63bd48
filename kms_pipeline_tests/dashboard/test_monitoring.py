"""`/health` and `/metrics`, as a monitor reads them."""

import json
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from kms_pipeline.dashboard import app
from kms_pipeline.state.ticks import record_tick
from kms_pipeline_tests.alerts.test_digests import deliver, table
from kms_pipeline_tests.dashboard.visitor import serving
from kms_pipeline_tests.feed import Feed, with_database


def get(address, path):
    with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(address):
    """Each value by its name and its labels' values."""
    families = text_string_to_metric_families(get(address, "/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_give_the_newest_period_what_is_late_or_failed_and_the_counts(feed):
    feed.topic("tables:\n" + table("a") + table("b", "max_rejects: 0"), days=2)
    deliver(feed, "a", 1, 5)
    deliver(feed, "b", 1)
    deliver(feed, "b", 2, 3, "x,1")
    feed.run()
    with serving(feed.warehouse) as address:
        found = scrape(address)
    assert [found["kms_steps", state, "t"] for state in ("failed", "late", "blocked", "due")] == [1, 1, 2, 0]
    assert (
        found["kms_loaded_period_end_timestamp_seconds", "t", "raw/a"]
        == datetime(2022, 4, 5, tzinfo=UTC).timestamp()
    )
    assert found["kms_due_period_end_timestamp_seconds", "t"] == datetime(2022, 4, 6, tzinfo=UTC).timestamp()
    assert found["kms_workflow_metric", "raw_insert_count", "t", "raw/a"] == 5
    assert found["kms_runtime_seconds", "t", "raw/a"] > 0
    assert (found[("kms_warehouse_up",)], found["kms_sensor_ticking", "t"]) == (1, 0)


def test_health_fails_once_a_sensor_has_gone_silent_and_not_for_a_late_file(feed, monkeypatch):
    feed.topic("tables:\n" + table("a"), days=1)
    with serving(feed.warehouse, with_sensors=True) as address:
        assert get(address, "/health")[0] == 200
        monkeypatch.setattr(app, "GRACE_SECONDS", 0)
        with feed.warehouse.session() as session:
            record_tick(session, "t", 30)
        assert (get(address, "/health")[0], scrape(address)["kms_sensor_ticking", "t"]) == (200, 1)
        feed.execute("UPDATE etl.ticks SET at = '2022-04-04T00:00Z'")
        status, body = get(address, "/health")
        found = scrape(address)
    assert (status, json.loads(body)["error"]) == (503, "These sensors do not tick: t_due.")
    assert (found["kms_sensor_ticking", "t"], found["kms_sensor_last_tick_timestamp_seconds", "t"]) == (
        0,
        1649030400,
    )


def test_both_answer_while_the_warehouse_is_down(tmp_path, database_url):
    with serving(Feed(tmp_path, with_database(database_url, "gone")).warehouse) as address:
        status, body = get(address, "/health")
        assert scrape(address) == {("kms_warehouse_up",): 0}
    assert (status, json.loads(body)["warehouse"]) == (503, False)
    assert "Cannot reach the warehouse" in body
