"""The pages on bad nights, with nothing, with much, and without a warehouse."""

import json
import socket

import pytest

from kms_pipeline_tests.alerts.test_digests import deliver, table
from kms_pipeline_tests.dashboard import large
from kms_pipeline_tests.feed import Feed, day

MARKUP = "<img src=x onerror=alert(1)>"
METRIC = '</script><a href="x">n</a>'


@pytest.mark.parametrize("how", ["live", "offline"])
def test_a_failure_leads_to_its_error_and_rejects_and_markup_stays_text(feed, visit, how):
    feed.write("count.sh", f"echo '{json.dumps({METRIC: 7})}' > \"$KMS_METRICS\"\n")
    feed.write("fail.sh", f"echo '{MARKUP}' >&2; exit 1\n")
    feed.topic(
        """
        tables:
          a: {file: "a_{date}*.csv", max_rejects: 0, columns: {id: integer}}
        workflows:
          count: {command: [sh, count.sh]}
          fail: {command: [sh, fail.sh]}
        """,
        days=2,
    )
    feed.write(f"deliveries/a_{day(1)}{MARKUP}.csv", f"id\n1\n</script>{MARKUP}\n")
    feed.run()
    visitor = visit(feed, how)
    page = visitor.page
    assert MARKUP in visitor.open()
    assert visitor.verdict == "Needs attention: 2 failed"
    assert "failed" in page.title()
    assert f"t/fail of {day(1)} failed" in visitor.click(f"t/a {day(2)}: blocked")
    visitor.click("← Day before")
    text = visitor.choose("Subtopic", "All")
    assert f"kms run t --day {day(1)} --only a --accept" in text
    assert "1 rejected row of the attempt that failed" in text
    assert f"a_{day(1)}{MARKUP}.csv" in text and f"</script>{MARKUP}" in text
    assert MARKUP in page.inner_text("[data-workflow=fail]")
    assert page.locator("img").count() == 0
    visitor.click("Workflow")
    assert f"{METRIC} of t/count" in visitor.choose("Workflow", "count")
    assert visitor.traces()["actual"]["y"] == [7]
    assert page.locator("[href=x], .chart a").count() == 0


def test_each_view_says_when_there_is_nothing(feed, visit):
    visitor = visit(feed)
    assert "No topics yet" in visitor.open()
    assert "no topics" in visitor.click("Workflow")
    feed.topic('tables: {a: {file: "a_{date}.csv", columns: {id: integer}}}', days=1)
    feed.deliver("a", 1, "id", "1")
    visitor = visit(feed, "offline")
    assert "Nothing has loaded yet" in visitor.open()
    assert "has not loaded a day yet" in visitor.click("Workflow")
    assert "has loaded yet" in visitor.click("Subtopic")
    assert "has loaded yet" in visitor.click("Contents")
    assert "has loaded yet" in visitor.click("Runtimes and sizes")
    assert "no such day" in visitor.open("#day?day=never")


def test_rows_that_refined_leaves_out_are_shown_as_lost(feed, visit):
    refined = "refined: {sql: select id from changed where id > 2}"
    table = f'{{file: "a_{{date}}.csv", key: [id], delivery: delta, columns: {{id: integer}}, {refined}}}'
    feed.topic(f"tables: {{a: {table}}}", days=1)
    feed.deliver("a", 1, "id", "1", "2", "3")
    feed.run()
    visitor = visit(feed)
    assert "3 rows read, 2 left out" in visitor.open("#subtopic")
    assert visitor.traces(1)["Not derived"]["y"] == [2]


