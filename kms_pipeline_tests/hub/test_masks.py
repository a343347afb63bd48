"""What masks give, and what a masked role can find."""

import re
from datetime import date

import psycopg2
import pytest

from kms_pipeline.hub import admin
from kms_pipeline.spec.errors import KmsError
from kms_pipeline_tests.feed import day, loaded

PEOPLE = """
tables:
  people:
    file: "people_{date}.csv"
    key: [id]
    delivery: delta
    columns:
      id: bigint
      name: text
      email: varchar(40)
      iban: text
      born_on: date
      city: text
      country: text
"""
DEV = """
instances:
  prod: {role: $prod, access: full}
  dev:
    role: $dev
    access: masked
    tables:
      t/people:
        where: "%s"
        mask: {id: hash, name: hash, email: email, iban: last4, born_on: year, city: {constant: Town}}
        clear: [country]
"""
REAL = [
    "918273645",
    "Rumpelstilzchen",
    "rumpel@wald.example",
    "DE89370400440532",
    "1984-07-19",
    "Hintertupfing",
]
HEADER, ROW = (
    "id,name,email,iban,born_on,city,country",
    ",".join([*REAL[:3], f"{REAL[3]}013000", *REAL[4:], "DE"]),
)


def everything_readable(run):
    relations = run(
        """
        SELECT c.oid::regclass::text FROM pg_class AS c
        WHERE relkind IN ('r', 'p', 'v', 'm') AND has_table_privilege(c.oid, 'SELECT')
          AND has_schema_privilege(relnamespace, 'USAGE')
          AND relnamespace <> 'information_schema'::regnamespace
        """
    )
    found = {}
    for (name,) in relations:
        try:
            found[name] = str(run(f"SELECT r::text FROM {name} AS r"))
        except psycopg2.Error as error:
            found[name] = str(error)
    return found


def test_a_masked_role_finds_no_real_value_and_no_secret(team):
    team.apply(PEOPLE, DEV % "country = 'DE' AND name <> 'Aschenputtel'")
    team.push("people", 1, HEADER, ROW, "2,Aschenputtel,,,,,DE", "3,Rumpelstilzchen,,,Hintertupfing,,DE")
    team.admin("ANALYZE hub.t_people, hub.secrets, hub.feeds")
    dev = team.instance("dev")
    loaded(dev.run(until=1))
    [(secret, seeds)] = team.hub.rows(
        "SELECT encode(secret, 'hex'), seeds FROM hub.secrets WHERE instance = 'dev'"
    )
    run = team.login("dev")

    [(id_, name, email, *rest)] = run(
        "SELECT id, name, email, iban, born_on, city, country FROM hub_dev.t_people"
    )
    assert (
        id_ > 0 and re.fullmatch("[0-9a-f]{32}", name) and re.fullmatch(r"[0-9a-f]{20}@example\.com", email)
    )
    assert rest == ["*" * 18 + "3000", date(1984, 1, 1), "Town", "DE"]
    assert dev.rows("SELECT id, name FROM t_raw.people") == [(id_, name)]

    run(f"SELECT hub.open_batch('dev', 't/people', '{day(1)}', '{day(1)}', '{{}}', '{{}}')")
    found = everything_readable(run)
    assert {name for name in found if name.startswith("hub")} == {
        "hub.format", "hub_dev.t_people", 'hub_dev."t_people$batch"'
    }  # fmt: skip
    assert {"pg_stats", "pg_views", "pg_proc"} <= found.keys() and name in found['hub_dev."t_people$batch"']
    found["plan"] = str(run("EXPLAIN (ANALYZE, VERBOSE) SELECT * FROM hub_dev.t_people"))
    for number, query in enumerate(
        [
            "SELECT name::integer FROM hub_dev.t_people",
            "SELECT FROM hub_dev.t_people WHERE email::integer > 0",
            "SELECT * FROM hub.t_people",
            "SELECT * FROM hub.row_status",
            "SELECT * FROM hub_prod.t_people",
            "SELECT hub.statuses(1)",
            "SELECT hub.acknowledged('prod', 't/people')",
            "SELECT hub.passing('prod', 't/people')",
            f"SELECT hub.report('prod', 't/people', '{day(1)}', '', true, '{{}}')",
        ]
    ):
        with pytest.raises(psycopg2.Error) as refused:
            run(query)
        found[number] = str(refused.value)
    words = [*REAL, "Aschenputtel", secret, *map(str, seeds)]
    assert [(place, word) for place, text in found.items() for word in words if word in text] == []


