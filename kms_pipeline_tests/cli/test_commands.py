"""The commands as a user types them."""

import json
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from kms_pipeline_tests.feed import KMS, day, loaded

TREES = """
tables:
  trees:
    file: "trees_{date}.csv"
    key: [id]
    delivery: delta
    max_rejects: 2
    columns: {id: integer, name: text}
    refined: {columns: {loud: upper(name)}}
workflows:
  export: {command: [sh, -c, "echo sent {date}"], depends_on: [refined/trees]}
"""


@pytest.fixture
def trees(feed):
    feed.topic(TREES, days=3)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm", "x,\x1b[31mred")
    feed.deliver("trees", 2, "id,name", "1,ash")
    feed.deliver("trees", 3, "id,name", "3,fir")
    return feed


def as_json(feed, *arguments, status=0):
    return json.loads(feed.kms(*arguments, "--json", status=status).stdout)


def test_a_bad_file_is_explained_repaired_and_the_days_go_on(trees):
    trees.deliver("trees", 2, "id,name", "1,ash", "a,1", "b,2", "c,3")
    failed = trees.kms("run", status=1)
    assert f"t/stage/trees of {day(2)} failed: 3 of 4 rows were rejected" in failed.stderr
    assert f"The first is trees_{day(2)}.csv:3: id: 'a'" in failed.stderr
    assert (
        f"blocked by it: t/raw/trees, t/refined/trees, t/export, t/stage/trees, {day(2)}..{day(3)}"
        in failed.stderr
    )
    assert f"export {day(1)}: sent {day(1)}" in failed.stderr
    assert [row["line"] for row in as_json(trees, "rejects", "t/trees", "--day", day(2))] == [3, 4, 5]
    assert "\\x1b[31mred" in trees.kms("rejects", "t/trees").stdout
    assert "  stage/trees     #  F  b\n" in trees.kms("status", status=1).stdout

    repaired = trees.write("repaired.csv", "id,name\n1,box\n")
    trees.kms("run", "t", "--day", day(2), "--only", "trees", "--file", repaired)
    assert [
        row["pinned"]
        for row in as_json(trees, "deliveries", "t/trees", "--day", day(2))
        if row["name"] == "repaired.csv"
    ] == [True]
    assert {step["status"] for step in as_json(trees, "plan")["steps"]} == {"due"}
    trees.kms("run")
    assert as_json(trees, "sql", "SELECT loud, 1.50 AS n, '5%' AS p FROM t_refined.trees WHERE id = 1") == [
        {"loud": "BOX", "n": 1.5, "p": "5%"}
    ]
    assert {cell["status"] for cell in as_json(trees, "status")} == {"success"}
    assert trees.rows("SELECT DISTINCT run_id FROM etl.etl_log EXCEPT SELECT run_id FROM dagster.runs") == []


def test_a_past_delivery_is_noticed_tried_dry_and_corrected(trees):
    loaded(trees.run())
    trees.deliver("trees", 2, "id,name", "1,box", "4,gum")
    before = trees.state(), sorted((trees.root / "archive").rglob("*"))
    dry = " ".join(trees.kms("run", "t", "--day", day(2), "--dry-run").stdout.split())
    assert f"t/raw/trees run t_raw.trees {day(2)}" in dry
    assert f"t/refined/trees replay t_refined.trees {day(2)}..{day(3)}" in dry
    assert "t/export not be repeated sh -c echo sent {date}" in dry
    assert (trees.state(), sorted((trees.root / "archive").rglob("*"))) == before
    assert f"To load it: kms run t --day {day(2)}" in trees.kms("plan").stdout

    summary = trees.kms("run", "t", "--day", f"{day(1)}..{day(3)}").stdout
    assert f"{day(2)} changed by 2 rows in raw/trees\n" in summary
    assert f"Not repeated: t/export, {day(2)}..{day(3)}" in summary
    assert trees.state() == trees.clean_load()


def test_skip_rewind_and_rebuild(trees):
    loaded(trees.run())
    assert "Skipped t/trees" in trees.kms("skip", "t/trees", "--day", day(2), "--reason", "test data").stdout
    assert "test data" in {cell["reason"] for cell in as_json(trees, "status")}
    assert "--yes" in trees.kms("rewind", "t", "--to", day(1), status=2).stderr
    trees.kms("rewind", "t", "--to", day(1), "--yes")
    assert "its sensor is paused" in trees.kms("status").stdout
    trees.topic(
        TREES.replace("upper(name)", "initcap(name)").replace("name: text", "name: text, age: integer"),
        days=3,
    )
    assert 'ADD COLUMN "age" integer' in trees.kms("plan").stdout
    trees.kms("rebuild", "t/trees", "--yes")
    assert trees.rows("SELECT loud FROM t_refined.trees ORDER BY id") == [("Oak",), ("Elm",)]


def test_a_delivery_that_is_awaited_is_exit_status_3(feed):
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    feed.write("topics/t.yaml", f"topic: t\nstart: {yesterday}\n{TREES}")
    assert f"waits: no file deliveries/trees_{yesterday}.csv" in feed.kms("run", status=3).stderr
    feed.kms("status", status=3)


def test_a_missing_column_is_one_clear_message(trees):
    trees.deliver("trees", 1, "id,nme", "1,oak")
    errors = trees.kms("run", "t", "--day", day(1), status=1).stderr
    assert errors.count("the column 'name' is missing") == 1
    assert "from: ['nme']" in errors


def test_a_wrong_spec_names_the_place_and_the_remedy(feed):
    feed.topic(TREES.replace("max_rejects", "max_rejcts"))
    expected = "topics/t.yaml:10: unknown option 'max_rejcts'. Did you mean 'max_rejects'?\n"
    assert feed.kms("validate", status=2).output == feed.kms("run", status=2).output == expected


@pytest.mark.parametrize("command", ["run", "status"])
def test_an_unreachable_warehouse_is_one_line_without_the_password(trees, tmp_path, command):
    url = f"postgresql://kms:hunter2secret@/dwh?host={tmp_path}"
    output = trees.kms(command, env={"KMS_WAREHOUSE_URL": url}, status=1).output
    assert output.startswith("Cannot reach the warehouse")
    assert (output.count("\n"), "hunter2" in output) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run tt", "Did you mean 't'?"),
        ("run t --force", "--force goes with --day"),
        ("run t --day 4.4.2022", "Write it as 2022-12-31"),
        ("run t --day 2022-04-03", "before the start"),
        ("run t --day 2022-04-05..2022-04-04", "backwards"),
        ("run t --day 2022-04-04 --only raw/tree", "Did you mean 'raw/trees'?"),
        ("run t --day 2022-04-04..2022-04-05 --file x.csv", "one day"),
        ("run t --day 2022-04-04 --only trees --file x.csv", "no file"),
        ("rejects trees", "Did you mean 't/trees'?"),
    ],
)
def test_a_wrong_call_is_exit_status_2(trees, arguments, message):
    assert message in trees.kms(*arguments.split(), status=2).stderr


