"""What an erasure does to references, derived tables, awkward files and the logs, and what it says it cannot reach."""

import hashlib
import json
import sys
import uuid
from contextlib import suppress

import pytest

from kms_pipeline.runner import erase as erasing
from kms_pipeline.runner import repair
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.steps.base import Listener
from kms_pipeline.storage.folder import Folder
from kms_pipeline_tests.erasure.people import (
    FORMATS,
    MARKER,
    People,
    assert_counts_add_up,
    erase,
    others,
    places_of,
)
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.quality.test_checks import failing
from kms_pipeline_tests.storage.test_s3 import s3, store  # noqa: F401

SHOP = """
tables:
  people:
    {file: "people_{date}.csv", key: id, delivery: delta, surrogate_key: person_sk, columns: {id: integer, name: text}}
  orders:
    file: "orders_{date}.csv"
    key: id
    delivery: delta
    history: true
    columns: {id: integer, person: {type: integer, references: {table: people, as: person_sk, %s}}}
    refined:
      sql: SELECT o.id, p.name FROM changed AS o LEFT JOIN t_raw.people AS p ON p.id = o.person
  lines:
    file: "lines_{date}.csv"
    columns: {order_id: {type: integer, references: {table: orders, on_erase: delete}}, note: text}
workflows:
  names: {sql: "SELECT string_agg(name, ', ' ORDER BY id) AS names FROM t_raw.people"}
"""


def shop(feed, reference, days=2):
    feed.topic(SHOP % reference, days=days)
    feed.deliver("people", 1, "id,name", "1,Anna", f"7,{MARKER}")
    feed.deliver("orders", 1, "id,person", "10,1", "11,7", "12,7")
    feed.deliver("lines", 1, "order_id,note", "10,plain", "11,gift wrapped", "12,fragile")
    feed.deliver("people", 2, "id,name")
    feed.deliver("orders", 2, "id,person", "12,1")
    feed.deliver("lines", 2, "order_id,note")
    loaded(feed.run())


def test_a_row_that_references_the_person_stays_and_points_to_a_placeholder(feed):
    shop(feed, "")
    feed.topic("workflows: {copy: {sql: SELECT name FROM t_raw.people}}", name="later", days=2)
    loaded(feed.run())
    before = others(feed, "t_raw.orders_hist")

    erased = erase(feed, 7)

    assert places_of(feed) == []
    assert others(feed, "t_raw.orders_hist") == before
    placeholder = (
        "SELECT p.name, p._embryo FROM t_raw.orders o JOIN t_raw.people p USING (person_sk) WHERE o.id = 11"
    )
    assert feed.rows(placeholder) == [(None, True)]
    assert feed.rows("SELECT names FROM t_refined.names") == [("Anna",), ("Anna",)]
    assert any("t/orders keep the key in 'person'" in line for line in erased.out_of_reach)
    state = feed.state()
    assert erase(feed, 7).found_nothing
    assert feed.state() == state

    feed.topic(SHOP % "on_erase: delete", days=2)
    erase(feed, 7)
    assert feed.rows("SELECT id FROM t_raw.orders WHERE id > 0 ORDER BY id") == [(10,), (12,)]
    assert feed.rows('SELECT id FROM t_raw.people UNION SELECT id FROM t_state."people$keys" ORDER BY 1') == [
        (-1,),
        (1,),
    ]


def test_a_reference_that_rejects_unknown_keys_keeps_its_row_too(feed):
    shop(feed, "unknown: reject")
    erase(feed, 7)
    feed.topic(SHOP % "unknown: reject", days=3)
    feed.deliver("people", 3, "id,name")
    feed.deliver("orders", 3, "id,person", "13,7", "14,8", "15,1")
    feed.deliver("lines", 3, "order_id,note")
    loaded(feed.run())
    assert feed.rows("SELECT id, person_sk FROM t_raw.orders WHERE person = 7 ORDER BY id") == [
        (11, -1),
        (13, -1),
    ]
    assert feed.rows("SELECT line FROM etl.rejects") == [(3,)]
    assert feed.rows('SELECT id FROM t_state."people$keys" ORDER BY id') == [(-1,), (1,)]


