"""Findings in a real warehouse: where they show, what `hold` keeps out, and what a replay does."""

import json

import pytest

from kms_pipeline.quality.checks import run_checks
from kms_pipeline.quality.findings import read_findings
from kms_pipeline.spec.errors import KmsError
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.quality.shop import COLUMNS, changed, in_cents, lines, sales

CENTS = "price is about 100 times its usual size"


def shop(feed, days, options="", topic="", **odd):
    """`d8=change` applies the change to the rows of day 8."""
    table = f"file: 'sales_{{date}}.csv', columns: {json.dumps(COLUMNS)}, {options}"
    feed.topic(f"{topic}\ntables: {{sales: {{{table}}}}}", days=days)
    for number in range(1, days + 1):
        feed.deliver("sales", number, *lines(odd.get(f"d{number}", list)(sales(number, 50))))


def found(feed):
    with feed.warehouse.session() as session:
        return [(finding.period, finding.text) for finding in read_findings(session, feed.graph())]


def failing(feed, workflow, number):
    with feed.warehouse.session() as session:
        checks = run_checks(session, feed.graph(), feed.graph()[workflow], day(number))
    return {check.name: check.problems for check in checks if not check.passed}


def rows_in_raw(feed):
    return feed.value("SELECT count(*) FROM t_raw.sales")


def test_without_hold_a_flagged_delivery_loads_and_shows_once(feed):
    shop(feed, 10, d8=in_cents, d10=lambda _: sales(9, 50))
    loaded(feed.run())
    assert rows_in_raw(feed) == 500
    assert found(feed) == [(day(8), CENTS), (day(10), f"the delivery has the same bytes as on {day(9)}")]
    assert ("content_price_size",) in feed.rows(f"SELECT key FROM etl.anomalies WHERE data_date = '{day(8)}'")
    assert feed.metrics("stage/sales", 8)["content_price_size"] > 1000
    assert (failing(feed, "stage/sales", 8), failing(feed, "stage/sales", 9)) == ({"contents": [CENTS]}, {})


def test_hold_keeps_a_delivery_out_until_it_is_accepted_and_then_it_is_normal(feed):
    def doubled(rows):
        return in_cents(sales(rows[0]["id"] // 50, 100))

    shop(feed, 10, "anomalies: normal", "anomalies: {hold: true}", d8=doubled, d9=doubled, d10=doubled)
    message = problem(feed.run(), "raw/sales", 8)
    assert message.startswith(f"the delivery is held, because {CENTS}")
    assert "stage_download_count is 100" in message
    assert "--accept" in message
    assert (rows_in_raw(feed), found(feed)[0]) == (350, (day(8), CENTS))
    loaded(feed.run_days(8, accept=True))
    loaded(feed.run())
    assert (rows_in_raw(feed), {period for period, _ in found(feed)}) == (650, {day(8)})


def test_a_new_file_or_a_skip_ends_a_hold_and_a_bad_correction_is_held_too(feed):
    shop(feed, 9, "anomalies: {hold: true}", d8=in_cents, d9=in_cents)
    assert CENTS in problem(feed.run(), "raw/sales", 8)
    feed.deliver("sales", 8, *lines(sales(8, 50)))
    assert CENTS in problem(feed.run(), "raw/sales", 9)
    loaded(feed.skip("sales", 9))
    assert (rows_in_raw(feed), found(feed)) == (400, [])
    before = feed.state()
    feed.deliver("sales", 8, *lines(in_cents(sales(8, 50))))
    assert CENTS in problem(feed.run_days(8), "raw/sales", 8)
    assert feed.state() == before


def test_a_replay_never_fails_on_what_was_let_in_and_finds_what_a_clean_load_does(feed, clean_load):
    """Day 2 was in cents too, so day 8 looked normal. Once day 2 is corrected, it no longer does."""
    shop(feed, 8, "anomalies: {hold: true}", d2=in_cents, d8=in_cents)
    loaded(feed.run())
    assert found(feed) == []
    shop(feed, 8, "anomalies: {hold: true}", d8=in_cents)
    loaded(feed.run_days(2))
    assert found(feed) == [(day(8), CENTS)]
    loaded(feed.rebuild())
    feed.rewind(7)
    loaded(feed.run_days(8))
    assert (rows_in_raw(feed), found(feed)) == (400, [(day(8), CENTS)])
    shop(feed, 8, d8=in_cents)
    assert feed.state() == clean_load()


def test_columns_chooses_what_is_profiled(feed):
    shop(feed, 1, "anomalies: {columns: [price]}")
    loaded(feed.run())
    columns = {key.split("_")[1] for key in feed.metrics("stage/sales", 1) if key.startswith("content_")}
    assert columns == {"rows", "copies", "price"}
    shop(feed, 2, "anomalies: {columns: false}")
    loaded(feed.run())
    assert not [key for key in feed.metrics("stage/sales", 2) if key.startswith("content_")]


@pytest.mark.parametrize(
    ("options", "topic", "message"),
    [
        ("anomalies: {columns: [prize]}", "", "no column 'prize'. Did you mean 'price'"),
        ("", "anomalies: {columns: [prize]}", "no column 'prize'. Did you mean 'price'"),
        ("anomalies: {enabled: false, hold: true}", "", "'hold' has nothing to go by"),
    ],
)
def test_options_that_cannot_work_are_refused(feed, options, topic, message):
    shop(feed, 1, options, topic)
    with pytest.raises(KmsError, match=message):
        feed.graph()


def test_a_past_without_profiles_raises_no_alarm_and_the_backtest_reads_it_from_the_archive(feed):
    shop(feed, 9, "anomalies: false", d9=in_cents)
    loaded(feed.run())
    result = feed.kms("backtest", "--table", "t/sales")
    assert result.stdout == f"{day(9)}  {CENTS}\n"
    assert "Flagged 1 of the 2 deliveries" in result.stderr
    shop(feed, 10, "anomalies: {hold: true}", d9=in_cents)
    loaded(feed.run())
    assert found(feed) == []
    periods = json.loads(feed.kms("backtest", "--table", "t/sales", "--json").stdout)
    assert [(one["period"], one["findings"]) for one in periods[-2:]] == [
        (str(day(9)), [CENTS]),
        (str(day(10)), []),
    ]


def test_own_metrics_defaults_and_filtered_rows_are_forecast_too(feed):
    options = "filter: weight > 0, metrics: {loss: -sum(price)}"
    shop(
        feed,
        8,
        options,
        d8=lambda rows: changed(rows, weight=lambda row: 700 * (row["id"] % 5 == 0), channel=lambda _: None),
    )
    spec = (feed.root / "topics/t.yaml").read_text()
    feed.write("topics/t.yaml", spec.replace('"channel": "text"', "channel: {type: text, default: web}"))
    loaded(feed.run())
    assert failing(feed, "stage/sales", 8)["rejects"][0].startswith("stage_default_count is 50")
    raw = failing(feed, "raw/sales", 8)
    assert "raw_filter_count is 40" in raw["inserts"][-1]
    assert raw["metrics"][0].startswith("loss is -2")
