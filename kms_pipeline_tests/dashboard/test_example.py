"""The example, night after night: in the digest, and in all four views."""

import pytest

from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.demo.story import SURGE_UPDATES, Story
from kms_pipeline_tests.alerts.inboxes import Webhook
from kms_pipeline_tests.dashboard.visitor import DAGSTER, DESK, PHONE
from kms_pipeline_tests.demo.conftest import new_example
from kms_pipeline_tests.feed import day, loaded

__all__ = ["new_example"]

DAYS = 15
STORY = Story(day(1), day(DAYS))
ODD_DAYS = [STORY.bad_customer_day, STORY.negative_price_day, STORY.bad_orders_day, STORY.surge_day]


@pytest.fixture(scope="module")
def example(new_example):
    feed, hook = new_example(DAYS), Webhook()
    for topic in ("reporting", "planning"):
        (feed.root / "topics" / f"{topic}.yaml").unlink()
    feed.write(
        "topics/kms.yaml", (feed.root / "topics" / "kms.yaml").read_text("utf-8") + f"end: {day(DAYS)}\n"
    )
    feed.settings(f"notify: [{hook.url}]")
    for number in range(1, DAYS + 1):
        loaded(feed.run(until=number))
        send_digests(feed.warehouse, [feed.graph("kms")])
    hook.stop()
    feed.digests = hook.posts
    return feed


def test_the_digest_flags_the_surge_and_no_ordinary_day(example):
    assert [post["title"].partition(":")[0] for post in example.digests] == [f"kms {d}" for d in ODD_DAYS]
    [surge] = [post["message"] for post in example.digests if "anomal" in post["title"]]
    assert f"raw/customers of {STORY.surge_day}: raw_update_count is {SURGE_UPDATES}, expected about" in surge


@pytest.mark.parametrize("how", ["live", "offline"])
def test_a_visitor_clicks_through_all_four_views(example, visit, how):
    visitor = visit(example, how)
    page = visitor.page
    visitor.open()
    assert visitor.verdict == "Last night was fine"
    cells = page.locator(".topic a").evaluate_all("cells => cells.map(cell => [cell.title, cell.innerText])")
    assert cells == [
        [f"kms {d}: loaded, with warnings", "!"] if d in ODD_DAYS else [f"kms {d}: loaded", "✓"]
        for d in map(day, range(1, DAYS + 1))
    ]

    text = visitor.click(f"kms/customers {STORY.surge_day}: loaded, with warnings")
    assert f"raw_update_count is {SURGE_UPDATES}" in text and "orders" not in page.inner_text(".steps")
    step = f"workflow = 'raw/customers' AND data_date = '{STORY.surge_day}'"
    run = page.locator("[data-workflow='raw/customers']").get_by_text("Dagster run").get_attribute("href")
    assert run == f"{DAGSTER}/runs/{example.value(f'SELECT run_id FROM etl.etl_log WHERE {step}')}"

    visitor.click("Metrics")
    visitor.choose("Workflow", "raw/customers")
    visitor.choose("Metric", "raw_update_count")
    traces = visitor.traces()
    assert (traces["anomaly"]["x"], traces["anomaly"]["y"]) == ([str(STORY.surge_day)], [SURGE_UPDATES])
    assert len(traces["actual"]["x"]) == DAYS and max(traces["band"]["y"]) < SURGE_UPDATES
    marker = page.locator(".scatterlayer .trace").last.locator(".point").bounding_box()
    page.mouse.click(marker["x"] + marker["width"] / 2, marker["y"] + marker["height"] / 2)
    page.wait_for_url(lambda url: url.endswith(f"#day?topic=kms&day={STORY.surge_day}"))

    visitor.click("Subtopic")
    visitor.choose("Table", "orders")
    text = visitor.choose("Day", str(STORY.bad_orders_day))
    read = example.metrics("stage/orders", STORY.number(STORY.bad_orders_day) + 1, "kms")["download"]
    assert f"{read} rows read, 5 left out" in text
    assert "auf Anfrage" in text and "breaks the rule price_plausible" in text
    labels = page.locator(".sankey .node-label").all_text_contents()
    assert {f"Read {read}", "Rejected in stage 2", "Filtered 2", "Rejected in raw 1"} < set(labels)
    assert visitor.traces(1)["Filtered"]["y"] == [2] * DAYS

    visitor.click("Runtimes and sizes")
    orders = example.value("SELECT count(*) FROM kms_raw.orders")
    assert f"{orders:,}" in page.get_by_role("row", name="kms/raw/orders").last.inner_text()
    sizes = visitor.traces(1)["kms"]["y"]
    assert len(sizes) == DAYS and sizes[0] < sizes[-1]
    assert "runtime_seconds of kms/raw/orders" in visitor.click("kms/raw/orders")


