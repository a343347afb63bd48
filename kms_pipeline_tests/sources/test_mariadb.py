"""A real MariaDB that runs in UTC, read by a topic in Berlin."""

from datetime import UTC, date, datetime, timedelta

import pytest
from sqlalchemy import NullPool, create_engine

from kms_pipeline.sources.database import check
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.servers import mariadb
from kms_pipeline_tests.sources.test_query import part_of, rows_of, shop_with

EVENTS = "SELECT id, stamped, clock FROM events WHERE {0} >= :start AND {0} < :end ORDER BY id"


@pytest.fixture(scope="module")
def url():
    """One event for each hour of 2022: its moment as a TIMESTAMP, and the same digits as a DATETIME."""
    with mariadb() as url, create_engine(url, poolclass=NullPool).begin() as connection:
        for statement in (
            "CREATE TABLE events AS SELECT seq AS id, '2022-01-01' + INTERVAL seq HOUR AS digits FROM seq_0_to_8759",
            "ALTER TABLE events ADD stamped TIMESTAMP NULL, ADD clock DATETIME",
            "UPDATE events SET stamped = digits, clock = digits",
            "CREATE TABLE kinds (paid BIT(1), flags BIT(9), opens TIME, took TIME(1), price DECIMAL(30,20))",
            "INSERT INTO kinds VALUES (1, 257, '09:05', '-30:00:01.5', 1.234), (0, NULL, NULL, NULL, NULL)",
            "COMMIT",
        ):
            connection.exec_driver_sql(statement)
        yield url


def moment_of(id_):
    return datetime(2022, 1, 1, tzinfo=UTC) + timedelta(hours=int(id_))


def test_a_timestamp_arrives_as_the_same_moment_in_the_right_day(feed, url):
    query = f"{{url: '{url.replace('+pymysql', '')}', sql: '{EVENTS.format('stamped')}'}}"
    columns = "{id: bigint, stamped: timestamptz}"
    feed.topic(
        f"timezone: Europe/Berlin\ntables: {{events: {{query: {query}, columns: {columns}}}}}",
        days=1,
    )
    loaded(feed.run())
    rows = feed.rows("SELECT id, stamped FROM t_raw.events ORDER BY id")
    assert (len(rows), rows[0][1]) == (24, datetime(2022, 4, 3, 22, tzinfo=UTC))
    assert all(stamped == moment_of(id_) for id_, stamped in rows)


@pytest.mark.parametrize(
    ("every", "period", "hours"),
    [
        ("day", "2022-03-27", 23),
        ("day", "2022-10-30", 25),
        ("month", "2022-10", 745),
        ("hour", "2022-10-30T02+02:00", 1),
        ("hour", "2022-10-30T02+01:00", 1),
    ],
)
def test_a_period_in_which_the_clocks_change_gets_exactly_its_timestamps(tmp_path, url, every, period, hours):
    shop = shop_with(tmp_path, url, EVENTS.format("stamped"), every=every, id="text", stamped="timestamptz")
    period = shop.topic.calendar.read(period)[0]
    rows, start = rows_of(shop, period), shop.topic.calendar.window(period)[0].astimezone(UTC)
    assert [moment_of(id_) for id_, _ in rows] == [start + timedelta(hours=n) for n in range(hours)]
    assert all(datetime.fromisoformat(stamped) == moment_of(id_) for id_, stamped in rows)


def test_a_datetime_is_a_time_on_the_topics_clock_and_a_timestamp_column_gets_that_clock(tmp_path, url):
    shop = shop_with(tmp_path, url, EVENTS.format("clock"), clock="timestamp", stamped="timestamp")
    rows = [tuple(map(datetime.fromisoformat, row)) for row in rows_of(shop, date(2022, 3, 27))]
    assert [clock for clock, _ in rows] == [datetime(2022, 3, 27, hour) for hour in range(24)]
    assert [stamped.hour for _, stamped in rows[:3]] == [1, 3, 4]


def test_an_end_that_could_be_either_is_refused_only_when_the_clocks_change(tmp_path, url):
    shop = shop_with(tmp_path, url, "SELECT id FROM events WHERE stamped < :end AND clock < :end LIMIT 1")
    assert rows_of(shop, date(2022, 3, 26)) == [("0",)]
    with pytest.raises(KmsError, match="clocks change in this period"):
        part_of(shop, date(2022, 3, 27))


def test_bits_times_and_decimals_arrive_as_they_are_stored(tmp_path, url):
    columns = {
        "paid": "boolean",
        "flags": "integer",
        "opens": "time",
        "took": "text",
        "price": "numeric(4,3)",
    }
    first, second = rows_of(shop_with(tmp_path, url, "SELECT * FROM kinds", **columns))
    assert (first[0][0], second[0][0]) in [("t", "f"), ("1", "0")]
    assert (*first[1:4], float(first[4])) == ("257", "09:05:00", "-30:00:01.500000", 1.234)


@pytest.mark.parametrize(
    ("sql", "error", "message"),
    [
        ("SELECT idd FROM events", KmsError, "failed: Unknown column 'idd'.*Correct its 'sql'"),
        ("SELECT id FROM event", KmsError, "failed: Table 'crm.event' doesn't exist"),
        ("KILL CONNECTION_ID()", TransientError, "was cut short"),
        (
            "SET STATEMENT max_statement_time = 0.01 FOR SELECT sum(a.id * b.id) FROM events a, events b",
            TransientError,
            "its database's max_statement_time",
        ),
    ],
)
def test_a_mistake_is_told_from_an_outage(tmp_path, url, sql, error, message):
    with pytest.raises(KmsError, match=message) as failure:
        part_of(shop_with(tmp_path, url, sql))
    assert failure.type is error


@pytest.mark.parametrize("sql", ["SELECT sleep(3600) AS id", "SELECT seq AS id FROM seq_1_to_9000000000"])
def test_a_slow_query_is_cancelled(tmp_path, url, sql):
    with pytest.raises(TransientError, match=r"took more than 0\.1 seconds"):
        part_of(shop_with(tmp_path, url, sql), timeout=0.1)


def test_a_check_finds_a_wrong_column_and_a_wrong_database(tmp_path, url):
    for address, message in [(url, "Unknown column 'idd'"), (f"{url}x", "refused.*Unknown database 'crmx'")]:
        shop = shop_with(tmp_path, address, "SELECT idd FROM events WHERE stamped < :end")
        with pytest.raises(KmsError, match=message):
            check(shop.project, shop.topic, "orders")