def test_on_erase_delete_takes_the_rows_along_but_not_one_that_has_passed_to_somebody_else(feed):
    shop(feed, "on_erase: delete")
    erase(feed, 7)
    feed.topic(SHOP % "on_erase: delete", days=3)
    feed.deliver("people", 3, "id,name")
    feed.deliver("orders", 3, "id,person", "13,7", "oops,7", "14,1")
    feed.deliver("lines", 3, "order_id,note", "11,gift wrapped")
    loaded(feed.run())

    assert places_of(feed) == places_of(feed, "gift wrapped") == places_of(feed, "13,7") == []
    assert feed.rows("SELECT id, person FROM t_raw.orders_hist ORDER BY id") == [(10, 1), (12, 1), (14, 1)]
    assert feed.rows("SELECT order_id FROM t_raw.lines ORDER BY 1") == [(10,), (12,)]
    assert (
        feed.rows("SELECT FROM t_raw.people WHERE id = 7 UNION SELECT FROM t_raw.orders WHERE id = 11") == []
    )
    assert [feed.metrics("stage/orders", number).get("erased") for number in (1, 2, 3)] == [2, None, 2]
    for table in ("people", "orders", "lines"):
        assert_counts_add_up(feed, table, 1, 2, 3)
    state = feed.state()
    loaded(feed.rebuild())
    assert feed.state() == state


def test_control_totals_checksums_and_the_detected_format_hold_in_a_replay(feed):
    feed.topic(
        r"""
        tables:
          people:
            file: "people_{date}.csv"
            key: id
            delivery: full
            max_deletes: 5
            columns: {id: integer, name: text, paid: "numeric(9,2)", born: date}
            control: [{pattern: 'TRL;(?P<rows>\d+);(?P<paid>[\d,]+)'}, {file: "{file}.md5"}]
        """,
        days=2,
    )
    # Only the erased row shows that the day comes first. Its broken record keeps the second day from deleting.
    first = ["1;Anna;1,50;01/02/1990", f'7;"{MARKER}\nthe second";2,25;25/03/1980', "2;Bo;1,00;03/04/1970"]
    second = ["1;Anna;1,50;13/02/1990", f"7;{MARKER};;;too long", "8;Cy;0,50;13/02/1990"]
    for number, rows, total in ((1, first, "4,75"), (2, second, "2,00")):
        file = feed.deliver("people", number, "id;name;paid;born", *rows, f"TRL;3;{total}")
        feed.write(f"deliveries/{file.name}.md5", hashlib.md5(file.read_bytes()).hexdigest())
    loaded(feed.run())
    before = others(feed, "t_raw.people")

    erase(feed, 7)

    assert places_of(feed) == places_of(feed, "the second") == []
    assert others(feed, "t_raw.people") == before
    [copy] = feed.root.glob(f"archive/t/people/{day(1)}/*/*.csv")
    assert copy.read_text().splitlines() == ["id;name;paid;born", first[0], "", "", first[2], "TRL;3;4,75"]
    # The rewritten file can be named in place of a delivery, and can lose another person.
    assert loaded(feed.run_days(1, only="people", file=str(copy))).corrections[0].changed_rows == {}
    erase(feed, 1)
    assert feed.rows("SELECT id, born::text FROM t_raw.people ORDER BY id") == [
        (2, "1970-04-03"),
        (8, "1990-02-13"),
    ]
    assert feed.metrics("stage/people", 1)["erased"] == 2
    copy.write_text(copy.read_text().replace("Bo", "Jo"))
    assert "damaged" in feed.rebuild().problems[0].message


def test_a_file_that_never_loaded_and_cannot_be_parsed_is_removed_also_when_it_comes_again(feed):
    people = People(feed, FORMATS["json"])
    people.until(2)
    people.deliver(1, (1, "Anna", 30), (7, MARKER, 40))
    feed.write(f"deliveries/people_{day(2)}.json", '{"people": [{"id": 1, "name": "Anna"')
    feed.run()
    feed.write(f"deliveries/people_{day(2)}.json", f'{{"people": [{{"id": 7, "name": "{MARKER}" "age"')
    assert MARKER in problem(feed.run(), "stage/people", 2)

    assert len(erase(feed, 7).removed) == 1
    assert places_of(feed) == []
    assert len(list(feed.root.glob(f"archive/t/people/{day(2)}/*/*"))) == 1
    assert MARKER not in problem(feed.run_days(2), "stage/people", 2)
    assert places_of(feed) == []


