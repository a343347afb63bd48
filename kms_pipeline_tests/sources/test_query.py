import json
import sqlite3
from contextlib import closing
from datetime import date

import psycopg2
import pytest
from sqlalchemy import make_url

from kms_pipeline import parse
from kms_pipeline.sources.database import check, fetch
from kms_pipeline.sources.row_file import BATCH_ROWS
from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.storage.shop import D1, Shop


def shop_with(root, url, sql, *, every="day", **columns):
    query, topic = {"url": url, "sql": sql}, {"timezone": "Europe/Berlin", "every": every}
    return Shop(root, topic=topic, query=query, columns=columns or {"id": "text"})


def part_of(shop, day=D1, timeout=None):
    return fetch(shop.project, shop.topic, "orders", day, timeout)


def rows_of(shop, day=D1):
    """What the parser makes of the archived file, without the line numbers."""
    part, rows = part_of(shop, day), []
    with shop.archive.open(part) as path:
        for batch in parse.read(path, part.name, shop.table, day=day, timezone=shop.topic.timezone):
            assert batch.rejects == []
            rows += [tuple(row[name] for name in shop.table.columns) for row in batch.rows.to_pylist()]
    return rows


def execute(url, statement, values=None):
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchone() if cursor.description else None


def test_values_of_every_type_arrive_unchanged(tmp_path, database_url):
    values = [
        ("numeric", "1.234"),
        ("numeric", "123456789012345678901234567890.123456789012345678901234567890"),
        ("numeric", "0.00000001"),
        ("bigint", "-9223372036854775808"),
        ("double", "0.30000000000000004"),
        ("double", "1e-300"),
        ("boolean", "false"),
        ("date", "2022-01-02"),
        ("time", "23:59:59.999999"),
        ("timestamp", "2022-10-30 02:30:00.5"),
        ("timestamptz", "2022-10-30 02:30:00+02"),
        ("timestamptz", "2022-10-30 02:30:00+01"),
        ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("jsonb", '{"price": 0.12345678901234567890123, "tags": ["ä", null]}'),
        ("text", 'NULL, "quoted";\nand more'),
    ]
    casts = [f"%s::{'float8' if type_ == 'double' else type_}" for type_, _ in values]
    sql = "SELECT " + ", ".join(f"{cast} AS c{n}" for n, cast in enumerate(casts))
    sql %= tuple(f"'{text}'" for _, text in values)
    shop = shop_with(tmp_path, database_url, sql, **{f"c{n}": kind for n, (kind, _) in enumerate(values)})
    (row,) = rows_of(shop)
    for cast, (_, sent), arrived in zip(casts, values, row, strict=True):
        assert execute(database_url, f"SELECT {cast} = {cast}", (sent, arrived)) == (True,), sent


def test_a_decimal_comma_in_one_text_column_does_not_change_the_real_numbers(tmp_path, database_url):
    sql = "SELECT kg, kg::float8 AS km, '1,5' AS price FROM (VALUES (1.234), (-20), (NULL)) AS t (kg)"
    rows = rows_of(shop_with(tmp_path, database_url, sql, kg="numeric", km="double", price="numeric"))
    numbers = [[value and float(value) for value in row] for row in rows]
    assert numbers == [[1.234, 1.234, 1.5], [-20, -20, 1.5], [None, None, 1.5]]


def test_the_window_is_the_day_in_the_topics_zone_also_when_the_clocks_change(tmp_path, database_url):
    sql = """
        SELECT count(*) AS hours, :start::date AS day, ':end 100%' ~ '(?:end) 100%' AS untouched
        FROM generate_series('2022-03-20'::timestamptz, '2022-04-05', '1 hour') AS moment  -- :start
        WHERE moment >= :start AND moment < :end;
    """
    shop = shop_with(tmp_path, database_url, sql, hours="text", day="text", untouched="text")
    assert rows_of(shop, date(2022, 3, 27)) == [("23", "2022-03-27", "true")]


