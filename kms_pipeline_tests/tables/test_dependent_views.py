"""A column gets a wider type while users' views read it."""

import json
import uuid
from contextlib import closing

import psycopg2
import pytest
from sqlalchemy import make_url

from kms_pipeline.tables import shapes
from kms_pipeline_tests.feed import loaded, problem

WIDER = "id: bigint, name: text, age: integer"
EVERYTHING = """
    SELECT relname, relowner::regrole::text, reloptions, obj_description(oid, 'pg_class'),
           ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
           ARRAY(SELECT (attname, attacl, col_description(attrelid, attnum))::text
                 FROM pg_attribute WHERE attrelid = pg_class.oid ORDER BY attnum)
    FROM pg_class WHERE relkind = 'v' AND relnamespace::regnamespace::text IN ('public', '"My marts"') ORDER BY 1
"""


def spec(feed, columns="id: integer, name: varchar(5), age: integer"):
    feed.topic(
        f"""
        tables:
          trees: {{file: 'trees_{{date}}.csv', key: [id], delivery: delta, history: true,
                  columns: {{{columns}}}, refined: {{}}}}
        workflows:
          labels: {{sql: 'SELECT name AS label FROM t_raw.trees', key: [label]}}
        """,
        days=2,
    )


def load_first_day(feed):
    spec(feed)
    feed.deliver("trees", 1, "id,name,age", "1,oak,5")
    feed.deliver("trees", 2, "id,name,age", "1,oak,5", "9000000000,sequoia,900")
    loaded(feed.run(until=1))


def new_role(feed, options=""):
    name = f"role_{uuid.uuid4().hex[:12]}"
    feed.execute(f"CREATE ROLE {name} {options}")
    return name


@pytest.mark.parametrize("rebuilt", [False, True])
def test_the_night_goes_on_and_the_views_keep_all_that_they_had(feed, rebuilt):
    load_first_day(feed)
    owner, analyst, stranger = new_role(feed), new_role(feed), new_role(feed)
    feed.execute(f"""
        CREATE SCHEMA "My marts" AUTHORIZATION {owner};
        GRANT USAGE ON SCHEMA t_raw TO {owner}; GRANT SELECT ON t_raw.trees TO {owner};
        CREATE VIEW "My marts"."Tall: 100%" ("No", name) WITH (security_barrier) AS
            SELECT id, name FROM t_raw.trees WHERE name NOT LIKE '%:name''' WITH LOCAL CHECK OPTION;
        ALTER VIEW "My marts"."Tall: 100%" OWNER TO {owner};
        COMMENT ON VIEW "My marts"."Tall: 100%" IS 'It''s 100% :tables';
        COMMENT ON COLUMN "My marts"."Tall: 100%"."No" IS 'The number';
        GRANT SELECT ON "My marts"."Tall: 100%" TO {analyst} WITH GRANT OPTION;
        GRANT SELECT ("No") ON "My marts"."Tall: 100%" TO PUBLIC;
        REVOKE DELETE ON "My marts"."Tall: 100%" FROM {owner};
        CREATE VIEW versions AS SELECT * FROM t_raw.trees_hist;
        CREATE VIEW a_mart AS SELECT tall.name, refined.age FROM "My marts"."Tall: 100%" AS tall
            JOIN versions ON versions.id = "No" JOIN t_refined.trees AS refined USING (id);
        CREATE VIEW counted AS SELECT count(*) FROM a_mart;
        CREATE VIEW labels AS SELECT label FROM t_refined.labels;
        CREATE VIEW staged AS SELECT id FROM t_stage.trees;
        CREATE MATERIALIZED VIEW ages AS SELECT age FROM t_raw.trees;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {stranger};
    """)
    before = feed.rows(EVERYTHING)
    assert len(before) == 6
    spec(feed, WIDER)
    if rebuilt:
        loaded(feed.rebuild())
    loaded(feed.run())
    assert feed.rows(EVERYTHING) == before
    assert feed.rows("SELECT * FROM a_mart ORDER BY 1") == [("oak", 5), ("sequoia", 900)]
    assert feed.rows("SELECT * FROM counted, ages") == [(2, 5)]
    assert feed.value("SELECT max(label) FROM labels") == "sequoia"
    assert feed.value("SELECT max(id) FROM staged") == 9000000000