def test_a_redelivery_that_is_only_noticed_is_archived_without_the_person(feed):
    people = People(feed)
    people.deliver(1, (1, "Anna", 30), (7, MARKER, 40))
    loaded(feed.run())
    erase(feed, 7)
    people.deliver(1, (1, "Anna", 31), (7, MARKER, 40))
    feed.run()
    assert len(list(feed.root.glob("archive/t/people/*/*/*.csv"))) == 2
    assert places_of(feed) == []


def test_the_copy_of_another_table_that_reads_the_same_file_is_rewritten_too(feed):
    common = 'file: "all_{date}.csv", key: id, delivery: delta, format: {header: false}'
    columns = "columns: {kind: text, id: integer, name: text}"
    tables = {"people": "P", "shops": "S", "names": "P"}
    own = "".join(f'\n  {name}: {{{common}, {columns}, records: "^{kind}"}}' for name, kind in tables.items())
    feed.topic(f"tables:{own}", days=1)
    feed.deliver("all", 1, "P,1,Anna", f"P,7,{MARKER}", "S,7,North")
    loaded(feed.run())

    erased = erase(feed, 7)

    assert [MARKER in path.read_text() for path in sorted(feed.root.glob("archive/t/*/*/*/*.csv"))] == [
        True,
        False,
        False,
    ]
    assert "t/names/" in erased.out_of_reach[0] and "in the same records" in erased.out_of_reach[0]
    assert any(line.startswith("t_raw.names was delivered a copy") for line in erased.out_of_reach)
    erase(feed, 7, table="t/names")
    assert places_of(feed) == []
    loaded(feed.rebuild())
    assert feed.rows("SELECT id, name FROM t_raw.shops") == [(7, "North")]


def test_what_cannot_be_reached_is_listed_and_a_dry_run_changes_nothing(feed):
    more = f"workflows:\n  export: {{command: [{sys.executable}, -c, pass], depends_on: raw/people}}"
    people = People(
        feed, FORMATS["csv"], "convert: [cat]", "rules: {young: {where: age < 50, severity: warn}}", more=more
    )
    people.deliver(1, (1, "Anna", 30), (7, MARKER, 40), (8, "Cy", 1))
    loaded(feed.run())
    state, places = feed.state(), places_of(feed)

    assert "--yes" in feed.kms("erase", "t/people", "--key", "7", status=2).output
    tried = feed.kms("erase", "t/people", "--key", "7", "8", "--dry-run").output
    assert (
        "Would delete:" in tried and "2 rows of t_raw.people" in tried and "2 rows of etl.findings" in tried
    )
    assert (feed.state(), places_of(feed), feed.value("SELECT count(*) FROM etl.erasures")) == (
        state,
        places,
        0,
    )

    listed = "\n".join(erase(feed, 7).out_of_reach)
    for part in (
        f"people_{day(1)}.csv still holds the rows",
        "t/export wrote",
        "Backups",
        "The sender's files",
    ):
        assert part in listed
    assert places_of(feed) == [f"people_{day(1)}.csv"]
    assert feed.rows("SELECT row_key FROM etl.findings ORDER BY 1") == [("1",), ("8",)]


def test_a_key_that_is_itself_personal_is_recorded_as_a_hash_and_leaves_dagster_too(feed):
    address = "zebulon@example.org"
    feed.topic(
        'tables: {people: {file: "people_{date}.csv", key: mail, delivery: delta, max_rejects: 0, '
        "columns: {mail: text, age: integer}}}",
        days=1,
    )
    feed.deliver("people", 1, "mail,age", "anna@example.org,1", f"{address},{MARKER}")
    feed.kms("run", status=1)
    feed.write(".kms/dagster/ticks/one.err", f"stage/people: '{MARKER}' is no integer\n")
    assert {"dagster.event_logs", "one.err"} <= set(places_of(feed))

    shown = json.loads(feed.kms("erase", "t/people", "--key", address, "--yes", "--json").stdout)

    assert shown["texts"]["dagster.event_logs"]
    assert places_of(feed) == places_of(feed, address) == []
    [(key_hash, by, is_finished)] = feed.rows(
        "SELECT key_hash, erased_by, finished_at >= erased_at FROM etl.erasures"
    )
    assert by and is_finished and key_hash != hashlib.sha256(json.dumps([address]).encode()).hexdigest()
    assert "erased" in feed.kms("run", "--day", day(1)).output
    assert feed.rows("SELECT mail FROM t_raw.people") == [("anna@example.org",)]
    assert places_of(feed) == []


