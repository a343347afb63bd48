"""The command line's days as Dagster runs."""

import signal
import uuid
from contextlib import suppress

import dagster as dg
import psutil

from kms_pipeline.defs.launch import Launcher
from kms_pipeline.planning.request import Request, choose_workflows, steps_of
from kms_pipeline.runner.day import Runner
from kms_pipeline.spec.errors import TransientError
from kms_pipeline_tests.defs.site import ALL, ORDERS, deliver_orders, eventually, key, with_command
from kms_pipeline_tests.defs.stack import living
from kms_pipeline_tests.feed import day, loaded

Status = dg.DagsterRunStatus
HANGS = "test -e go || { sleep 600 & touch hanging; wait; }"


def launch(feed, number, *only, error=None):
    period = day(number) if isinstance(number, int) else number
    steps = steps_of(choose_workflows(feed.graph(), only), [period])
    request, run_id = Request(feed.graph(), period, steps), str(uuid.uuid4())
    result = error or Runner(feed.warehouse, run_id=run_id).run_one(request)
    with Launcher(feed.warehouse) as launcher:
        launcher.execute(run_id, iter([(request, lambda: result)]))
        return launcher.instance.get_run_by_id(run_id)


def start_and_hang(feed, site):
    """`kms run` has committed the day's tables, and Dagster has recorded none of them."""
    note = """on_failure: [{command: [sh, -c, 'echo "$KMS_WORKFLOW: $KMS_ERROR" >> tickets']}]\n"""
    feed.topic(note + with_command(HANGS), days=1)
    site.tick("t_failure")
    deliver_orders(feed, 1)
    process = feed.start("run")
    [run] = eventually(lambda: (feed.root / "hanging").exists() and site.runs())
    eventually(lambda: site.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_START))
    return process


def recorder_of(process):
    command = psutil.Process(process.pid)
    return next(child for child in command.children() if child.cmdline() == command.cmdline())


def kill(feed, process):
    """With its recorder. What the user's command has started must go by itself, or a retry would run beside it."""
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) >= 3
    (recorder := recorder_of(process)).suspend()
    process.kill()
    with suppress(psutil.NoSuchProcess):  # The system ends a suspended process whose parent has gone.
        recorder.kill()
    process.communicate()
    eventually(lambda: not living(children))
    feed.write("go", "")


def test_a_day_is_a_run_of_the_topics_job_and_prints_nothing(feed, site, capfd):
    feed.topic(ORDERS, days=2)
    deliver_orders(feed, 1)
    run = launch(feed, 1, "stage/orders", "raw/orders")
    assert (run.job_name, run.status, run.tags["dagster/partition"]) == (
        "t_load",
        Status.SUCCESS,
        str(day(1)),
    )
    assert run.asset_selection == {key("stage/orders"), key("raw/orders")}
    assert run.remote_job_origin.location_name == "kms"
    assert feed.rows("SELECT DISTINCT run_id FROM etl.etl_log") == [(run.run_id,)]
    assert [site.green(workflow) for workflow in ALL] == [[1], [1], []]

    blocked = launch(feed, 2)
    assert blocked.status == Status.FAILURE
    assert f"refined/orders of {day(1)}" in site.failure(blocked)
    assert site.failure(launch(feed, 2, error=TransientError("an outage"))) == "an outage"
    assert capfd.readouterr() == ("", "")


def test_a_catch_up_is_one_run_that_shows_each_day_and_ends_at_the_one_that_fails(feed, site):
    feed.topic(ORDERS, days=4)
    deliver_orders(feed, 1, 2, 3)
    feed.deliver("orders", 4, "another,header", "1,2")
    feed.kms("run", status=1)
    [run] = site.runs(job_name="t_load")
    assert (run.status, run.tags["dagster/partition"]) == (Status.FAILURE, str(day(4)))
    assert [site.colours(workflow) for workflow in ALL] == ["gggr", "ggg.", "ggg."]

    def run_of_check(number):
        result = site.check("raw/orders", "row_balance", number)
        assert result.passed
        return result.target_materialization_data.run_id

    assert [run_of_check(number) for number in (1, 2, 3)] == [run.run_id] * 3
    feed.rewind(1)
    feed.kms("run", "--until", day(3))
    assert [run_of_check(number) for number in (2, 3)] == [site.runs(job_name="t_load")[-1].run_id] * 2


def test_a_day_that_is_not_due_yet_is_recorded_too(feed, site):
    feed.topic(f"lag: 3650\n{ORDERS}")
    deliver_orders(feed, 1)
    assert launch(feed, 1).status == Status.SUCCESS
    assert site.green("raw/orders") == [1]


def test_days_that_dagster_lacks_are_added_with_their_counts(feed, site):
    feed.topic(ORDERS, days=2)
    deliver_orders(feed, 1, 2)
    loaded(feed.run())
    with Launcher(feed.warehouse) as launcher:
        launcher.show_missed([feed.graph()])
        site.instance.wipe_assets([key("raw/orders")])
        launcher.show_missed([feed.graph()])
    for workflow, count in [("raw/orders", "raw_insert_count"), ("refined/orders", "refined_insert_count")]:
        assert [event[count] for n in (1, 2) for event in site.materializations(workflow, n)] == [2, 1]


def test_a_run_that_is_killed_between_commit_and_record_is_cleared_and_shown(feed, site):
    process = start_and_hang(feed, site)
    assert "in flight" in site.tick()
    kill(feed, process)
    assert (feed.statuses("raw/orders"), site.green("raw/orders")) == (["success"], [])

    request = eventually(lambda: isinstance(answer := site.tick(), dg.RunRequest) and answer)
    assert site.runs()[0].status == Status.FAILURE
    assert [event["raw_insert_count"] for event in site.materializations("raw/orders", 1)] == [2]
    site.tick("t_failure")
    assert (feed.root / "tickets").read_text().startswith("export: the run was killed")
    assert request.asset_selection == [key("export")]
    assert site.launch(request).success


def test_the_next_kms_run_clears_and_shows_it_too(feed, site):
    process = start_and_hang(feed, site)
    kill(feed, process)
    feed.kms("run")
    assert [run.status for run in site.runs()] == [Status.FAILURE, Status.SUCCESS]
    assert [event["raw_insert_count"] for event in site.materializations("raw/orders", 1)] == [2]


def test_ctrl_c_ends_the_command_and_its_run(feed, site):
    process = start_and_hang(feed, site)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in "".join(process.communicate(timeout=120))
    assert process.returncode != 0
    assert site.runs()[0].is_finished
    assert feed.statuses("export") == ["failed"]
    site.tick("t_failure")
    assert not (feed.root / "tickets").exists()


def test_a_run_ends_by_itself_if_only_the_command_is_killed(feed, site):
    process = start_and_hang(feed, site)
    process.kill()
    process.communicate()
    [run] = eventually(lambda: site.runs()[0].is_finished and site.runs())
    assert site.failure(run) == "the run was stopped"


def test_the_load_stops_and_says_so_if_the_recording_process_dies(feed, site):
    process = start_and_hang(feed, site)
    recorder_of(process).kill()
    assert "that records the runs in Dagster has died" in process.communicate(timeout=120)[1]
    assert (process.returncode, feed.statuses("raw/orders"), feed.statuses("export")) == (
        1,
        ["success"],
        ["failed"],
    )