def test_a_view_that_would_lose_something_stays_and_is_named(feed):
    load_first_day(feed)
    giver = new_role(feed)
    spec(feed, WIDER)
    for addition, reason in {
        "CREATE MATERIALIZED VIEW kept AS SELECT * FROM names": "public.kept again, because it is materialized",
        "ALTER VIEW names ALTER name SET DEFAULT 'x'": "lose default value for column name",
        "CREATE RULE quiet AS ON DELETE TO names DO INSTEAD NOTHING": "lose rule quiet",
        "CREATE FUNCTION one() RETURNS names LANGUAGE sql AS 'TABLE names'": "lose function one()",
        f"GRANT SELECT ON names TO {giver} WITH GRANT OPTION; SET ROLE {giver}; "
        "GRANT SELECT ON names TO PUBLIC; RESET ROLE": "a role other than its owner",
    }.items():
        feed.execute(f"CREATE VIEW names AS SELECT name FROM t_raw.trees; {addition}")
        assert reason in problem(feed.run_days(2), "stage/trees", 2)
        assert feed.rows("TABLE names") == [("oak",)]
        feed.execute("DROP VIEW names CASCADE")
    loaded(feed.run_days(2))


def test_a_view_whose_query_does_not_take_the_new_type_stays_and_is_named(feed):
    load_first_day(feed)
    feed.execute("CREATE VIEW planted AS SELECT date '2000-01-01' + id AS day FROM t_raw.trees")
    spec(feed, WIDER)
    message = problem(feed.run_days(2), "stage/trees", 2)
    assert "view public.planted" in message and "date + bigint" in message
    assert feed.value("SELECT day::text FROM planted") == "2000-01-02"


def test_an_open_reader_of_the_view_makes_the_change_wait(feed, monkeypatch):
    monkeypatch.setattr(shapes, "_LOCK_TRIES", 1)
    load_first_day(feed)
    feed.execute("CREATE VIEW names AS SELECT name FROM t_raw.trees")
    spec(feed, WIDER)
    with closing(psycopg2.connect(feed.url)) as reader:
        reader.cursor().execute("TABLE names")
        assert "a reader keeps it open" in problem(feed.run_days(2), "stage/trees", 2)
    loaded(feed.run_days(2))
    assert feed.value("SELECT count(*) FROM names") == 2


def test_the_plan_names_the_views_of_another_role_and_the_grant_that_helps(feed):
    loader, dbt, url = new_role(feed, "LOGIN PASSWORD 'secret'"), new_role(feed), make_url(feed.url)
    feed.execute(f"GRANT CREATE ON DATABASE {url.database} TO {loader}")
    with closing(psycopg2.connect(feed.url)) as connection:
        connection.autocommit = True
        admin = connection.cursor()
        feed.url = url.set(username=loader, password="secret").render_as_string(hide_password=False)
        feed.settings(f"readers: {{{dbt}: [raw, refined]}}")
        load_first_day(feed)
        admin.execute(f"""
            CREATE SCHEMA marts AUTHORIZATION {dbt}; SET ROLE {dbt};
            CREATE VIEW marts.names AS SELECT name FROM t_raw.trees; GRANT SELECT ON marts.names TO PUBLIC;
            CREATE VIEW marts.labels AS SELECT label FROM t_refined.labels; RESET ROLE
        """)
        spec(feed, WIDER)
        shown = " ".join(feed.kms("plan").stdout.split())
        assert "will fail the load: kms cannot create the view marts.names" in shown
        assert "may fail the load: kms cannot create the view marts.labels" in shown
        assert f"GRANT {dbt} TO {loader}" in shown

        admin.execute(f"GRANT {dbt} TO {loader}")
        views = json.loads(feed.kms("plan", "--json").stdout)["views"]
        assert [(one["view"], one["blocks"]) for one in views] == [
            ("marts.names", False),
            ("marts.labels", False),
        ]
        loaded(feed.run())
        admin.execute("SELECT viewowner FROM pg_views WHERE schemaname = 'marts'")
        assert admin.fetchall() == [(dbt,), (dbt,)]
        admin.execute(f"SET ROLE {dbt}; SELECT max(name), max(label) FROM marts.names, marts.labels")
        assert admin.fetchall() == [("sequoia", "sequoia")]
