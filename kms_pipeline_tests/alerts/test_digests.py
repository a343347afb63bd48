"""What the digest says, and when."""

from datetime import UTC, datetime, timedelta

import pytest

from kms_pipeline.alerts import digests
from kms_pipeline.alerts.alert import Alert
from kms_pipeline.alerts.digest_text import LONGEST_BODY, write_digest
from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.sql.locks import topic_lock
from kms_pipeline_tests.alerts.inboxes import Mailbox
from kms_pipeline_tests.feed import START, day, loaded


@pytest.fixture
def mail(feed):
    mailbox = Mailbox()
    mailbox.start()
    feed.settings(f'notify: ["{mailbox.url}"]')
    yield mailbox
    mailbox.stop()


def table(name, more="", columns=""):
    return (
        f'  {name}: {{file: "{name}_{{date}}.csv", key: [id], delivery: delta, '
        f"columns: {{id: integer, n: integer{columns}}}, {more}}}\n"
    )


def tell(feed, **options):
    return send_digests(feed.warehouse, list(feed.warehouse.project.graphs.values()), **options)


def night(feed, until=None):
    feed.run(until=until)
    return tell(feed)


def deliver(feed, name, number, rows=3, *more):
    feed.deliver(name, number, "id,n", *(f"{number * 1000 + i},1" for i in range(rows)), *more)


def make_d1_due_today(feed, tables):
    """Its deadline is the end of the day, in a zone where that is hours away."""
    now = datetime.now(UTC)
    zone, hours = ("UTC", 0) if now.hour < 18 else ("Etc/GMT-12", 12)
    lag = ((now + timedelta(hours=hours)).date() - START).days
    feed.topic(f"timezone: {zone}\nlag: {lag}\ntables:\n{tables}")


def test_an_unusual_day_is_sent_once_and_quiet_days_never(feed, mail):
    feed.topic("tables:\n" + table("a"), days=9)
    for number, rows in enumerate([200, 204, 196, 202, 198, 201, 199, 2, 200], 1):
        deliver(feed, "a", number, rows)
    assert night(feed, 7) == []
    assert night(feed, 8) == [f"Sent the digest: t {day(8)}: 3 anomalies"]
    assert night(feed, 9) == []
    [body] = mail.bodies
    assert f"raw/a of {day(8)}: raw_insert_count is 2, expected about 20" in body


def test_a_missing_file_that_blocks_three_tables_is_one_message_over_five_ticks(feed, mail):
    facts = "".join(
        table(name, columns=", shop: {type: integer, references: {table: shops}}") for name in "abc"
    )
    feed.topic("tables:\n" + table("shops") + facts, days=2)
    for name in "abc":
        feed.deliver(name, 1, "id,n,shop", "1,1,1")
    for _ in range(5):
        feed.run()
        tell(feed, unattended=True)
    assert mail.subjects == [f"t {day(1)}: 1 late"]
    [body] = mail.bodies
    assert f"stage/shops of {day(1)}" in body and f"shops_{day(1)}.csv" in body
    assert "It blocks raw/shops, raw/a, raw/b, raw/c" in body
    assert f"kms skip t/shops --day {day(1)}" in body


def test_a_failure_is_sent_again_only_for_a_new_delivery_with_a_new_error(feed, mail):
    feed.topic("tables:\n" + table("a", "max_rejects: 0"), days=1)
    deliver(feed, "a", 1, 3, "x,1")
    night(feed)
    night(feed)
    deliver(feed, "a", 1, 4, "x,1")
    night(feed)
    assert mail.subjects == [f"t {day(1)}: 1 failed"]
    assert f"kms run t --day {day(1)} --only a --accept" in mail.bodies[0]
    feed.deliver("a", 1, "id,m", "1,1")
    night(feed)
    deliver(feed, "a", 1)
    night(feed)
    assert mail.subjects == [f"t {day(1)}: 1 failed"] * 2


