"""The verdict, the server's answers and `kms report`, without a browser."""

import base64
import gzip
import json
import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.dashboard.board import Board
from kms_pipeline.sql.locks import topic_lock
from kms_pipeline_tests.alerts.test_digests import deliver, make_d1_due_today, table
from kms_pipeline_tests.dashboard.visitor import serving
from kms_pipeline_tests.feed import day


def read(feed, name):
    with feed.warehouse.session() as session:
        return Board(session, feed.warehouse.project).read(name)


def verdict(feed):
    return read(feed, "summary")["verdict"]


def states(feed, number):
    steps = read(feed, f"days/{day(number)}")["topics"]["t"]["steps"][str(day(number))]
    return {name: step["state"] for name, step in steps.items()}


def test_the_verdict_follows_a_night_from_late_to_fine(feed):
    feed.topic("tables:\n" + table("a"), days=2)
    deliver(feed, "a", 1, 3, "x,1")
    feed.run()
    assert verdict(feed)["headline"] == "Needs attention: 1 late"
    assert states(feed, 2) == {"stage/a": "late", "raw/a": "blocked"}
    deliver(feed, "a", 2, 3, "x,1")
    assert verdict(feed)["headline"] == "Behind: days are not loaded"
    with feed.warehouse.session() as session, topic_lock(session, "t"):
        assert verdict(feed)["headline"] == "Loading now"
    feed.run()
    assert verdict(feed)["headline"] == "Loaded, with warnings"
    deliver(feed, "a", 2)
    feed.run_days(2)
    assert verdict(feed)["headline"] == "Last night was fine"
    feed.rewind(1)
    assert "Rewound" in verdict(feed)["detail"]


def test_a_delivery_that_is_still_awaited_is_no_error(feed):
    make_d1_due_today(feed, table("a") + table("b"))
    deliver(feed, "a", 1)
    feed.run()
    assert verdict(feed)["headline"] == "Waiting for deliveries"
    assert states(feed, 1) == {"stage/a": "ok", "raw/a": "ok", "stage/b": "waiting", "raw/b": "waiting"}


def test_a_failed_correction_and_a_digest_that_is_stuck_are_shown(feed):
    feed.settings("notify: [nosuch://channel]")
    feed.topic("tables:\n" + table("a", 'rules: {positive: {where: "n < 0", severity: error}}'), days=1)
    deliver(feed, "a", 1)
    feed.run()
    deliver(feed, "a", 1, 3, "7,-1")
    feed.run_days(1)
    send_digests(feed.warehouse, [feed.graph()])
    assert states(feed, 1)["raw/a"] == "failed"
    assert "has not taken: 1" in verdict(feed)["detail"]


def test_the_server_refuses_foreign_names_and_unknown_data(feed):
    def status(path, host):
        with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

    with serving(feed.warehouse) as address:
        hosts = ["localhost:3001", "[::1]:3001", "shop.example:3001"]
        assert [status("/data/summary", host) for host in hosts] == [200, 200, 400]
        names = ["series/t/raw/a", "days/never", "days/0001-01-01", "growth/7"]
        assert {status(f"/data/{name}", "localhost") for name in names} == {404}


def test_kms_report_writes_the_days_that_are_asked_for(feed):
    feed.topic("tables:\n" + table("a"), days=3)
    for number in (1, 2, 3):
        deliver(feed, "a", number, number)
    feed.run()
    assert "Wrote out/night.html" in feed.kms("report", "out/night.html", "--days", 2).stdout
    page = (feed.root / "out" / "night.html").read_text("utf-8")
    [packed] = re.findall('id="packed/series/t/raw/a">(.*?)<', page)
    assert json.loads(gzip.decompress(base64.b64decode(packed)))["metrics"]["raw_insert_count"]["value"] == [
        2,
        3,
    ]
    assert ".html" in feed.kms("report", "kms.yaml", status=2).stderr