def test_the_same_rows_give_the_same_part_and_other_rows_another(tmp_path, database_url):
    execute(database_url, f"CREATE TABLE t AS SELECT generate_series(0, {2 * BATCH_ROWS}) AS id")
    shop = shop_with(tmp_path, database_url, "SELECT id FROM t WHERE 'a' LIKE '%' ORDER BY id")
    first = part_of(shop)
    assert rows_of(shop) == [(str(n),) for n in range(2 * BATCH_ROWS + 1)]
    assert shop.archive.versions("shop", "orders") == [(D1, first)]
    execute(database_url, "DELETE FROM t")
    assert rows_of(shop) == []
    assert len(shop.archive.versions("shop", "orders")) == 2


def test_another_kind_of_database_is_found_from_the_project(tmp_path):
    moments = ["2022-03-31 23:59:59", "2022-04-01", "2022-04-01T23:59:59", "2022-04-02 00:00:00"]
    sql = "SELECT key AS id FROM t WHERE value >= :start AND value < :end"
    shop = shop_with(tmp_path, "sqlite:///crm.db", sql)
    with pytest.raises(TransientError, match=r"there is no file .*crm\.db"):
        part_of(shop)
    with closing(sqlite3.connect(tmp_path / "crm.db")) as database:
        database.execute("CREATE TABLE t AS SELECT key, value FROM json_each(?)", [json.dumps(moments)])
    assert rows_of(shop) == [("1",), ("2",)]


@pytest.mark.parametrize(
    ("sql", "error", "message"),
    [
        ("SELECT id FROM nowhere", KmsError, 'shop/orders failed: relation "nowhere" does not exist'),
        ("SELECT 1 / (30000 - n) AS id FROM generate_series(1, 30000) n", KmsError, "division by zero"),
        ("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)", TransientError, "was cut short"),
    ],
)
def test_a_query_that_fails_archives_nothing(tmp_path, database_url, sql, error, message):
    shop = shop_with(tmp_path, database_url, sql)
    with pytest.raises(KmsError, match=message) as failure:
        part_of(shop)
    assert (failure.type, shop.archive.versions("shop", "orders")) == (error, [])


def test_a_slow_query_is_cancelled(tmp_path, database_url):
    with pytest.raises(TransientError, match=r"took more than 0\.1 seconds"):
        part_of(shop_with(tmp_path, database_url, "SELECT pg_sleep(3600)"), timeout=0.1)


def test_a_wrong_password_an_outage_and_a_wrong_url_are_told_apart(tmp_path, database_url):
    stranger = make_url(database_url).set(username="stranger", password="swordfish")
    cases = [
        (stranger.render_as_string(hide_password=False), KmsError, "password authentication failed"),
        (f"postgresql://etl:swordfish@/crm?host={tmp_path}", TransientError, "cannot reach its database"),
        ("nosuchdb://etl:swordfish@localhost/crm", KmsError, "no driver for nosuchdb"),
        ("etl:swordfish", UsageError, "'url' should look like"),
    ]
    for url, error, message in cases:
        with pytest.raises(KmsError, match=message) as failure:
            part_of(shop_with(tmp_path, url, "SELECT 1"))
        assert failure.type is error
        assert "swordfish" not in str(failure.value)


def test_arrays_arrive_exactly(tmp_path, database_url):
    arrays = {
        """ARRAY['{"price": 0.12345678901234567890123}', NULL, '"a"']::jsonb[]""": (
            '[{"price": 0.12345678901234567890123}, null, "a"]'
        ),
        "ARRAY[['1.10'], ['12345678901234567890.5']]::json[]": "[[1.10], [12345678901234567890.5]]",
        "ARRAY['1 mon', '1 year 2 days', NULL]::interval[]": '["1 mon", "1 year 2 days", null]',
        "ARRAY['infinity', '2022-04-01']::date[]": '["infinity", "2022-04-01"]',
        "ARRAY['-infinity', '2022-04-01 12:00']::timestamp[]": '["-infinity", "2022-04-01T12:00:00"]',
        "ARRAY['24:00']::time[]": '["24:00:00"]',
        "daterange('2022-04-01', NULL)": "[2022-04-01,)",
    }
    sql = "SELECT " + ", ".join(f"{array} AS c{n}" for n, array in enumerate(arrays))
    shop = shop_with(tmp_path, database_url, sql, **{f"c{n}": "text" for n in range(len(arrays))})
    assert rows_of(shop) == [tuple(arrays.values())]


