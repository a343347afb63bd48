"""Runs that someone asks for in the UI."""

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from kms_pipeline import build_definitions
from kms_pipeline_tests.defs.site import ALL, ORDERS, deliver_orders, key, with_command
from kms_pipeline_tests.feed import day, loaded


def execute_checks(site, number, *checks):
    wanted = {dg.AssetCheckKey(key(workflow), name) for workflow, name in checks}
    job = site.definitions.resolve_job_def("t_load").get_subset(
        asset_selection=set(), asset_check_selection=wanted
    )
    tags = {"dagster/partition": str(day(number))} if number else {}
    return job.execute_in_process(instance=site.instance, tags=tags, raise_on_error=False)


def test_a_day_shows_its_counts_columns_and_checks(feed, site):
    feed.topic(ORDERS, days=1)
    feed.deliver("orders", 1, "id,price", "1,10", "2,20", "3,dear")
    assert site.materialize(1).success

    [raw], [refined] = site.materializations("raw/orders", 1), site.materializations("refined/orders", 1)
    assert (raw["result"], raw["raw_insert_count"], raw["dagster/row_count"]) == ("loaded", 2, 2)
    assert [column.name for column in refined["dagster/column_schema"].columns] == ["id", "price", "share"]
    inserts, rejects = site.check("raw/orders", "inserts", 1), site.check("stage/orders", "rejects", 1)
    assert inserts.passed
    assert inserts.metadata["raw_insert_count"].value == 2
    assert (rejects.passed, rejects.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert "kms rejects t/orders" in rejects.description
    assert feed.value("SELECT bool_and(shown) FROM etl.etl_log")


def test_days_launched_out_of_order_load_nothing_out_of_order(feed, site, clean_load):
    feed.topic(ORDERS, days=3)
    deliver_orders(feed, 1, 2, 3)
    third = site.materialize(3)
    assert not third.success
    assert f"of {day(1)} is due, and has to run first" in site.failure(third)
    assert site.green("stage/orders") == feed.statuses("stage/orders") == []

    assert all(site.materialize(number).success for number in (1, 2, 3))
    assert feed.state() == clean_load()


def test_a_day_with_no_delivery_fails_with_the_reason(feed, site):
    feed.topic(ORDERS, days=1)
    run = site.materialize(1)
    assert site.failure(run).startswith(f"stage/orders of {day(1)} is late: ")
    assert f"orders_{day(1)}.csv" in site.failure(run)
    assert site.green("stage/orders") == []


def test_a_failure_leaves_green_only_what_has_loaded(feed, site):
    feed.topic(ORDERS, days=1)
    feed.deliver("orders", 1, "id,price", "1,0")
    assert "division by zero" in site.failure(site.materialize(1))
    assert [site.green(workflow) for workflow in ALL] == [[1], [1], []]


def test_a_broken_bound_is_a_failed_check_and_accept_lifts_it(feed, site):
    feed.topic(ORDERS + "    expect: {raw_insert_count: {min: 5, severity: error}}", days=1)
    deliver_orders(feed, 1)
    assert not site.materialize(1).success
    inserts = site.check("raw/orders", "inserts", 1)
    assert (inserts.passed, inserts.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert site.green("raw/orders") == []

    assert site.materialize(1, accept=True).success
    assert site.green("raw/orders") == [1]


def test_unchanged_and_skipped_days_say_so_and_force_reloads(feed, site):
    feed.topic(ORDERS + "    missing: skip", days=2)
    deliver_orders(feed, 1)
    for number, options in [
        (1, {}),
        (1, {}),
        (1, {"force": True}),
        (1, {"tags": {"kms/force": "true"}}),
        (2, {}),
    ]:
        assert site.materialize(number, **options).success
    shown = [(event["result"], event["raw_insert_count"]) for event in site.materializations("raw/orders", 1)]
    assert shown == [("loaded", 2), ("loaded", 2), ("unchanged", 2), ("loaded", 2)]
    assert site.materializations("raw/orders", 2)[0]["result"] == "skipped: no delivery came by the deadline"


def test_a_day_off_and_a_disabled_workflow_are_skipped(feed, site):
    feed.topic(ORDERS + "    days: [tue]\nworkflows: {off: {command: ['false'], enabled: false}}", days=1)
    assert site.materialize(1).success
    assert site.materializations("raw/orders", 1)[0]["result"] == "skipped: no delivery on this day"
    assert site.materializations("off", 1)[0]["result"] == "skipped: the workflow is disabled"


def test_a_correction_shows_the_days_that_it_replayed(feed, site, clean_load):
    feed.topic(ORDERS, days=3)
    deliver_orders(feed, 1, 2, 3)
    loaded(feed.run())
    feed.deliver("orders", 2, "id,price", "0,2", "3,50")
    assert site.materialize(2).success

    [third] = site.materializations("raw/orders", 3)
    assert (third["raw_insert_count"], third["raw_update_count"]) == (0, 2)
    assert site.check("raw/orders", "updates", 3).target_materialization_data.run_id == site.runs()[0].run_id
    assert feed.state() == clean_load()


def test_checks_alone_load_nothing_and_count_the_table(feed, site):
    feed.topic(ORDERS, days=2)
    deliver_orders(feed, 1, 2)
    loaded(feed.run(until=1))
    feed.execute("DELETE FROM t_raw.orders WHERE id = 1")
    feed.deliver("orders", 1, "id,price", "7,7")
    before = feed.rows("TABLE etl.run_log")

    run = execute_checks(site, 1, ("raw/orders", "row_balance"))
    [balance] = run.get_asset_check_evaluations()
    assert run.success
    assert balance.description == "the table has 1 rows now, and the log says 2"
    [newest] = execute_checks(site, None, ("raw/orders", "row_balance")).get_asset_check_evaluations()
    assert (newest.partition, newest.passed) == (str(day(1)), False)
    assert "has not loaded" in site.failure(execute_checks(site, 2, ("raw/orders", "inserts")))
    assert feed.rows("TABLE etl.run_log") == before
    assert site.green("raw/orders") == []


def test_one_run_for_two_topics_loads_both_in_order(feed, site):
    feed.topic(ORDERS, days=1)
    feed.topic(
        "after: [t]\nworkflows: {total: {sql: SELECT count(*) AS n FROM t_raw.orders}}", name="u", days=1
    )
    deliver_orders(feed, 1)
    job = site.definitions.resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(instance=site.instance, partition_key=str(day(1))).success
    assert feed.value("SELECT n FROM u_refined.total") == 2
    assert site.materializations("total", 1, "u")[0]["sql_insert_count"] == 1
    assert site.check("raw/orders", "inserts", 1).target_materialization_data


def test_dagster_tells_from_code_and_data_versions_what_is_out_of_date(feed, site):
    def out_of_date(workflow):
        graph = build_definitions(feed.root).resolve_asset_graph()
        resolver = CachingStaleStatusResolver(site.instance, graph, LoadingContextForTest(site.instance))
        return [cause.reason for cause in resolver.get_stale_causes(key(workflow), str(day(1)))]

    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    assert site.materialize(1).success
    assert site.materialize(1, "stage/orders", "raw/orders").success
    assert [out_of_date(workflow) for workflow in ALL] == [[], [], []]

    feed.deliver("orders", 1, "id,price", "5,5")
    assert site.materialize(1, "stage/orders").success
    assert out_of_date("raw/orders") == ["has a new dependency data version"]
    assert site.materialize(1).success
    feed.topic(ORDERS.replace("100 /", "200 /"), days=1)
    assert [out_of_date(workflow) for workflow in ALL] == [[], [], ["has a new code version"]]


def test_a_teams_asset_reads_the_warehouse_through_the_resource(feed, site):
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    loaded(feed.run())

    @dg.asset(required_resource_keys={"warehouse"})
    def total(context):
        with context.resources.warehouse.engine.connect() as connection:
            return connection.exec_driver_sql("SELECT sum(price) FROM t_raw.orders").scalar()

    assert dg.materialize_to_memory([total], resources=site.definitions.resources).asset_value("total") == 11


def test_refined_alone_and_the_sensor_say_that_the_file_has_changed(feed, site):
    feed.topic(ORDERS, days=1)
    deliver_orders(feed, 1)
    loaded(feed.run())
    feed.deliver("orders", 1, "id,price", "1,25")
    run = site.materialize(1, "refined/orders")
    hint = (
        f"The delivery of t/orders for {day(1)} has changed since it was loaded. To load the new one, "
        "materialize t/stage/orders, t/raw/orders, t/refined/orders together"
    )
    assert [line for line in site.lines(run) if line.startswith(hint)]
    assert site.materializations("refined/orders", 1)[0]["result"].startswith(f"unchanged: {hint}")
    assert site.tick().startswith(hint)

    assert "A correction replayed 2 steps. 2 rows came out differently." in site.lines(site.materialize(1))
    assert site.tick() == f"All is loaded, up to {day(1)}."


def test_too_many_rejects_are_explained_once_with_the_way_to_accept_them(feed, site):
    feed.topic(ORDERS + "    max_rejects: 0", days=1)
    feed.deliver("orders", 1, "id,price", "1,10", "2,dear")
    for text in (site.failure(site.materialize(1)), site.tick()):
        assert text.count("max_rejects") == 1
        assert "with the tag kms/accept set to true" in text
        assert "ops: {t_day: {config: {accept: true}}}" in text
    assert site.materialize(1, tags={"kms/accept": "true"}).success
    assert feed.rows("SELECT id FROM t_refined.orders") == [(1,)]


def test_a_failure_of_users_python_has_its_traceback_in_the_runs_log(feed, site):
    feed.topic("workflows: {report: {python: 'reports:write'}}", days=1)
    feed.write("reports.py", "def write(context):\n    return {}['total']\n")
    [traceback] = [line for line in site.lines(site.materialize(1)) if "Traceback" in line]
    assert 'reports.py", line 2, in write' in traceback
    assert "KeyError: 'total'" in traceback


def test_a_commands_output_reaches_the_runs_log(feed, site):
    feed.topic(with_command("echo sent to ftp://me:hush-hush@localhost"), days=1)
    deliver_orders(feed, 1)
    lines = [event.user_message for event in site.instance.all_logs(site.materialize(1).run_id)]
    assert f"export {day(1)}: sent to ftp://me:***@localhost" in lines
