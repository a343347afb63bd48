"""A step's state, cause and remedy, in the words for each place."""

from kms_pipeline.alerts.diagnosis import diagnose
from kms_pipeline_tests.alerts.test_digests import deliver, make_d1_due_today, table
from kms_pipeline_tests.feed import day


def test_a_limit_is_accepted_by_a_flag_on_the_command_line_and_by_a_tag_in_dagster(feed):
    feed.topic("tables:\n" + table("a", "max_rejects: 0"), days=1)
    deliver(feed, "a", 1, 3, "x,1")
    outcome = feed.run().problems[0]
    failed, blocked = feed.plan()
    assert (diagnose(blocked).state, diagnose(blocked).cause) == ("blocked", diagnose(outcome))
    for step in (outcome, failed, blocked):
        cli, dagster = diagnose(step).describe("cli"), diagnose(step).describe("dagster")
        assert cli.splitlines()[0] == dagster.splitlines()[0]
        assert cli.startswith(f"t/stage/a of {day(1)} failed: 1 of 4 rows were rejected")
        assert f"\nTo load it all the same: kms run t --day {day(1)} --only a --accept\n" in cli
        assert "the tag kms/accept" in dagster and "--accept" not in dagster


def test_a_missing_file_loads_by_itself_and_only_a_late_one_may_be_skipped(feed):
    make_d1_due_today(feed, table("a"))
    waiting = diagnose(feed.plan()[0]).describe("cli")
    feed.topic("tables:\n" + table("a"), days=1)
    late = diagnose(feed.plan()[0]).describe("cli")
    for text in (waiting, late):
        assert f"a_{day(1)}.csv" in text and "It loads by itself once it comes" in text
    assert ("kms skip" in waiting, f"kms skip t/a --day {day(1)}" in late) == (False, True)
