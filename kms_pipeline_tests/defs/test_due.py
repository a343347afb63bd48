"""The real sensor, tick by tick."""

import dagster as dg
import pytest

from kms_pipeline.defs import runs as flights
from kms_pipeline.sql.locks import topic_lock
from kms_pipeline_tests.alerts.inboxes import Webhook
from kms_pipeline_tests.defs.site import ALL, ORDERS, deliver_orders, key, with_command
from kms_pipeline_tests.feed import day, loaded, with_database


def add_run(site, status, tags=None):
    job = site.definitions.resolve_job_def("t_load")
    return site.instance.create_run_for_job(job, status=status, tags={**(tags or {})})


def test_days_that_were_missed_load_once_each_in_one_run(feed, site, clean_load):
    feed.topic(ORDERS, days=4)
    deliver_orders(feed, 1, 2, 3, 4)
    assert site.materialize(1).success

    request = site.tick()
    assert (request.partition_key, set(request.asset_selection)) == (str(day(2)), set(map(key, ALL)))
    assert site.launch(request).success
    assert site.tick() == f"All is loaded, up to {day(4)}."
    attempts = feed.rows("SELECT data_date FROM etl.run_log WHERE workflow = 'raw/orders' ORDER BY id")
    assert attempts == [(day(number),) for number in (1, 2, 3, 4)]
    assert [len(site.materializations("refined/orders", number)) for number in (1, 2, 3, 4)] == [1] * 4
    assert site.check("raw/orders", "updates", 4).metadata["raw_update_count"].value == 1
    assert feed.state() == clean_load()


@pytest.mark.parametrize(
    ("rule", "raw", "refined"), [("topic", [1], []), ("workflow", [1, 2], []), ("none", [1, 2], [2])]
)
def test_after_a_failure_of_refined_the_next_day_follows_prior_day(
    feed, site, clean_load, rule, raw, refined
):
    feed.topic(f"prior_day: {rule}\n{ORDERS}", days=2)
    feed.deliver("orders", 1, "id,price", "1,0")
    runs, _ = site.settle()
    assert [run.success for run in runs] == [False]

    feed.deliver("orders", 2, "id,price", "2,10")
    _, reason = site.settle()
    assert (site.green("raw/orders"), site.green("refined/orders")) == (raw, refined)
    assert reason.startswith(f"t/refined/orders of {day(1)} failed: division by zero")

    feed.deliver("orders", 1, "id,price", "1,5")
    site.settle()
    assert site.green("refined/orders") == [1, 2]
    assert feed.state() == clean_load()


def test_a_blocked_day_gets_no_run_and_both_load_once_the_file_is_repaired(feed, site):
    feed.topic(ORDERS, days=2)
    feed.deliver("orders", 1, "id,prize", "1,1")
    site.settle()
    deliver_orders(feed, 2)
    assert site.tick().startswith(f"t/stage/orders of {day(1)} failed: ")

    deliver_orders(feed, 1)
    runs, _ = site.settle()
    assert [run.success for run in runs] == [True]
    assert site.green("refined/orders") == [1, 2]


def test_a_later_day_that_fails_in_a_catch_up_turns_red(feed, site):
    feed.topic(ORDERS, days=3)
    deliver_orders(feed, 1, 3)
    feed.deliver("orders", 2, "id,price", "1,0")
    [run], _ = site.settle()
    assert site.failure(run).startswith(f"refined/orders of {day(2)} failed: division by zero")
    days = [str(day(number)) for number in (1, 2, 3)]
    partitions = site.definitions.resolve_job_def("t_load").partitions_def
    shown = site.instance.get_status_by_partition(key("refined/orders"), days, partitions)
    assert [shown[name] and shown[name].name for name in days] == ["MATERIALIZED", "FAILED", None]


def test_two_ticks_give_one_run_and_retries_are_bounded(feed, site):
    feed.topic("retries: 2\n" + with_command("exit 1"), days=1)
    deliver_orders(feed, 1)
    first, second = site.tick(), site.tick()
    assert first.run_key == second.run_key
    assert not site.launch(first).success

    retry = site.tick()
    assert retry.run_key != first.run_key
    assert retry.asset_selection == [key("export")]
    assert not site.launch(retry).success
    for more in (0, 1, 0):
        assert len(site.settle()[0]) == more
        feed.execute("UPDATE etl.setbacks SET at = at - interval '1 day'")
    assert feed.value("SELECT count(*) FROM etl.run_log WHERE workflow = 'export'") == 3


def test_runs_that_die_before_any_attempt_are_not_requested_again_and_again(feed, site):
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    keys = set()
    for _ in range(2):
        request = site.tick()
        keys.add(request.run_key)
        site.instance.report_run_failed(add_run(site, dg.DagsterRunStatus.STARTING, request.tags))
    assert len(keys) == 2
    assert site.tick().startswith(f"2 runs for {day(1)} have ended before they could load anything")


def test_the_topic_goes_on_after_the_older_of_two_failed_runs_is_deleted(feed, site):
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    used = []
    for _ in range(2):
        used.append(site.tick())
        site.instance.report_run_failed(add_run(site, dg.DagsterRunStatus.STARTING, used[-1].tags))
    site.instance.delete_run(site.runs()[0].run_id)
    assert site.tick().run_key not in [request.run_key for request in used]


def test_a_later_day_fails_in_a_catch_up_and_a_re_execution_tries_that_day(feed, site):
    feed.topic(ORDERS, days=2)
    deliver_orders(feed, 1)
    feed.deliver("orders", 2, "id,prize", "2,10")
    loaded(feed.run_days(1, only=["stage/orders", "raw/orders"]))
    [run], _ = site.settle()
    assert site.runs()[0].tags["dagster/partition"] == str(day(2))
    assert site.failure(site.re_execute(run)).startswith(f"stage/orders of {day(2)} failed: ")

    deliver_orders(feed, 2)
    assert site.re_execute(run).success
    assert [site.colours(workflow) for workflow in ALL] == ["gg"] * 3


