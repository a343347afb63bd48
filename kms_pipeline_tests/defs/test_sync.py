"""Whatever has happened, a tick brings Dagster's partitions in line with the log."""

from unittest.mock import patch

import dagster as dg

from kms_pipeline.defs.sync import Sync
from kms_pipeline_tests.defs.site import ALL, ORDERS, deliver_orders, key, with_command
from kms_pipeline_tests.feed import day, loaded

WEEKDAYS = ORDERS + "    days: [mon, tue, wed, thu, fri]"


def colours(site):
    return [site.colours(workflow) for workflow in ALL]


def test_a_weekend_in_a_catch_up_is_skipped_and_stays_so_after_a_run_for_it_fails_to_launch(feed, site):
    feed.write("topics/t.yaml", f"topic: t\nstart: {day(5)}\nend: {day(8)}\nsettle: 0\n{WEEKDAYS}")
    deliver_orders(feed, 5, 8)
    assert len(site.settle()[0]) == 1
    assert colours(site) == ["gggg"] * 3

    site.fail_to_launch(6)
    assert colours(site) == ["grgg"] * 3
    site.tick()
    assert colours(site) == ["gggg"] * 3
    results = [event["result"] for event in site.materializations("raw/orders", 6)]
    assert results == ["skipped: no delivery on this day"] * 2
    assert site.check("raw/orders", "row_balance", 6).passed


def test_days_older_than_any_correction_follow_too_after_a_failed_launch_and_a_wipe(feed, site):
    feed.settings("undo_days: 1")
    feed.topic(ORDERS, days=4)
    deliver_orders(feed, 1, 2, 3, 4)
    loaded(feed.run())
    site.tick()
    site.fail_to_launch(1)
    site.tick()
    assert colours(site) == ["gggg"] * 3
    newest, *_ = site.instance.fetch_materializations(key("raw/orders"), 1).records
    assert site.check("raw/orders", "inserts", 1).target_materialization_data.storage_id == newest.storage_id

    site.instance.wipe_assets([key("raw/orders")])
    site.tick()
    assert site.colours("raw/orders") == "g.gg"  # The first day had a failed run a moment ago.
    with patch("kms_pipeline.defs.due._READ_ALL_EVERY", 0):
        site.tick()
    assert site.colours("raw/orders") == "gggg"


def test_rewound_days_are_red_until_they_load_again_and_no_failure_is_announced(feed, site):
    feed.topic(ORDERS, days=3)
    deliver_orders(feed, 1, 2, 3)
    site.settle()
    feed.rewind(1)
    for _ in range(3):
        site.tick()
    assert colours(site) == ["grr"] * 3
    [run] = site.runs(job_name="t_not_loaded")
    assert f"t/raw/orders of {day(2)} is rewound\nTo load it: kms run t" in site.lines(run)
    assert not site.instance.fetch_run_status_changes(dg.DagsterEventType.RUN_FAILURE, 1).records

    feed.kms("run", "t")
    assert colours(site) == ["ggg"] * 3


def test_a_command_that_was_not_repeated_is_red_until_it_is_materialized_alone(feed, site):
    feed.topic(with_command("true"), days=2)
    deliver_orders(feed, 1, 2)
    site.settle()
    feed.deliver("orders", 2, "id,price", "0,50")
    assert site.materialize(2).success
    reason = site.tick()
    assert reason.startswith(f"t/export of {day(2)} was not repeated")
    assert reason.endswith("To repeat it: materialize this asset alone.")
    assert (site.colours("refined/orders"), site.colours("export")) == ("gg", "gr")

    assert site.materialize(2, "export").success
    assert site.tick() == f"All is loaded, up to {day(2)}."
    assert site.colours("export") == "gg"


def test_a_day_that_has_failed_before_it_is_due_files_no_run_at_each_tick(feed, site):
    feed.topic(f"lag: 3650\n{ORDERS}")
    feed.deliver("orders", 1, "id,prize", "1,1")
    assert feed.run_days(1).problems
    for _ in range(2):
        site.tick()
    assert site.runs() == []


def test_a_disabled_workflow_is_skipped_after_a_run_for_it_fails_to_launch(feed, site):
    feed.topic("workflows: {off: {command: ['false'], enabled: false}}", days=1)
    site.fail_to_launch(1)
    site.tick()
    assert site.colours("off") == "g"
    assert site.materializations("off", 1)[0]["result"].startswith("skipped: the workflow is disabled")


def test_an_idle_tick_compares_nothing(feed, site):
    feed.topic(ORDERS, days=2)
    deliver_orders(feed, 1, 2)
    site.settle()
    site.tick()
    with patch.object(Sync, "apply") as apply, patch.object(Sync, "differing_periods") as read_all:
        assert site.tick() == f"All is loaded, up to {day(2)}."
    assert not apply.called
    assert not read_all.called
