"""A dry run says what the run then does, and changes nothing."""

import json

from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.runner.test_corrections import TREES, three_days

EVERYTHING = "SELECT l::text FROM etl.etl_log l UNION ALL SELECT r::text FROM etl.run_log r ORDER BY 1"


def touched(found):
    return {(workflow.name, on): how for (workflow, on), how in found.items()}


def test_a_day_whose_earlier_days_are_not_loaded_is_blocked_in_both(feed):
    feed.topic(TREES, days=3)
    for number in (1, 2, 3):
        feed.deliver("trees", number, "id,name", "1,oak")
    would, foretold = feed.dry_run(3)
    assert would == {}
    assert foretold.outcomes == feed.run_days(3).outcomes
    assert str(day(1)) in problem(foretold, "refined/trees", 3)
    printed = feed.kms("run", "t", "--day", day(3), "--dry-run").output
    assert "would not load" in printed and "has to run first" in printed


def test_a_correction_is_foretold_with_its_readers_and_nothing_is_written(feed):
    three_days(feed, TREES + "workflows: {export: {command: ['true'], depends_on: [raw/trees]}}")
    feed.deliver("trees", 2, "id,name", "1,box")
    before = feed.rows(EVERYTHING), sorted((feed.root / "archive").rglob("*"))
    assert touched(feed.dry_run(2)[0]) == {
        **{(f"{layer}/trees", day(2)): "run" for layer in ("stage", "raw")},
        ("refined/trees", day(2)): "replay",
        **{(f"{layer}/trees", day(3)): "replay" for layer in ("raw", "refined")},
        **{("export", day(number)): "not repeated" for number in (2, 3)},
    }
    assert (feed.rows(EVERYTHING), sorted((feed.root / "archive").rglob("*"))) == before


def test_a_dry_run_of_all_that_is_due_sees_a_file_that_would_be_applied(feed):
    three_days(feed, f"redelivery: apply\n{TREES}")
    feed.deliver("trees", 2, "id,name", "1,box")
    printed = " ".join(feed.kms("run", "--dry-run").stdout.split())
    assert f"t/raw/trees run t_raw.trees {day(2)}" in printed
    assert f"t/raw/trees replay t_raw.trees {day(3)}" in printed
    plan = json.loads(feed.kms("plan", "--json").stdout)
    assert {"topic": "t", "workflow": "raw/trees", "data_date": str(day(3))} in plan["replayed"]


def test_a_day_that_is_too_old_and_a_table_that_does_not_fit_are_refused_in_both(feed):
    feed.settings("undo_days: 1")
    three_days(feed)
    feed.dry_runs = []
    feed.deliver("trees", 1, "id,name", "9,bay")
    assert "too old" in problem(feed.run_days(1), "raw/trees", 1)
    assert "too old" in feed.kms("plan").output
    loaded(feed.rebuild())
    feed.topic(TREES.replace("key: [id]", "key: [name]"), days=3)
    assert "does not fit" in problem(feed.run_days(3), "stage/trees", 3)
    for foretold, done in feed.dry_runs:
        assert [(o.step, o.result, o.message) for o in foretold.problems] == [
            (o.step, o.result, o.message) for o in done.problems
        ]
