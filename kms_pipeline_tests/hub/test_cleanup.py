"""Row statuses, and what cleanup drops."""

from datetime import date

import pytest

from kms_pipeline.hub import admin
from kms_pipeline.spec.errors import TransientError
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.hub.team import NOTES, in_days

ARRIVAL = date(2022, 11, 1)
RULED = (
    NOTES + "    key: [id]\n    delivery: delta\n    rules: {no_four: {where: id = 4, severity: reject}}\n"
)
WITH_DEV = """
keep_days: 5
instances:
  prod: {role: $prod, access: full}
  dev: {role: $dev, access: masked, on_demand: %s, tables: {t/notes: {where: id < 4, clear: [id]}}}
"""


def test_five_rows_arrive_and_cleanup_leaves_the_faulty_one(team):
    team.apply(RULED, WITH_DEV % "false", today=ARRIVAL)
    team.hub.execute(
        f"""
        INSERT INTO hub.t_notes (id, _data_date, _arrived_at)
        SELECT generate_series(1, 5), '{day(1)}', '{ARRIVAL} 10:00+00'
        """
    )
    statuses = "SELECT instance, array_agg(status ORDER BY hub_id) FROM hub.row_status GROUP BY 1 ORDER BY 1"
    assert team.hub.rows(statuses)[1] == ("prod", ["received"] * 5)
    prod, dev = team.instance("prod"), team.instance("dev")
    loaded(prod.run(until=1))
    assert team.cleanup(date(2022, 11, 7))["notes"].held == {ARRIVAL: ["dev"]}
    loaded(dev.run(until=1))
    assert team.hub.rows(statuses) == [
        ("dev", ["delivered", "delivered", "delivered", "suppressed", "suppressed"]),
        ("prod", ["delivered", "delivered", "delivered", "faulty", "delivered"]),
    ]

    assert team.cleanup(date(2022, 11, 6))["notes"].dropped == 0
    cleaned = team.cleanup(date(2022, 11, 7))["notes"]
    assert (cleaned.dropped, cleaned.kept) == (4, 1)
    assert team.hub.rows("SELECT id, tableoid::regclass::text FROM hub.t_notes") == [
        (4, 'hub."t_notes$rest"')
    ]
    assert team.hub.value("SELECT to_regclass('hub.\"t_notes$20221101\"')") is None
    assert team.hub.rows("SELECT hub_id, instance, status, error FROM hub.row_status ORDER BY 2") == [
        (4, "dev", "suppressed", None),
        (4, "prod", "faulty", "breaks the rule no_four"),
    ]
    assert team.counts("prod", "received", "delivered", "faulty") == [(5, 4, 1)]

    team.point(prod, "prod", RULED.replace("id = 4", "false"))
    loaded(prod.run_days(1))
    assert team.cleanup(date(2022, 11, 8))["notes"].dropped == 1
    assert team.hub.rows("SELECT 1 FROM hub.t_notes UNION ALL SELECT 1 FROM hub.marks") == []


def test_an_on_demand_instance_holds_nothing_back_and_is_told_what_it_missed(team):
    team.apply(RULED.replace("delta", "full"), WITH_DEV % "true")
    prod, dev = team.instance("prod"), team.instance("dev")
    team.push("notes", 1, "id,text", "1,a", "2,b")
    loaded(dev.run(until=1))
    team.push("notes", 2, "id,text", "1,a", "2,b", "3,c", "4,d")
    loaded(prod.run(until=2))
    assert team.cleanup()["notes"].dropped == 5

    report = loaded(dev.run(until=2))
    assert "the hub cleaned up 3 rows before this instance pulled them" in {
        outcome.message for outcome in report.outcomes.values()
    }
    assert dev.value("SELECT count(*) FROM t_raw.notes") == 2
    assert team.counts("dev", "delivered", "suppressed", "missed") == [(2, 0, 0), (0, 1, 3)]
    team.push("notes", 3, "id,text", "1,a", "2,b", "3,c")
    loaded(dev.run(until=3))
    assert dev.value("SELECT count(*) FROM t_raw.notes") == 3


def test_rows_of_a_day_that_fails_stay_and_show_their_faults(team):
    team.apply(NOTES, today=in_days(-30))  # so today has no partition
    team.push("notes", 1, "id,text", "1,too long", "2,ok")
    prod = team.instance("prod", NOTES.replace("text: text", "text: varchar(2)") + "    max_rejects: 0\n")
    assert "max_rejects" in problem(prod.run(until=1), "stage/notes", 1)
    assert team.counts("prod", "delivered", "faulty") == [(1, 1)]
    assert team.cleanup(in_days(0))["notes"].dropped == 0
    assert team.cleanup()["notes"].held

    team.point(prod, "prod")
    loaded(prod.run(until=1))
    assert team.counts("prod", "delivered", "faulty") == [(2, 0)]
    assert team.cleanup()["notes"].dropped == 2


def test_a_writer_who_has_not_committed_loses_nothing_and_stops_no_other_table(team, monkeypatch):
    monkeypatch.setattr(admin, "LOCK_WAIT", "50ms")
    team.apply(NOTES + "  others: {file: others.csv, columns: {id: integer}}\n", "keep_days: 0")
    writer = team.login("writer")
    writer("INSERT INTO hub.t_others (id) VALUES (1)")
    writer("BEGIN; INSERT INTO hub.t_notes (id) VALUES (1)")
    with pytest.raises(TransientError, match="keeps t/notes locked"):
        team.cleanup()
    writer("COMMIT")
    assert team.hub.rows("SELECT (SELECT count(*) FROM hub.t_notes), count(*) FROM hub.t_others") == [(1, 0)]
