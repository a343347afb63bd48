"""An auditor follows a key in the dashboard."""

from kms_pipeline_tests.dashboard.visitor import PHONE
from kms_pipeline_tests.feed import day, loaded


def test_the_view_shows_each_delivery_that_named_a_key(feed, visit):
    feed.topic(
        'tables: {a: {file: "a_{date}.csv", key: id, delivery: delta, columns: {id: bigint, name: text}}}',
        days=2,
    )
    feed.deliver("a", 1, "id,name", "1,Ann", "9007199254740993,<b>Bo</b>")
    feed.deliver("a", 2, "id,name", "9007199254740993,Bob")
    loaded(feed.run())
    visitor = visit(feed)
    visitor.open()
    visitor.resize(PHONE)
    assert "Enter id" in visitor.click("Trace")
    page = visitor.page

    def ask(key):
        page.get_by_label("id", exact=True).fill(key)
        page.keyboard.press("Enter")

    ask("seven")
    assert "'seven' is no value of the key column 'id'" in page.get_by_role("alert").inner_text()
    ask("9007199254740993")
    page.wait_for_selector("tbody tr")
    first, second = (" ".join(row.split()) for row in page.locator("tbody tr").all_inner_texts())
    assert first == f"{day(1)} a_{day(1)}.csv 3 inserted id: 9007199254740993 name: <b>Bo</b>"
    assert second == f"{day(2)} a_{day(2)}.csv 2 updated name: <b>Bo</b> → Bob"
    assert "9007199254740993" not in page.url
    assert page.locator(".traced .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert visitor.barriers() == []
    assert page.request.post(f"{visitor.address}trace", data="table=t/a&key=1").status == 400
