"""Findings about a delivery's contents, in the digest and on the pages."""

from kms_pipeline_tests.alerts.test_digests import deliver, mail, night, table
from kms_pipeline_tests.dashboard.test_board import read
from kms_pipeline_tests.dashboard.visitor import PHONE
from kms_pipeline_tests.feed import day, loaded
from kms_pipeline_tests.quality.shop import in_cents
from kms_pipeline_tests.quality.test_hold import CENTS, shop

__all__ = ["mail"]


def test_a_finding_is_sent_once_as_one_cause(feed, mail):
    shop(feed, 9, d8=in_cents)
    night(feed, 8)
    night(feed)
    assert mail.subjects == [f"t {day(8)}: 1 content finding"]
    assert f"UNUSUAL CONTENTS\n- stage/sales of {day(8)}: {CENTS}\n" in mail.bodies[0].replace("\r", "")


def test_a_held_delivery_has_its_remedies_and_can_be_compared_with_a_usual_one(feed, mail, visit):
    shop(feed, 8, "anomalies: {hold: true}", d8=in_cents)
    night(feed)
    visitor = visit(feed)
    for text in (mail.bodies[0], visitor.open()):
        assert text.count(CENTS) == 1 and "a new file, which loads by itself" in text
        assert f"kms run t --day {day(8)} --only sales --accept" in text
        assert f"kms skip t/sales --day {day(8)}" in text

    assert "price: typical size" in visitor.click("Compare")
    traces = visitor.traces()
    assert (
        traces["anomaly"]["x"] == [str(day(8))] and traces["anomaly"]["y"][0] > 10 * traces["band"]["y"][-1]
    )
    cells = visitor.page.get_by_role("row", name="typical size").get_by_role("cell").all_inner_texts()
    now, usual = (float(cell.split()[-1].replace(",", "")) for cell in cells[1:3])
    assert "unusual" in cells[1] and 70 < now / usual < 140
    visitor.resize(PHONE)
    assert visitor.barriers() == []
    assert "unusual" not in visitor.choose("Day", str(day(7))).lower()

    loaded(feed.run_days(8, accept=True))
    night(feed)
    assert mail.subjects == [f"t {day(8)}: 1 failed"]


def test_a_share_is_charted_as_zero_before_it_first_appears(feed):
    feed.topic("tables:\n" + table("a"), days=2)
    deliver(feed, "a", 1, 20)
    deliver(feed, "a", 2, 15, *(f"{number},-1" for number in range(5)))
    loaded(feed.run())
    assert read(feed, "contents/t/a/n")["statistics"]["content_n_negative"]["value"] == [0, 0.25]
