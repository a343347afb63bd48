from kms_pipeline_tests.alerts.test_digests import deliver, mail, night, table, tell
from kms_pipeline_tests.feed import day, loaded

__all__ = ["mail"]


def test_an_export_that_a_correction_has_outdated_is_sent_once(feed, mail):
    export = 'workflows:\n  export: {command: ["true"], depends_on: [raw/a]}'
    feed.topic(f"tables:\n{table('a')}{export}", days=3)
    for number in (1, 2, 3):
        deliver(feed, "a", number)
    assert night(feed, 2) == []
    deliver(feed, "a", 1, 4)
    loaded(feed.run_days(1))
    tell(feed)
    assert night(feed) == []
    [body] = mail.bodies
    assert "NOT REPEATED" in body and f"kms run t --day {day(1)}..{day(2)} --only export" in body
