"""A project with hourly, daily, weekly and monthly topics."""

import json

from kms_pipeline_tests.dashboard.test_monitoring import get
from kms_pipeline_tests.dashboard.visitor import PHONE, serving
from kms_pipeline_tests.feed import loaded

TOPICS = {
    "clicks": ("hour", "2022-10-30T01", "2022-10-30T03"),
    "orders": ("day", "2022-10-29", "2022-10-30"),
    "stock": ("week", "2022-10-17", "2022-10-24"),
    "books": ("month", "2021-09", "2022-09"),
}


def mixed_project(feed):
    """Each period has two good rows, and each topic's last period a bad one too. Clocks go back on 2022-10-30."""
    for name, (every, start, end) in TOPICS.items():
        field = "{date:%Y%m%d%H%z}" if every == "hour" else "{date}"
        feed.write(
            f"topics/{name}.yaml",
            f"topic: {name}\nevery: {every}\nstart: '{start}'\nend: '{end}'\ntimezone: Europe/Berlin\nsettle: 0\n"
            f"tables: {{a: {{file: '{name}_{field}.csv', columns: {{id: integer}}}}}}",
        )
        topic = feed.graph(name).topic
        for number, period in enumerate(topic.calendar.between(topic.start, topic.end)):
            stamp = period.strftime("%Y%m%d%H%z" if every == "hour" else "%Y-%m-%d")
            feed.write(
                f"deliveries/{name}_{stamp}.csv",
                f"id\n{number}\n{number + 100}\n" + "x\n" * (period == topic.end),
            )
    loaded(feed.run())


def test_each_calendar_has_a_grid_of_its_own_and_all_views_follow_it(feed, visit):
    mixed_project(feed)
    visitor = visit(feed, "offline")
    page = visitor.page
    assert "Everything that is due is loaded" in visitor.open()
    assert page.locator(".bar h2").all_inner_texts() == [
        "Hours in Europe/Berlin, 2022-10-30",
        "Days, 2022-10-29 to 2022-10-30",
        "Weeks, 2022-10-17 to 2022-10-24",
        "Months, 2021-10 to 2022-09",
    ]
    page.get_by_role("link", name="← Earlier").last.focus()
    assert "Months, 2021-09\n" in visitor.press("Enter")
    visitor.click("books 2021-09: loaded")
    assert "books · Oct 2021" in visitor.click("Month after →")

    visitor.click("Overview")
    visitor.click("clicks 2022-10-30T02+02:00: loaded")
    assert "clicks · Sun 2022-10-30 02:00 (+01:00)" in visitor.click("Hour after →")
    text = visitor.click("Hour after →")
    assert "1 row was rejected" in text and "kms rejects clicks/a --day 2022-10-30T03" in text
    assert "2022-10-30 03:00: 3 rows read, 1 left out" in visitor.click("Rows")
    assert "2 rows read, 0 left out" in visitor.choose("Hour", "2022-10-30T02+01:00")
    visitor.click("Workflow")
    visitor.choose("Topic", "clicks")
    assert visitor.traces()["actual"]["y"] == [2] * 4
    visitor.choose("Topic", "books")
    assert visitor.traces()["actual"]["x"][:2] == ["2021-09-01", "2021-10-01"]
    visitor.click("Runtimes and sizes")
    assert page.get_by_role("row", name="clicks/raw/a").last.get_by_role("cell").all_inner_texts()[3:5] == [
        "8",
        "+48",
    ]
    visitor.click("Overview")
    visitor.resize(PHONE)
    assert visitor.barriers() == []
    with serving(feed.warehouse) as address:
        status, body = get(address, "/data/periods/clicks/2022-10-30T02%2B02%3A00")
    assert (status, json.loads(body)["after"]) == (200, "2022-10-30T02+01:00")
