"""`on_failure`, with no daemon."""

from concurrent.futures import ThreadPoolExecutor

from kms_pipeline.alerts.hooks import run_on_failure
from kms_pipeline.sql.locks import topic_lock
from kms_pipeline.state.attempts import KILLED, begin_attempt
from kms_pipeline_tests.alerts.test_digests import deliver, table
from kms_pipeline_tests.feed import day, loaded

HOOK = """on_failure: [{command: [sh, -c, 'echo "$KMS_DAY $KMS_WORKFLOW $KMS_ERROR" >> tickets']}]\n"""
EXPORT = "workflows: {export: {command: [test, -e, fixed]}}"
FAILED = f"{day(1)} export it ended with exit status 1"


def tickets(feed):
    run_on_failure(feed.warehouse, feed.graph(), print, print)
    file = feed.root / "tickets"
    return file.read_text().splitlines() if file.exists() else []


def test_a_failure_fires_once_however_often_it_is_retried_and_again_when_it_comes_back(feed):
    feed.topic(HOOK + EXPORT, days=1)
    feed.run()
    feed.run()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(tickets, [feed] * 3)) == [[FAILED]] * 3
    feed.run()
    fixed = feed.write("fixed", "")
    loaded(feed.run())
    assert tickets(feed) == [FAILED]
    fixed.unlink()
    feed.run_days(1, force=True)
    assert tickets(feed) == [FAILED] * 2


def test_failures_from_before_on_failure_was_set_fire_only_when_they_happen_again(feed):
    feed.topic(EXPORT, days=1)
    feed.run()
    tickets(feed)
    feed.topic(HOOK + EXPORT, days=1)
    assert tickets(feed) == []
    feed.run()
    assert tickets(feed) == [FAILED]


def test_an_attempt_fires_once_its_process_is_gone_and_not_while_it_runs(feed):
    feed.topic(HOOK + EXPORT, days=1)
    tickets(feed)
    with feed.warehouse.session() as session, topic_lock(session, "t"):
        begin_attempt(session, feed.graph()["export"], day(1), "a run", "")
        assert tickets(feed) == []
    assert tickets(feed) == [f"{day(1)} export {KILLED}"]
    feed.write("fixed", "")
    loaded(feed.run())
    assert len(tickets(feed)) == 1


def test_a_failed_correction_fires_for_its_cause_alone(feed):
    feed.topic(HOOK + "tables:\n" + table("a", "refined: {columns: {share: 1 / n}}"), days=2)
    deliver(feed, "a", 1)
    deliver(feed, "a", 2)
    loaded(feed.run())
    deliver(feed, "a", 1, 3, "7,0")
    assert len(feed.run_days(1).problems) > 1
    assert tickets(feed) == [f"{day(1)} refined/a division by zero"]
