"""Warehouses that are set up otherwise than the private cluster."""

import uuid
from contextlib import closing

import pytest
from sqlalchemy import make_url

from kms_pipeline.spec.errors import KmsError
from kms_pipeline_tests.feed import Feed, day, loaded, problem, with_database
from kms_pipeline_tests.servers import pgbouncer

ORDERS = """
    tables:
      orders:
        file: orders_{date}.csv
        key: id
        delivery: delta
        history: true
        columns: {id: bigint, note: varchar(3), extra: {type: jsonb, optional: true}}
        refined: {columns: {loud: upper(note)}}
"""


def configure(feed, **settings):
    """Settings of the database reach a session just as those of a role do."""
    known = {name for (name,) in feed.rows("SELECT name FROM pg_settings")}
    database = make_url(feed.url).database
    feed.execute(
        ";".join(f"ALTER DATABASE {database} SET {k} = '{v}'" for k, v in settings.items() if k in known)
    )
    feed.close()


def load_and_correct(feed):
    feed.topic(ORDERS, days=2)
    feed.deliver("orders", 1, "id,note", "1,a", "2,")
    feed.deliver("orders", 2, "id,note", "2,b")
    loaded(feed.run())
    feed.deliver("orders", 1, "id,note", "1,c", "2,")
    loaded(feed.run_days(1))
    assert feed.rows("SELECT id, loud FROM t_refined.orders ORDER BY id") == [(1, "C"), (2, "B")]


def test_loads_and_corrections_work_through_pgbouncer_in_session_mode(feed, tmp_path):
    with pgbouncer(feed.url, "session") as url, closing(Feed(tmp_path / "pooled", url)) as pooled:
        load_and_correct(pooled)
        pooled.deliver("orders", 2, "id,note", "2,d")
        pooled.kms("run", "t", "--day", day(2))  # Dagster's storage goes through the pooler too.
    assert feed.value("SELECT loud FROM t_refined.orders WHERE id = 2") == "D"
    assert feed.rows("SELECT status FROM dagster.runs") == [("SUCCESS",)]


@pytest.mark.parametrize(("mode", "settings"), [("transaction", ""), ("statement", "server_round_robin = 1")])
def test_a_pooler_that_shares_sessions_is_refused(feed, tmp_path, mode, settings):
    with pgbouncer(feed.url, mode, settings) as url, closing(Feed(tmp_path / "pooled", url)) as pooled:
        pooled.topic(ORDERS, days=1)
        with pytest.raises(KmsError, match=r"pooler in transaction or statement mode.*pool_mode = session"):
            pooled.run()
    assert feed.value("SELECT to_regnamespace('etl')") is None


def test_the_workflows_timeout_decides_and_not_the_servers(feed):
    configure(feed, statement_timeout="300ms", transaction_timeout="300ms", lock_timeout="1ms")
    feed.topic(
        """
        workflows:
          slow: {sql: "SELECT current_setting('lock_timeout') AS waits FROM pg_sleep(0.4)", timeout: 1h}
          endless: {sql: "SELECT 1 AS one FROM pg_sleep(3600)", timeout: 1s}
        """,
        days=1,
    )
    assert "its timeout of 1 s" in problem(feed.run(), "endless", 1)
    assert feed.rows("SELECT waits FROM t_refined.slow") == [("0",)]


def test_unusual_settings_change_no_row(feed):
    configure(
        feed,
        default_transaction_isolation="serializable",
        quote_all_identifiers="on",
        transform_null_equals="on",
        array_nulls="off",
        IntervalStyle="iso_8601",
        DateStyle="German",
        search_path="nowhere",
    )
    load_and_correct(feed)
    assert feed.state() == feed.clean_load()


def test_a_read_only_role_is_told_which_setting_stops_it(feed):
    feed.topic(ORDERS, days=1)
    configure(feed, default_transaction_read_only="on")
    with pytest.raises(KmsError, match="default_transaction_read_only"):
        feed.run()


@pytest.fixture
def encoded(feed, tmp_path, request):
    name = f"encoded_{uuid.uuid4().hex}"
    feed.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{request.param}' LOCALE 'C'")
    with closing(Feed(tmp_path / "encoded", with_database(feed.url, name))) as other:
        yield other
    feed.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize("encoded", ["LATIN1"], indirect=True)
def test_a_reject_with_such_a_character_is_logged_with_an_escape(encoded):
    encoded.topic(ORDERS, days=1)
    encoded.deliver("orders", 1, "id,note", *(f"{n},a" for n in range(300)), "€,ä")
    loaded(encoded.run())
    assert encoded.rows("SELECT line, record FROM etl.rejects") == [(302, r"\u20ac,ä")]


@pytest.mark.parametrize(
    ("encoded", "row", "cause"),
    [
        ("LATIN1", "2,5 €,", "encoding is LATIN1, which cannot store the character U+20AC EURO SIGN"),
        ("SQL_ASCII", "2,5 €,", "encoding is SQL_ASCII, in which a length counts bytes"),
        ("SQL_ASCII", r'2,,"[""\u20ac""]"', "encoding is SQL_ASCII"),
    ],
    indirect=["encoded"],
)
def test_a_character_that_the_database_cannot_store_names_its_encoding(encoded, row, cause):
    encoded.topic(ORDERS, days=2)
    encoded.deliver("orders", 1, "id,note,extra", "1,ä,")
    encoded.deliver("orders", 2, "id,note,extra", *(f"{n},a," for n in range(3, 300)), row)
    assert cause in problem(encoded.run(), "stage/orders", 2)
    assert encoded.rows("SELECT note FROM t_raw.orders") == [("ä",)]
    assert encoded.statuses("stage/orders") == ["success", "failed"]