def test_a_filter_that_fails_shows_its_value_to_the_owner_alone(team):
    team.apply(PEOPLE, DEV % "name::integer > 0")
    team.push("people", 1, HEADER, ROW)
    with pytest.raises(psycopg2.Error, match="could not be filtered") as refused:
        team.login("dev")("SELECT * FROM hub_dev.t_people")
    [failure] = [one.message for one in team.instance("dev").run(until=1).problems if one.result == "failed"]
    assert "could not be filtered" in failure
    assert "Rumpel" not in failure + str(refused.value)
    with pytest.raises(KmsError, match="Rumpel"):
        admin.status(team.project)


def test_a_column_added_later_is_null_and_masks_stay_the_same(team):
    team.apply(PEOPLE, DEV % "true")
    team.push("people", 1, HEADER, ROW)
    run = team.login("dev")
    before = run("SELECT id, name FROM hub_dev.t_people")
    wider = PEOPLE.replace("varchar(40)", "varchar(60)") + "      phone: {type: text, optional: true}\n"
    team.apply(wider, DEV % "true")
    team.push("people", 2, f"{HEADER},phone", f"{ROW},555-0100")

    assert run("SELECT DISTINCT id, name, phone FROM hub_dev.t_people") == [(*before[0], None)]
    assert team.login("prod")("SELECT max(phone) FROM hub_prod.t_people") == [("555-0100",)]
    dev = team.instance("dev")
    loaded(dev.run(until=2))
    assert dev.rows("SELECT phone FROM t_raw.people") == [(None,)]


def test_hashes_fit_their_types_stay_unique_and_differ_between_instances(team):
    types = ["smallint", "integer", "bigint", "varchar(12)", "uuid", "varchar(3)", "numeric(5,2)", "double"]
    types += ["date", "timestamp", "timestamptz"]
    columns = ", ".join(f'c{number}: "{type_}"' for number, type_ in enumerate(types))
    masks = f"{{t/all: {{mask: {{{', '.join(f'c{number}: hash' for number in range(len(types)))}}}}}}}"
    team.apply(
        f"tables: {{all: {{file: all.csv, columns: {{{columns}}}}}}}",
        "instances:\n"
        + "".join(f"  {n}: {{role: ${n}, access: masked, tables: {masks}}}\n" for n in ("dev", "prod")),
    )
    team.hub.execute(
        """
        INSERT INTO hub.t_all (c0, c1, c2, c3, c4) SELECT n, n * 65536::bigint, n, n, md5(n::text)::uuid
        FROM generate_series(-32768, 32767) AS n;
        INSERT INTO hub.t_all (c5, c6, c7, c8, c9, c10)
        VALUES ('abc', 999.99, 'NaN', 'infinity', now(), now())
        """
    )
    dev, prod = team.login("dev"), team.login("prod")
    distinct = ", ".join(f"count(DISTINCT c{number})" for number in range(len(types)))
    assert dev(f"SELECT {distinct}, count(*) FILTER (WHERE c0 > 0 AND c2 > 0) FROM hub_dev.t_all") == [
        (*[65536] * 5, *[1] * 6, 32767)
    ]
    first = "SELECT c1, c2, c3, c4 FROM hub_%s.t_all LIMIT 1"
    assert not set(dev(first % "dev")[0]) & set(prod(first % "prod")[0])