@pytest.mark.parametrize("elsewhere", [False, True])
def test_it_waits_for_a_living_run_and_clears_a_dead_one_whatever_the_servers_zone(
    feed, site, monkeypatch, elsewhere
):
    feed.topic(ORDERS, days=1)
    feed.execute(f"ALTER DATABASE {feed.value('SELECT current_database()')} SET TimeZone = 'Asia/Tokyo'")
    if elsewhere:
        monkeypatch.setenv("KMS_DAGSTER_URL", feed.url)
    deliver_orders(feed, 1)
    monkeypatch.setattr(flights, "QUIET", 3600)
    run = add_run(site, dg.DagsterRunStatus.STARTED)
    assert site.tick() == f"The run {run.run_id[:8]} is in flight."
    monkeypatch.setattr(flights, "QUIET", 0)
    with flights.alive(feed.warehouse, run.run_id):
        assert "in flight" in site.tick()
    assert isinstance(site.tick(), dg.RunRequest)
    assert site.runs()[0].status == dg.DagsterRunStatus.FAILURE


def test_a_tick_does_not_sleep_until_a_young_file_has_settled(feed, site):
    feed.write("topics/t.yaml", f"topic: t\nstart: {day(1)}\nend: {day(1)}\nsettle: 2h\n{ORDERS}")
    deliver_orders(feed, 1)
    assert site.tick().startswith(f"t/stage/orders of {day(1)} waits: ")
    assert feed.value("SELECT now() - at < '1 hour' FROM etl.ticks")


def test_it_leaves_a_busy_or_rewound_topic_alone(feed, site):
    feed.topic(ORDERS, days=2)
    deliver_orders(feed, 1, 2)
    with feed.warehouse.session() as session, topic_lock(session, "t"):
        assert site.tick() == "Another process is loading t."
    loaded(feed.run())
    feed.rewind(1)
    assert site.tick() == "t was rewound, and is left alone until: kms run t"


def test_a_run_whose_days_another_process_has_loaded_meanwhile_finds_them_unchanged(feed, site):
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    request = site.tick()
    loaded(feed.run())
    assert site.launch(request).success
    assert [event["result"] for event in site.materializations("raw/orders", 1)] == ["unchanged"]


def test_the_reason_names_the_first_cause_in_another_topic(feed, site):
    feed.topic(ORDERS, days=1)
    feed.topic("after: [t]\nworkflows: {mail: {command: ['true']}}", name="u", days=1)
    assert site.tick("u_due").startswith(f"t/stage/orders of {day(1)} is late: ")


def test_after_only_stage_has_taken_a_resent_file_the_next_run_corrects_the_day(feed, site, clean_load):
    feed.topic(ORDERS, days=5)
    deliver_orders(feed, 1, 2, 3, 4, 5)
    loaded(feed.run())
    feed.deliver("orders", 3, "id,price", "33,1")
    assert site.materialize(3, "stage/orders").success
    assert feed.statuses("raw/orders")[2] == "stale"
    assert [run.success for run in site.settle()[0]] == [True]
    assert feed.state() == clean_load()


def test_a_resent_file_loads_unasked_under_redelivery_apply(feed, site, clean_load):
    feed.topic(f"redelivery: apply\n{ORDERS}", days=2)
    deliver_orders(feed, 1, 2)
    site.settle()
    feed.deliver("orders", 1, "id,price", "11,1")
    assert [run.success for run in site.settle()[0]] == [True]
    assert feed.state() == clean_load()


def test_a_tick_adds_what_dagster_has_missed(feed, site):
    feed.topic(ORDERS + "    days: [mon, wed, thu]", days=4)
    deliver_orders(feed, 1, 3)
    loaded(feed.run())
    site.tick()
    assert site.green("raw/orders") == [1, 2, 3]
    assert site.materializations("raw/orders", 2)[0]["result"] == "skipped: no delivery on this day"
    deliver_orders(feed, 4)
    loaded(feed.run())
    site.tick()
    site.tick()
    assert [event["raw_insert_count"] for event in site.materializations("raw/orders", 4)] == [1]
    assert site.check("raw/orders", "row_balance", 4).passed


def test_an_edit_of_the_spec_counts_from_the_next_tick(feed, site):
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    site.settle()
    feed.topic(ORDERS + "histroy: true", days=1)
    assert "unknown option 'histroy'" in site.tick()
    feed.topic(with_command("true"), days=1)
    assert site.tick() == "The spec has new workflows or days. Reload the definitions."


def test_an_unreachable_warehouse_is_a_reason_to_skip(feed, site, monkeypatch):
    feed.topic(ORDERS, days=1)
    monkeypatch.setenv("KMS_DAGSTER_URL", feed.url)
    monkeypatch.setenv("KMS_WAREHOUSE_URL", with_database(feed.url, "gone"))
    assert site.tick().startswith("Cannot reach the warehouse: ")


def test_ticks_and_the_end_of_a_run_send_the_digest_once(feed, site):
    webhook = Webhook()
    try:
        feed.topic(f"notify: ['{webhook.url}']\n{ORDERS}", days=1)
        for _ in range(3):
            site.tick()
        assert len(webhook.posts) == 1
        assert f"orders_{day(1)}.csv" in webhook.posts[0]["message"]

        feed.deliver("orders", 1, "id,price", "1,0")
        site.launch(site.tick())
        assert len(webhook.posts) == 2
        assert "division by zero" in webhook.posts[1]["message"]
    finally:
        webhook.stop()