def test_each_kind_of_warning_is_sent_with_its_command(feed, mail):
    checks = 'rules: {positive: {where: "n < 0"}}, expect: {raw_insert_count: {max: 3}}'
    full = table("c").replace("delta", "full")
    feed.topic("tables:\n" + table("a", checks) + table("b", "missing: skip") + full, days=2)
    deliver(feed, "a", 1)
    deliver(feed, "b", 1)
    feed.deliver("c", 1, "id,n", "1,1", "2,1", "3,1")
    loaded(feed.run(until=1))
    feed.execute("DELETE FROM t_raw.a WHERE id = 1000")
    feed.deliver("a", 2, "id,n,colour", "1,1,red", "2,1,red", "3,1,red", "4,-1,red", "5,many,red")
    feed.deliver("c", 2, "id,n", "1,1", "2,1", "?,1")
    night(feed)
    [body] = mail.bodies
    for words in (
        "3 rows + 4 inserts - 0 deletes is not the 6",
        "kms rebuild t/a --yes",
        f"stage/b of {day(2)}: no delivery came",
        "raw_insert_count is 4, and 'expect' allows at most 3",
        f"1 row was rejected: a_{day(2)}.csv line 6, n:",
        f"kms rejects t/a --day {day(2)}",
        "1 row breaks the rule positive: 4",
        "colour",
        "Nothing was deleted",
    ):
        assert words in body


def test_idle_days_and_days_skipped_on_purpose_send_nothing(feed, mail):
    feed.topic("tables:\n" + table("a", "days: [mon, tue], expect: {raw_insert_count: {min: 1}}"), days=7)
    deliver(feed, "a", 1)
    feed.run()
    loaded(feed.skip("a", 2))
    assert night(feed) == []
    assert feed.statuses("raw/a") == ["success", *["skipped"] * 6]


def test_a_new_column_is_sent_on_its_first_day_only(feed, mail):
    feed.topic("tables:\n" + table("a"), days=4)
    for number in (1, 2, 4):
        feed.deliver("a", number, "id,n,colour", f"{number},1,red")
    deliver(feed, "a", 3)
    for number in (1, 2, 3, 4):
        night(feed, number)
    assert mail.subjects == [f"t {day(1)}: 1 note", f"t {day(4)}: 1 note"]


def test_a_changed_past_delivery_and_its_failed_correction_are_each_sent_once(feed, mail):
    feed.topic("tables:\n" + table("a", 'rules: {positive: {where: "n < 0", severity: error}}'), days=2)
    deliver(feed, "a", 1)
    deliver(feed, "a", 2)
    night(feed)
    deliver(feed, "a", 1, 3, "7,-1")
    night(feed)
    night(feed)
    assert mail.subjects == [f"t {day(1)}: 1 changed delivery"]
    assert f"kms run t --day {day(1)} --only a" in mail.bodies[0]
    for _ in range(2):
        assert feed.run_days(1).problems
        tell(feed)
    assert len(mail.messages) == 2
    assert "the day stays as it was loaded: rows break the rule positive" in mail.bodies[1]


def test_an_edited_archive_file_that_fails_a_whole_correction_is_one_cause(feed, mail):
    feed.topic("tables:\n" + table("a", "refined: {columns: {m: n}}"), days=3)
    for number in (1, 2, 3):
        deliver(feed, "a", number)
    night(feed)
    [archived] = (feed.root / "archive").rglob(f"a_{day(2)}.csv")
    archived.chmod(0o644)
    archived.write_text("id,n\n1,1\n")
    assert len(feed.run_days(1, 3, force=True).problems) > 3
    tell(feed)
    assert [subject.partition(": ")[2] for subject in mail.subjects] == ["1 failed"]
    assert mail.bodies[0].count(archived.name) == 1


def test_the_rejects_of_stage_and_raw_are_counted_together(feed, mail):
    feed.topic("tables:\n" + table("a", 'rules: {positive: {where: "n < 0", severity: reject}}'), days=1)
    deliver(feed, "a", 1, 3, "7,-1", "x,1", "y,1")
    night(feed)
    assert mail.subjects == [f"t {day(1)}: 1 load with rejects"]
    assert (
        f"3 rows were rejected (2 in stage, 1 in raw), the first at a_{day(1)}.csv line 5" in mail.bodies[0]
    )


def test_a_catch_up_is_one_message_and_a_replay_is_none(feed, mail):
    feed.topic("anomalies: false\ntables:\n" + table("a"), days=4)
    for number in range(1, 5):
        deliver(feed, "a", number, 3, "x,1")
    for until in (1, 3):
        feed.run(until=until)
        assert tell(feed, unattended=True) == []
    feed.run()
    tell(feed, unattended=True)
    loaded(feed.run_days(2, force=True))
    tell(feed)
    assert mail.subjects == [f"t {day(1)} to {day(4)}: 4 loads with rejects"]


