"""The example, loaded over Easter: it shows what its summary promises."""

from decimal import Decimal

import pytest

from kms_pipeline.demo.story import SURGE_UPDATES, Story
from kms_pipeline.quality.findings import read_findings
from kms_pipeline_tests.feed import day, loaded

DAYS, REPORTED_DAYS = 15, 2
STORY = Story(day(1), day(DAYS))


@pytest.fixture(scope="module")
def kms(new_example):
    feed = new_example(DAYS)
    loaded(feed.run("kms", until=DAYS))
    loaded(feed.run("planning", until=DAYS))
    loaded(feed.run("reporting", until=REPORTED_DAYS))
    return feed


def days_with(kms, workflow, key):
    where = f"(workflow, key) = ('{workflow}', '{key}') AND value > 0"
    return dict(kms.rows(f"SELECT data_date, value FROM etl.monitoring_log WHERE {where}"))


def test_only_the_surge_is_an_anomaly(kms):
    anomalies = kms.rows("SELECT data_date, workflow, key, value FROM etl.anomalies")
    assert {(when, workflow) for when, workflow, _, _ in anomalies} == {
        (STORY.surge_day, f"{layer}/customers") for layer in ("stage", "raw", "refined")
    }
    assert (STORY.surge_day, "raw/customers", "raw_update_count", SURGE_UPDATES) in anomalies


def test_the_swapped_columns_are_the_only_finding_about_contents(kms):
    with kms.warehouse.session() as session:
        [finding] = read_findings(session, kms.graph("kms"))
    assert (finding.period, finding.text) == (STORY.surge_day, "name and street look swapped")


def test_the_planted_rows_are_the_only_rejects_and_findings(kms):
    rejects = kms.rows("SELECT data_date, table_name, record FROM etl.rejects ORDER BY 1, line")
    assert [(when, table) for when, table, _ in rejects] == [
        (STORY.bad_customer_day, "customers"),
        *[(STORY.bad_orders_day, "orders")] * 3,
    ]
    for (*_, record), fault in zip(
        rejects, ["31.02.1984", "auf Anfrage", "129900", "Basel SBB"], strict=True
    ):
        assert fault in record
    assert kms.rows("SELECT data_date, rule FROM etl.findings ORDER BY 1") == [
        (STORY.negative_price_day, "price_not_negative"),
        (STORY.bad_orders_day, "price_plausible"),
    ]


def test_duplicates_and_test_bookings_are_counted(kms):
    assert days_with(kms, "stage/orders", "stage_duplicate_count") == {STORY.duplicates_day: 2}
    assert days_with(kms, "raw/orders", "raw_duplicate_count") == {STORY.duplicates_day: 1}
    assert list(days_with(kms, "raw/orders", "raw_filter_count").values()) == [2] * DAYS


def test_every_order_reaches_a_customer(kms):
    reached = kms.rows(
        """
        SELECT c._embryo, count(DISTINCT customer_sk), bool_and(o.customer_id = c.customer_id)
        FROM kms_refined.orders o LEFT JOIN kms_raw.customers c USING (customer_sk) GROUP BY 1 ORDER BY 1
        """
    )
    assert reached[0][::2] == (False, True)
    assert reached[1:] == [(True, 3, True), (None, 1, True)]
    assert list(days_with(kms, "raw/orders", "raw_embryo_count").values()) == [3] * DAYS


def test_customers_have_an_age_class_and_a_history(kms):
    classes = dict(kms.rows("SELECT age_class, count(*) FROM kms_refined.customers GROUP BY 1"))
    assert classes.pop("unknown") == 4  # three embryos and the singleton
    assert set(classes) == {"under 27", "27 to 44", "45 to 64", "65 and over"}
    closed = kms.value(f"SELECT count(*) FROM kms_raw.customers_hist WHERE valid_to = '{STORY.surge_day}'")
    assert closed == pytest.approx(SURGE_UPDATES, abs=5)


def test_only_what_is_no_journey_stays_unparsed(kms):
    unparsed = kms.rows("SELECT DISTINCT description FROM kms_refined.orders WHERE start IS NULL ORDER BY 1")
    assert [text.split()[0] for (text,) in unparsed] == [
        "Fahrradkarte",
        "Geschenkkarte",
        "Menü",
        "Sitzplatzreservierung",
    ]
    counted = days_with(kms, "refined/orders", "unparsed_journeys")[day(1)]
    assert counted == kms.value(
        f"SELECT orders FROM reporting_refined.revenue WHERE _data_date = '{day(1)}' AND journey ~ '^no '"
    )


def test_the_second_topic_publishes_each_days_revenue(kms):
    lines = (kms.root / "deliveries" / f"auftraege_{day(1):%Y%m%d}.csv").read_text("utf-8").splitlines()
    booked = sum(Decimal(line.split(";")[-3].replace(",", ".")) for line in lines[1:])
    assert days_with(kms, "revenue", "revenue_eur")[day(1)] == pytest.approx(booked)
    assert 0 < kms.metrics("report", 1, "reporting")["international_share"] < 1
    published = sorted((kms.root / "outbox").iterdir())
    assert [path.name for path in published] == [f"revenue_{day(1)}.csv", f"revenue_{day(2)}.csv"]
    assert kms.metrics("publish", 2, "reporting") == {"published_bytes": published[1].stat().st_size}


def test_revenue_by_city_follows_cancellations_and_the_customers_of_their_time(kms):
    whole = kms.rows(
        """
        SELECT ordered_on, coalesce(city, 'unknown'), sum(price)
        FROM kms_refined.orders AS o LEFT JOIN kms_raw.customers_hist AS c
          ON c.customer_id = o.customer_id AND (ordered_on < valid_to OR valid_to IS NULL)
         AND (ordered_on >= valid_from OR valid_from = (
              SELECT min(valid_from) FROM kms_raw.customers_hist WHERE customer_id = o.customer_id))
        WHERE status = 'booked' GROUP BY 1, 2
        """
    )
    assert set(kms.rows("SELECT ordered_on, city, revenue FROM kms_refined.revenue_by_city")) == set(whole)
    assert list(days_with(kms, "raw/orders", "raw_repoint_count").values()) == [3] * (DAYS - 1)
    assert len(days_with(kms, "revenue_by_city", "sql_update_count")) == DAYS - 1


def test_the_monthly_feed_loads_once_a_month(kms):
    months = kms.rows("SELECT month::text, count(*) FROM planning_raw.budgets GROUP BY 1 ORDER BY 1")
    assert months == [("2022-03-01", 8), ("2022-04-01", 8)]
