"""The runs of a backfill, in the orders in which Dagster may launch them."""

import pytest
from dagster._core.asset_graph_view.asset_graph_view import AssetGraphView

from kms_pipeline_tests.defs.site import ALL, ORDERS, deliver_orders, key
from kms_pipeline_tests.feed import day, loaded


def backfill(site, *numbers, **tags):
    """Returns whether each day's run has succeeded."""
    tags = {"dagster/backfill": site.add_backfill([str(day(n)) for n in sorted(numbers)], ALL), **tags}
    return [site.materialize(number, tags=tags).success for number in numbers]


def raw_loads(feed):
    loads = "SELECT count(*) FROM etl.run_log WHERE workflow = 'raw/orders' AND success"
    return [count for (count,) in feed.rows(f"{loads} GROUP BY data_date ORDER BY data_date")]


@pytest.fixture(autouse=True)
def three_days(feed):
    feed.topic(ORDERS, days=3)
    deliver_orders(feed, 1, 2, 3)


def test_days_that_are_launched_backwards_load_in_order(feed, site, clean_load):
    assert backfill(site, 3, 2, 1) == [True] * 3
    assert raw_loads(feed) == [1, 1, 1]
    assert feed.state() == clean_load()


def test_corrected_days_share_one_replay_and_refined_follows_the_new_raw(feed, site, clean_load):
    loaded(feed.run())
    for number in (1, 2):
        feed.deliver("orders", number, "id,price", "0,25", f"{number},50")
    assert backfill(site, 1, 2, 3) == [True] * 3
    assert raw_loads(feed) == [2, 2, 2]
    assert feed.state() == clean_load()


def test_a_first_backfill_tells_of_no_correction_and_one_changed_row_is_1_row(feed, site):
    feed.topic(ORDERS.replace("refined:", "# refined:"), days=3)
    tags = {"dagster/backfill": site.add_backfill([str(day(n)) for n in (1, 2, 3)], ALL[:2])}
    lines = [line for number in (1, 2, 3) for line in site.lines(site.materialize(number, tags=tags))]
    assert not [line for line in lines if "replayed" in line]
    feed.deliver("orders", 3, "id,price", "0,3", "3,11")
    assert "A correction replayed 1 step. 1 row came out differently." in site.lines(site.materialize(3))


def test_force_reloads_each_day_once(feed, site):
    loaded(feed.run())
    assert backfill(site, 1, 2, 3, **{"kms/force": "true"}) == [True] * 3
    assert raw_loads(feed) == [2, 2, 2]


def test_a_day_that_was_skipped_on_purpose_stays_skipped(feed, site):
    loaded(feed.run())
    loaded(feed.skip("orders", 2))
    assert backfill(site, 1, 2, 3) == [True] * 3
    assert feed.statuses("raw/orders") == ["success", "skipped", "success"]
    assert site.materializations("raw/orders", 2)[0]["result"] == "unchanged: on purpose"


def test_a_bad_day_is_tried_once_and_keeps_the_later_ones_out(feed, site):
    feed.deliver("orders", 2, "id,prize", "0,1")
    assert backfill(site, 1, 2, 3) == [True, False, False]
    assert site.green("raw/orders") == [1]
    assert feed.value("SELECT count(*) FROM etl.run_log WHERE status = 'failed'") == 1


def test_a_backfill_finds_the_same_days_in_a_topic_with_another_zone_or_first_day(feed, site):
    job = "workflows: {total: {sql: SELECT 1 AS n}}"
    feed.topic(f"after: [t]\ntimezone: Asia/Tokyo\n{job}", name="east", days=3)
    feed.write("topics/early.yaml", f"topic: early\nstart: {day(0)}\nend: {day(3)}\nafter: [t]\n{job}")
    view = AssetGraphView.for_test(site.definitions, site.instance)
    for topic in ("east", "early"):
        days = view.get_full_subset(key=key("total", topic))
        needed, absent = view.compute_parent_subset_and_required_but_nonexistent_subset(
            key("refined/orders"), days
        )
        assert needed.expensively_compute_partition_keys() == {str(day(number)) for number in (1, 2, 3)}
        assert absent.is_empty
