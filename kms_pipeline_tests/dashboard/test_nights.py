"""What the pages say on a night when something is skipped, missing or broken."""

from kms_pipeline.cli.overview import show_status
from kms_pipeline.state.ticks import record_tick
from kms_pipeline_tests.alerts.test_digests import deliver, mail, make_d1_due_today, night, table
from kms_pipeline_tests.dashboard.visitor import PHONE
from kms_pipeline_tests.feed import day, loaded

__all__ = ["mail"]

REPORTING = """
after: [t]
workflows:
  revenue:
    sql: SELECT n FROM t_raw.orders WHERE _data_date = :day
    metrics: {revenue_eur: sum(n)}
    expect: {revenue_eur: {min: 1}}
  publish: {command: ["true"], depends_on: [revenue]}
"""


def test_a_skip_is_named_and_after_its_correction_the_report_shows_as_not_repeated(feed, visit):
    feed.topic("tables:\n" + table("orders"), days=2)
    feed.topic(REPORTING, name="reporting", days=2)
    deliver(feed, "orders", 1)
    feed.run()
    feed.skip("orders", 2)
    loaded(feed.run())
    visitor = visit(feed)
    text = visitor.open()
    assert visitor.verdict == "Loaded, with 1 skipped delivery"
    assert f"Skipped: t/orders of {day(2)}." in text and "on purpose" in text
    assert "revenue_eur" in text and "1 broken bound" in text

    deliver(feed, "orders", 2)
    loaded(feed.run_days(2))
    loaded(feed.run())
    command = f"kms run reporting --day {day(2)} --only publish"
    assert command in visitor.resize(PHONE) and visitor.verdict == "Loaded, with warnings"
    assert visitor.page.get_by_title(f"reporting/publish {day(1)}: loaded").count() == 1
    assert command in visitor.click(f"reporting/publish {day(2)}: not repeated")

    loaded(feed.run_days(2, topic="reporting", only="publish", named=True))
    visitor.open()
    visitor.resize(PHONE)
    assert visitor.verdict == "Last night was fine"


def test_a_missing_file_is_named_with_what_waits_before_and_after_its_deadline(feed, visit):
    make_d1_due_today(feed, table("a"))
    visitor = visit(feed)
    before = visitor.open()
    assert visitor.verdict == "Waiting for deliveries" and "Waiting for it: raw/a." in before
    feed.topic("tables:\n" + table("a"), days=1)
    after = visit(feed, "offline").open()
    assert "It blocks raw/a." in after
    for text in (before, after):
        assert f"a_{day(1)}.csv" in text and "It loads by itself once it comes" in text
    assert ("kms skip" in before, "kms skip" in after) == (False, True)


def test_a_due_day_waits_for_the_next_tick_only_if_one_will_come(feed, visit):
    feed.topic("tables:\n" + table("a"), days=2)
    deliver(feed, "a", 1)
    deliver(feed, "a", 2)
    feed.run(until=1)
    visitor = visit(feed)
    assert "nothing runs. Start kms up" in visitor.open()
    with feed.warehouse.session() as session:
        record_tick(session, "t", 30)
    text = visitor.resize(PHONE)
    assert "will load at the next tick" in text and "kms up" not in text
    assert "It will load at the next tick" in visitor.click(f"t {day(2)}: due")
    feed.rewind(1)
    visitor.open()
    text = visitor.resize(PHONE)
    assert "Go on with kms run t." in text and "next tick" not in text


def test_a_failure_of_users_python_shows_its_traceback(feed, visit):
    feed.write("jobs.py", "def divide(n):\n    return 1 / n\n\ndef export(context):\n    divide(0)\n")
    feed.topic("workflows: {export: {python: 'jobs:export'}}", days=1)
    feed.run()
    visitor = visit(feed)
    visitor.open("#day")
    visitor.resize(PHONE)
    traceback = visitor.page.inner_text("pre")
    assert "line 5, in export" in traceback and "return 1 / n" in traceback
    assert visitor.barriers() == []


def test_a_disabled_table_and_a_file_on_a_day_off_show_everywhere_and_are_sent_once(
    feed, visit, mail, capsys
):
    def status():
        with feed.warehouse.session() as session:
            assert show_status(session, feed.warehouse.project, [feed.graph()], 14, as_json=False) == 0
        return capsys.readouterr().out

    weekdays = table("a", "days: [mon]")
    feed.topic("tables:\n" + weekdays + table("b"), days=1)
    deliver(feed, "a", 1)
    deliver(feed, "b", 1)
    night(feed)
    feed.topic("tables:\n" + weekdays + table("b", "enabled: false"), days=4)
    night(feed)
    deliver(feed, "a", 3)
    night(feed)
    feed.topic("tables:\n" + weekdays + table("b", "enabled: false"), days=5)
    night(feed)
    assert mail.subjects == [f"t {day(2)}: 1 disabled", f"t {day(3)}: 1 notice"]
    visitor = visit(feed)
    for text in (status(), visitor.open(), "".join(mail.bodies)):
        assert (text.count("it is disabled"), text.count(f"a_{day(3)}.csv has come")) == (1, 1)
    assert visitor.verdict == "Loaded, with warnings"

    feed.topic("tables:\n" + weekdays + table("b", f"enabled: false, end: {day(1)}"), days=5)
    assert "it is disabled" not in status() + visit(feed).open()