def test_rejects_and_refresh_all_are_accounted_for(example, visit):
    visitor = visit(example)
    assert "3 rows were rejected (2 in stage, 1 in raw)" in visitor.open()
    text = " ".join(visitor.open("#subtopic?topic=kms&table=customers").split())
    raw, refined = (example.metrics(f"{layer}/customers", DAYS, "kms") for layer in ("raw", "refined"))
    passed, derived = (
        raw["insert"] + raw["update"],
        refined["insert"] + refined["update"] + refined["unchanged"],
    )
    assert f"Passed on by raw {passed:,} + Derived again With refresh: all" in text
    assert f"that raw passed on. {derived - passed:,} " in text


def test_each_view_is_accessible_and_readable_on_a_phone_and_at_a_desk(example, visit):
    visitor, bad_day = visit(example), f"topic=kms&day={STORY.bad_orders_day}"
    page = visitor.page
    for size, scheme, labels in [
        (DESK, "light", ".sankey .node-label"),
        (PHONE, "dark", ".flow :is(span, b)"),
    ]:
        page.emulate_media(color_scheme=scheme)
        visitor.open()
        visitor.resize(size)
        for view in [
            "#overview",
            f"#day?{bad_day}",
            "#workflow",
            "#contents",
            "#growth",
            f"#subtopic?table=orders&{bad_day}",
        ]:
            visitor.open(view)
            assert visitor.barriers() == [], (view, size)
        assert visitor.overlaps(labels) == []
    rows = page.locator(".rejects tbody tr")
    assert rows.count() == 3 and all(row.bounding_box()["height"] < 130 for row in rows.all())
    assert all(cell.bounding_box()["width"] > 300 for cell in rows.locator("td:nth-child(4)").all())

    visitor.open("#workflow?topic=kms&workflow=raw/orders")
    assert "runtime_seconds of kms/raw/orders" in visitor.click("runtime_seconds")
    chart = page.locator(".chart").bounding_box()
    assert 0 <= chart["y"] < PHONE["height"] - chart["height"]


def test_the_keyboard_walks_the_grid_and_keeps_its_place(example, visit):
    visitor = visit(example)
    page = visitor.page
    page.set_viewport_size({"width": 390, "height": 300})
    page.clock.install()
    visitor.open()
    page.get_by_role("link", name="Dagster ↗").focus()
    visitor.press("Tab")
    assert visitor.focused == f"kms {day(DAYS)}: loaded"
    visitor.press("Tab")
    assert page.locator(".grid :focus").count() == 0
    visitor.press("Shift+Tab", "ArrowDown", "Home", "ArrowRight", "ArrowUp", "ArrowDown")
    assert visitor.focused == f"kms/customers {day(2)}: loaded"

    place = "[scrollY, document.querySelector('.newest').scrollLeft]"
    before, old_grid = page.evaluate(place), page.query_selector(".grid")
    page.clock.fast_forward(61_000)
    old_grid.wait_for_element_state("hidden")
    assert (visitor.focused, page.evaluate(place)) == (f"kms/customers {day(2)}: loaded", before)
    assert before[0] > 0

    assert f"kms · Tue {day(2)}" in visitor.press("Enter")
    page.get_by_role("link", name="Day after →").focus()
    visitor.press("Enter")
    page.get_by_role("link", name="← Day before").focus()
    page.evaluate("scrollTo(0, 90)")
    for number in (2, 1):
        assert str(day(number)) in visitor.press("Enter")
        assert (visitor.focused, page.evaluate("scrollY")) == ("← Day before", 90)