def test_a_flood_is_cut_short_and_pushes_no_other_kind_out(feed):
    feed.topic("tables:\n" + table("a"))
    stage = feed.graph()["stage/a"]
    news = [Alert(stage, day(n), "failed", f"{'long' * 900} the remedy") for n in range(1, 500)]
    body = write_digest("t", [*news, Alert(stage, day(1), "note", "a new column")]).body
    assert len(body) <= LONGEST_BODY and "a new column" in body
    assert body.startswith(f"FAILED\n- stage/a of {day(1)}")
    assert f"and {499 - body.count('the remedy')} more" in body


def test_the_past_is_not_sent_when_notify_is_first_set_nor_in_a_rebuild(feed, mail):
    feed.settings()
    feed.topic("tables:\n" + table("a"), days=2)
    for number in (1, 2):
        deliver(feed, "a", number, 3, "x,1")
    night(feed, 1)
    feed.settings(f'notify: ["{mail.url}"]')
    night(feed)
    feed.rebuild()
    tell(feed)
    assert mail.subjects == [f"t {day(2)}: 1 load with rejects"]


def test_tables_that_arrive_at_different_times_share_a_message(feed, mail):
    make_d1_due_today(feed, table("a") + table("b"))
    deliver(feed, "a", 1, 3, "x,1")
    assert night(feed) == []
    deliver(feed, "b", 1, 3, "x,1")
    night(feed)
    assert mail.subjects == [f"t {day(1)}: 2 loads with rejects"]


def test_without_a_deadline_a_warning_waits_for_hours_only(feed, mail, monkeypatch):
    make_d1_due_today(feed, table("a") + table("b"))
    deliver(feed, "a", 1, 3, "x,1")
    assert night(feed) == []
    monkeypatch.setattr(digests, "_HELD_WITHOUT_DEADLINE", timedelta(0))
    tell(feed)
    assert mail.subjects == [f"t {day(1)}: 1 load with rejects"]


def test_a_failure_waits_for_no_other_table_but_for_a_busy_topic(feed, mail):
    make_d1_due_today(feed, table("a", "max_rejects: 0") + table("b"))
    deliver(feed, "a", 1, 3, "x,1")
    feed.run()
    with feed.warehouse.session() as session, topic_lock(session, "t"):
        assert tell(feed) == []
    tell(feed, unattended=True)
    assert mail.subjects == [f"t {day(1)}: 1 failed"]


def test_the_sensor_tells_of_an_outage_once_its_retries_are_spent(feed, mail):
    feed.topic("retries: 1\nworkflows:\n  slow: {sql: select pg_sleep(9)::text as z, timeout: 0.1}", days=1)
    feed.run()
    assert tell(feed, unattended=True) == []
    feed.run()
    tell(feed, unattended=True)
    [body] = mail.bodies
    assert "timeout" in body


@pytest.mark.parametrize("own_channel", [False, True])
def test_a_blocked_topic_writes_only_to_those_who_have_not_heard(feed, mail, own_channel):
    notify = f'notify: ["{mail.url.replace("oncall", "finance")}"]\n' * own_channel
    feed.topic("tables:\n" + table("a"), days=1)
    feed.topic(notify + "after: [t]\nworkflows:\n  total: {sql: select 1 as n}", name="u", days=1)
    night(feed)
    night(feed)
    expected = [
        ("oncall@example.com", f"t {day(1)}: 1 late"),
        ("finance@example.com", f"u {day(1)}: 1 blocked"),
    ]
    assert [(m["To"], m["Subject"]) for m in mail.messages] == expected[: 1 + own_channel]
    assert "the topic u" in mail.bodies[0]


def test_a_quiet_tick_makes_no_plan_and_without_notify_no_connection(feed, mail, monkeypatch):
    feed.topic("tables:\n" + table("a"), days=1)
    deliver(feed, "a", 1)
    night(feed)
    monkeypatch.delattr(digests, "Planner")
    assert tell(feed, unattended=True) == []
    feed.topic("notify: []\ntables:\n" + table("a"), days=2)
    monkeypatch.delattr(type(feed.warehouse), "session")
    assert tell(feed) == []