def test_ctrl_c_rolls_back_and_leaves_no_run_open(feed):
    feed.topic("workflows: {slow: {sql: SELECT 1 AS n FROM pg_sleep(500)}}", days=1)
    process = feed.start("run")
    while not feed.rows(
        "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    ):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode
    assert feed.rows("SELECT status, error FROM etl.etl_log") == [("failed", "the run was stopped")]


@pytest.mark.parametrize("command", ["--help", "validate", "status"])
def test_quick_commands_import_nothing_heavy(trees, command):
    log = subprocess.run(
        [sys.executable, "-X", "importtime", KMS, command], cwd=trees.root, capture_output=True, text=True
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"dagster", "pandas", "pyarrow"}


def test_days_that_must_wait_are_skipped_when_their_turn_comes(trees):
    (trees.root / f"deliveries/trees_{day(2)}.csv").unlink()
    trees.kms("skip", "t/trees", "--day", f"{day(2)}..{day(3)}", "--reason", "the export was down")
    loaded(trees.run())
    assert trees.statuses("raw/trees") == ["success", "skipped", "skipped"]


def test_on_failure_fires_from_kms_run_with_no_daemon_and_only_once(feed):
    hook = """on_failure: [{command: [sh, -c, 'echo "$KMS_WORKFLOW" >> tickets']}]\n"""
    feed.topic(hook + "workflows: {export: {command: ['false']}}", days=1)
    feed.run()
    feed.kms("run", status=1)
    assert (feed.root / "tickets").read_text() == "export\n"


def test_the_demo_fits_one_screen_without_the_output_of_its_workflows(feed):
    output = feed.kms("demo", "example", "--days", 2, env={"KMS_WAREHOUSE_URL": feed.url}).output
    assert "reporting: ran 2 days" in output and "Wrote" not in output
    assert len(output.splitlines()) <= 35, output
