"""Each file loads once, whatever its name says."""

import time

import pytest

from kms_pipeline.planning.planner import with_back_off
from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner.day import Runner
from kms_pipeline_tests.feed import day, loaded
from kms_pipeline_tests.runner.test_corrections import TREES, trees

APPENDED = "tables: {lines: {file: '%s', columns: {n: integer}}}"
PARTS = TREES.replace("{date}", "{date}_*")


def lines(feed):
    return [
        (n, (on - day(0)).days) for n, on in feed.rows("SELECT n, _data_date FROM t_raw.lines ORDER BY 2, 1")
    ]


def test_a_monthly_file_in_a_daily_topic_loads_when_its_bytes_are_new(feed):
    feed.topic(APPENDED % "gl_{date:%Y%m}.csv", days=29)
    feed.write("deliveries/gl_202204.csv", "n\n4\n")
    feed.write("deliveries/gl_202205.csv", "n\n5\n")
    loaded(feed.run())
    assert lines(feed) == [(4, 1), (5, 28)]
    assert "every: month" in feed.graph().remarks[0]


def test_a_table_without_a_key_takes_only_the_files_that_are_new(feed):
    feed.topic(APPENDED % "batch_*.csv", days=4)
    feed.write("deliveries/batch_1.csv", "n\n1\n")
    feed.write("deliveries/batch_2.csv", "n\n2\n")
    loaded(feed.run(until=2))
    feed.write("deliveries/batch_3.csv", "n\n3\n")
    loaded(feed.run(until=3))
    (feed.root / "deliveries/batch_1.csv").unlink()
    loaded(feed.run())
    loaded(feed.rebuild())
    assert lines(feed) == [(1, 1), (2, 1), (3, 3)]


def test_a_delivery_that_only_lost_a_part_is_notified_and_not_applied(feed):
    feed.topic(f"redelivery: apply\n{PARTS}", days=1)
    first = feed.write(f"deliveries/trees_{day(1)}_1.csv", "id,name\n1,oak\n")
    feed.write(f"deliveries/trees_{day(1)}_2.csv", "id,name\n2,elm\n")
    loaded(feed.run())
    first.unlink()
    loaded(feed.run())
    assert trees(feed) == [(1, "OAK"), (2, "ELM")]
    assert "has changed since it was loaded" in feed.kms("status").output
    feed.write(f"deliveries/trees_{day(1)}_3.csv", "id,name\n1,ash\n")
    loaded(feed.run())
    assert trees(feed) == [(1, "ASH"), (2, "ELM")]


def test_with_parts_last_only_the_last_snapshot_counts(feed):
    feed.topic(PARTS.replace("delta", "full") + "    parts: last\n", days=1)
    feed.write(f"deliveries/trees_{day(1)}_0800.csv", "id,name\n1,oak\n3,fir\n")
    feed.write(f"deliveries/trees_{day(1)}_1600.csv", "id,name\n1,ash\n")
    loaded(feed.run())
    assert trees(feed) == [(1, "ASH")]


def test_a_sensor_does_not_sleep_for_a_young_file_but_waits(feed, monkeypatch):
    feed.topic(TREES, days=1)
    feed.write("topics/t.yaml", (feed.root / "topics/t.yaml").read_text().replace("settle: 0", "settle: 8m"))
    feed.deliver("trees", 1, "id,name", "1,oak")
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("the tick slept"))
    tick = CatchUp(Runner(feed.warehouse, sleeps=False), [feed.graph()], retry=with_back_off)
    assert tick.next_request() is None
    assert "unchanged for 480 s" in feed.plan(sleep=False)[0].reason
    later = time.time() + 481
    monkeypatch.setattr(time, "time", lambda: later)
    loaded(tick.run())
    assert trees(feed) == [(1, "OAK")]


def test_a_sidecar_is_awaited_archived_and_no_part(feed):
    control = """    control: {file: "{file}.count", pattern: '(?P<rows>\\d+)'}\n"""
    feed.topic(TREES.replace("{date}.csv", "{date}*") + control, days=1)
    feed.deliver("trees", 1, "id,name", "1,oak")
    assert feed.plan()[0].reason == f"the control file deliveries/trees_{day(1)}.csv.count is not there"
    feed.write(f"deliveries/trees_{day(1)}.csv.count", "2\n")
    assert feed.run(retry=with_back_off).problems
    count = feed.write(f"deliveries/trees_{day(1)}.csv.count", "1\n")
    loaded(feed.run(retry=with_back_off))
    count.unlink()
    loaded(feed.rebuild())
    assert trees(feed) == [(1, "OAK")]