def test_rows_that_are_older_than_the_archive_are_erased_and_the_counts_go_on_adding_up(feed):
    feed.settings("undo_days: 1\nkeep_archive_days: 2")
    people = People(
        feed, FORMATS["csv"], "history: true", "max_rejects: 1", "refined: {columns: {n: age + 1}}"
    )
    people.until(6)
    for number in range(1, 7):
        people.deliver(number, (1, "Anna", number), (7, MARKER, "x" if number == 2 else number))
    loaded(feed.run())
    before = others(feed)
    assert not list(feed.root.glob(f"archive/t/people/{day(2)}/*/*"))

    erase(feed, 7)

    assert (places_of(feed), others(feed)) == ([], before)
    assert_counts_add_up(feed, "people", *range(1, 7))
    state = feed.state()
    loaded(feed.rebuild())
    assert feed.state() == state


def test_nothing_is_erased_if_the_rebuild_would_lose_other_rows(feed):
    people = People(feed)
    people.until(2)
    for number in (1, 2):
        people.deliver(number, (number, "Anna", 1), (7, MARKER, 1))
    loaded(feed.run())
    people.until(1)
    with pytest.raises(UsageError, match=r"Nothing was erased.*raw/people loses"):
        erase(feed, 7)


def test_a_rebuild_that_fails_is_reported_and_the_erasure_can_be_finished(feed):
    people = People(feed, FORMATS["csv"], "expect: {raw_after_count: {min: 2, severity: error}}")
    people.deliver(1, (1, "Anna", 30), (7, MARKER, 40))
    loaded(feed.run())
    stage = feed.warehouse.project.table("t/people")

    [message] = erasing.erase(feed.warehouse, stage, [("7",)], Listener()).problems

    assert "raw_after_count is 1" in message
    assert places_of(feed) == []
    loaded(
        repair.rebuild(feed.warehouse, feed.graph(), feed.graph().groups, "by hand", Listener(), accept=True)
    )
    erase(feed, 7)
    assert feed.value("SELECT every(finished_at IS NOT NULL) FROM etl.erasures")


def test_an_hourly_change_feed_loses_the_person_also_under_its_former_name(feed):
    spec = """
        every: hour
        tables:
          %s
            file: "people_{date:%%Y%%m%%d%%H}.csv"
            days: any
            key: id
            delivery: delta
            sequence: n
            delete_when: n = 9
            history: {valid_from: since, version_key: version_sk}
            columns: {id: uuid, name: text, n: integer, since: date}
        """
    gone, stays = (str(uuid.UUID(int=number << 100)) for number in (10, 11))
    feed.topic(spec % "clients:", days=1)
    for hour, rows in (
        ("00", [f"{gone.upper()},{MARKER},1,2020-01-01", f"{stays},Anna,1,2020-01-01"]),
        ("01", [f"{gone},{MARKER} II,2,2021-01-01", f"{gone},,9,2022-01-01", f"{stays},Anne,2,2021-01-01"]),
    ):
        feed.write(f"deliveries/people_20220404{hour}.csv", "\n".join(["id,name,n,since", *rows, ""]))
    loaded(feed.run())
    before = others(feed, "t_raw.clients_hist", erased=f"'{gone}'")
    feed.topic(spec % "people:\n            was: clients", days=1)

    erase(feed, gone)

    assert places_of(feed) == places_of(feed, gone) == []
    assert others(feed, erased=f"'{gone}'") == before