@pytest.mark.parametrize(
    ("every", "period", "day", "hours"),
    [("hour", "2022-10-30T02+01:00", "2022-10-30", 1), ("month", "2022-10", "2022-10-01", 745)],
)
def test_the_window_is_the_topics_period(tmp_path, database_url, every, period, day, hours):
    sql = "SELECT :day AS day, extract(epoch FROM :end - :start)::int / 3600 AS hours"
    shop = shop_with(tmp_path, database_url, sql, every=every, day="text", hours="text")
    assert rows_of(shop, shop.topic.calendar.read(period)[0]) == [(day, str(hours))]


@pytest.mark.parametrize("every", ["hour", "week"])
def test_on_sqlite_each_row_falls_into_its_own_period(tmp_path, every):
    moments = [
        "2022-04-01",
        "2022-04-01 00:59:59",
        "2022-04-01 01:00:00",
        "2022-04-01 23:00",
        "2022-04-08 00:00:00",
    ]
    with closing(sqlite3.connect(tmp_path / "crm.db")) as database:
        database.execute("CREATE TABLE t AS SELECT value FROM json_each(?)", [json.dumps(moments)])
    sql = "SELECT value AS id FROM t WHERE value >= :start AND value < :end AND :day = date(:start)"
    shop = shop_with(tmp_path, "sqlite:///crm.db", sql, every=every)
    calendar = shop.topic.calendar
    periods = [calendar.next(shop.topic.start, n) for n in (0, 1, 23)]
    expected = (
        [moments[:2], moments[2:3], moments[3:4]] if every == "hour" else [moments[:4], moments[4:], []]
    )
    assert [[value for (value,) in rows_of(shop, period)] for period in periods] == expected


def test_the_sources_own_time_limit_is_named_and_a_timeout_replaces_it(tmp_path, database_url):
    execute(database_url, f"ALTER DATABASE {make_url(database_url).database} SET statement_timeout = '300ms'")
    shop = shop_with(tmp_path, database_url, "SELECT 1 AS id FROM pg_sleep(0.4)")
    with pytest.raises(
        TransientError, match=r"its database's statement_timeout\. Give the table a 'timeout'"
    ):
        part_of(shop)
    assert part_of(shop, timeout=3600).size


def test_the_first_period_that_is_due_takes_all_earlier_rows_too(feed):
    feed.execute(
        "CREATE TABLE crm AS SELECT n AS id, '2022-04-03'::date + n AS sold FROM generate_series(-1, 4) n"
    )
    feed.topic(
        f"""
        tables:
          orders:
            days: [tue, wed]
            query:
              url: {feed.url}
              sql: SELECT id FROM crm WHERE sold = :day
              first: SELECT id FROM crm WHERE sold < :end
            columns: {{id: bigint}}
        """,
        days=3,
    )
    loaded(feed.run())
    loaded(feed.run_days(2, refetch=True))
    by_day = "SELECT _data_date::text, array_agg(id ORDER BY id) FROM t_raw.orders GROUP BY 1 ORDER BY 1"
    assert feed.rows(by_day) == [("2022-04-05", [-1, 0, 1, 2]), ("2022-04-06", [3])]


def test_a_check_finds_a_wrong_name_and_runs_no_query(tmp_path, database_url):
    query = {"url": database_url, "sql": "-- slow\nSELECT pg_sleep(3600), :start;"}
    shop = Shop(tmp_path, query=query)
    check(shop.project, shop.topic, "orders")
    shop = Shop(tmp_path, query=query | {"first": "SELECT * FROM nowhere"})
    with pytest.raises(KmsError, match=r"nowhere.*Correct its 'first'"):
        check(shop.project, shop.topic, "orders")