def test_a_long_history_is_paged_folded_and_filtered_by_period(feed, visit):
    large.fill(feed, days=40)
    visitor = visit(feed)
    page = visitor.page
    assert f"{day(13)} to {day(40)}" in visitor.open()
    assert f"{day(1)} to {day(12)}" in visitor.click("← Earlier")
    assert page.locator(".topic a").count() == 12 * len(large.TOPICS)
    visitor.open(f"#day?topic=crm&day={day(12)}")
    assert f"crm · Sat {day(13)}" in visitor.click("Day after →")
    assert f"crm · Fri {day(12)}" in visitor.click("← Day before")
    visitor.open(f"#overview?until={day(12)}")
    assert f"{day(13)} to {day(40)}" in visitor.click("Later →")
    assert page.locator(".grid tbody tr").count() == len(large.TOPICS)
    page.get_by_role("button", name="crm").click()
    assert page.locator(".grid tbody tr").count() == len(large.TOPICS) + len(large.TABLES)
    visitor.click("Workflow")
    assert len(visitor.traces()["actual"]["x"]) == 40
    visitor.choose("Period", "30 days")
    assert "of web/raw/accounts" in visitor.choose("Topic", "web")
    assert visitor.traces()["actual"]["x"][0] == str(day(11))
    visitor.click("Runtimes and sizes")
    page.get_by_role("button", name="Show all 60").click()
    assert page.locator(".list").first.locator("tbody tr").count() == 60


def test_the_fastest_growing_table_is_found_by_sorting(feed, visit):
    feed.topic("tables:\n" + table("big") + table("growing"), days=2)
    for name, counts in {"big": (900, 1), "growing": (1, 300)}.items():
        for number, count in enumerate(counts, 1):
            deliver(feed, name, number, count)
    feed.run()
    visitor = visit(feed)
    visitor.open("#growth")
    tables = visitor.page.locator(".list").last
    assert tables.get_by_role("link").all_inner_texts() == ["t/raw/big", "t/raw/growing"]
    tables.get_by_role("button", name="Rows a day").click()
    assert tables.get_by_role("link").all_inner_texts() == ["t/raw/growing", "t/raw/big"]
    assert tables.locator("[aria-sort=descending]").inner_text() == visitor.focused == "Rows a day"
    visitor.press("Enter")
    assert tables.get_by_role("link").first.inner_text() == "t/raw/big"


def test_a_link_to_something_that_is_gone_says_so(feed, visit):
    feed.topic("tables:\n" + table("a"), days=1)
    deliver(feed, "a", 1)
    feed.run()
    visitor = visit(feed)
    for address, words in {
        "#workflow?topic=t&workflow=raw/old": "The topic t has no workflow 'raw/old'",
        "#subtopic?topic=t&table=old": "The topic t has no table 'old'",
        "#day?topic=t&subtopic=old": "The topic t has no table or workflow 'old'",
        **{
            f"#{view}?topic=old": "The project has no topic 'old'"
            for view in ("day", "workflow", "subtopic", "contents", "growth")
        },
    }.items():
        text = visitor.open(address)
        assert words in text and "raw/a" not in text and "rows read" not in text


def test_a_short_report_lists_a_table_that_had_no_delivery_in_its_days(feed, visit):
    stations = "  stations: {file: stations.csv, key: [id], delivery: full, columns: {id: integer}}\n"
    feed.topic("tables:\n" + table("a") + stations, days=4)
    feed.write("deliveries/stations.csv", "id\n1\n2\n")
    for number in range(1, 5):
        deliver(feed, "a", number)
    feed.run()
    visitor = visit(feed, "offline", days=2)
    for address in ("#subtopic?topic=t&table=stations", "#workflow?topic=t&workflow=raw/stations"):
        assert f"None in these days. It last loaded for Mon {day(1)}." in visitor.open(address)
    visitor.open("#growth")
    cells = visitor.page.get_by_role("row", name="t/raw/stations").get_by_role("cell").all_inner_texts()
    assert cells[1].endswith("kB") and cells[3] == "2"


def test_an_unreachable_warehouse_is_a_clear_page(tmp_path, visit):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        visitor = visit(
            Feed(tmp_path, f"postgresql://kms:hunter2secret@127.0.0.1:{deaf.getsockname()[1]}/kms")
        )
        text = visitor.open()
    assert visitor.verdict == "The state of the loads is unknown"
    assert "Cannot reach the warehouse" in text and "hunter2secret" not in text