def test_an_archive_on_s3_is_rewritten(feed, s3):  # noqa: F811
    feed.settings(f'archive: "{s3.url("archive")}"')
    people = People(feed, FORMATS["json"], "max_rejects: 1")
    people.deliver(1, (7, MARKER, 40), (1, "Anna", 30), (2, "Bo", "x"))
    loaded(feed.run())
    erase(feed, 7)
    loaded(feed.run_days(1))
    stored = [key.value for key in s3.backend.get_bucket(s3.bucket).keys.values()]
    assert (len(stored), [data for data in stored if MARKER.encode() in data]) == (2, [])
    assert (feed.rows("SELECT line FROM etl.rejects"), feed.metrics("stage/people", 1)["erased"]) == (
        [(3,)],
        1,
    )


class Killed(BaseException):
    pass


def die(*_, **__):
    raise Killed


@pytest.mark.parametrize("moment", ["manifest", "file", "rebuild"])
def test_an_erasure_that_was_killed_leaves_a_working_topic_and_is_finished_by_the_next(
    feed, monkeypatch, moment
):
    shop(feed, "on_erase: delete")
    put = Folder.put

    def put_and_die(self, draft, name):
        put(self, draft, name)
        if name.endswith(".erased" if moment == "manifest" else f"orders_{day(1)}.csv"):
            raise Killed

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(*((erasing, "rebuild", die) if moment == "rebuild" else (Folder, "put", put_and_die)))
        erase(feed, 7)
        pytest.fail("It was not killed.")
    feed.topic(SHOP % "on_erase: delete", days=3)
    feed.deliver("people", 3, "id,name", f"7,{MARKER}")
    feed.deliver("orders", 3, "id,person")
    feed.deliver("lines", 3, "order_id,note")
    loaded(feed.run())
    assert feed.metrics("raw/people", 3)["before"] == feed.metrics("raw/people", 3)["after"] == 1

    erase(feed, 7)

    assert places_of(feed) == places_of(feed, "gift wrapped") == []
    assert feed.value("SELECT every(finished_at IS NOT NULL) FROM etl.erasures")
    for table in ("people", "orders", "lines"):
        assert_counts_add_up(feed, table, 1, 2, 3)


def test_the_counts_add_up_after_a_rewind_while_an_erasure_is_unfinished(feed, monkeypatch):
    shop(feed, "")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(erasing, "rebuild", die)
        erase(feed, 7)
    feed.rewind(1)
    assert feed.metrics("raw/people", 1)["after"] == feed.value(
        "SELECT count(*) FROM t_raw.people WHERE NOT _embryo"
    )
    loaded(feed.run())
    people = feed.metrics("raw/people", 2)
    assert people["before"] + people["insert"] - people["delete"] == people["after"]


def test_a_file_whose_run_was_killed_before_its_clean_up_is_cleared_by_the_next_run(feed, monkeypatch):
    people = People(feed)
    people.deliver(1, (1, "Anna", 30))
    loaded(feed.run())
    erase(feed, 7)
    people.until(2)
    people.deliver(2, (2, "Bert", 40), (7, MARKER, 50))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("kms_pipeline.runner.turn.clean_up", die)
        feed.run()
    assert places_of(feed) == [f"people_{day(2)}.csv"]
    assert feed.run().outcomes == {}
    assert places_of(feed) == []


def test_a_file_that_a_run_was_archiving_when_it_was_killed_is_removed_however_young(feed, monkeypatch):
    shop(feed, "")
    monkeypatch.setattr("kms_pipeline.erasure.erasing._DRAFT_SECONDS", 2)
    feed.write("archive/.incoming/killed", f"id,name\n7,{MARKER}\n")
    erase(feed, 7)
    assert places_of(feed) == []


def test_the_checks_account_for_erased_rows(feed):
    shop(feed, "")
    erase(feed, 7)
    feed.topic(SHOP % "", days=3)
    feed.deliver("people", 3, "id,name", "2,Bert", f"7,{MARKER}")
    feed.deliver("orders", 3, "id,person")
    feed.deliver("lines", 3, "order_id,note")
    loaded(feed.run())
    assert feed.rows("SELECT id FROM t_raw.people WHERE name IS NOT NULL AND id > 0 ORDER BY 1") == [
        (1,),
        (2,),
    ]
    assert failing(feed, 3) == {}
