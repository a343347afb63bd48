"""Steps and tables in topics whose period is not a day."""

from datetime import UTC, date, datetime

from kms_pipeline_tests.feed import loaded

HOURS = """
topic: t
every: hour
timezone: Europe/Berlin
start: 2022-10-30T01
end: 2022-10-30T03
settle: 0
tables:
  meters:
    file: "meters_{date:%Y%m%d%H%z}.csv"
    key: [id]
    delivery: delta
    history: true
    filter: ":start < :end"
    columns: {id: integer, level: integer, read_on: {type: date, value: day}}
    rules: {high: {sql: "select id from changed where level > 2 and _period_start = :start"}}
    metrics: {seconds: "extract(epoch from :end - :start)"}
    refined: {columns: {until: ":end"}}
workflows:
  levels: {sql: "select sum(level) as total from t_raw.meters"}
  bounds: {command: [sh, -c, 'echo "$KMS_DAY $KMS_START $KMS_END" >> bounds']}
"""


def at(hour):
    return datetime(2022, 10, 30, hour, tzinfo=UTC)


def test_hours_keep_their_rows_apart_on_the_day_when_clocks_go_back(feed):
    feed.write("topics/t.yaml", HOURS)
    topic = feed.graph().topic
    feed.period = lambda number: topic.calendar.next(topic.start, number - 1)
    for level, name in enumerate(["01+0200", "02+0200", "02+0100", "03+0100"], start=1):
        feed.write(f"deliveries/meters_20221030{name}.csv", f"id,level\n1,{level}\n")
    loaded(feed.run())
    assert (feed.root / "bounds").read_text().splitlines()[1] == (
        "2022-10-30 2022-10-30T02:00:00+02:00 2022-10-30T02:00:00+01:00"
    )
    feed.write("deliveries/meters_2022103002+0100.csv", "id,level\n1,2\n2,5\n")
    [correction] = loaded(feed.run_days(3)).corrections
    assert {period for _, period in correction.replayed} == {feed.period(3), feed.period(4)}
    assert correction.changed_rows[feed.graph()["raw/meters"], feed.period(3)] == 2
    assert feed.rows(
        "SELECT level, valid_from, valid_to FROM t_raw.meters_hist WHERE level > 1 ORDER BY 1"
    ) == [
        (2, at(0), at(2)),
        (4, at(2), None),
        (5, at(1), None),
    ]
    assert feed.rows(
        "SELECT read_on, _data_date, _period_start, until FROM t_refined.meters WHERE id = 2"
    ) == [(date(2022, 10, 30), date(2022, 10, 30), at(1), at(2))]
    assert feed.rows("SELECT total FROM t_refined.levels ORDER BY _period_start") == [(1,), (2,), (7,), (9,)]
    assert feed.rows("SELECT hour, row_key FROM etl.findings ORDER BY 1") == [(3, "2"), (4, "1")]
    assert feed.rows("SELECT DISTINCT value FROM etl.monitoring_log WHERE key = 'seconds'") == [(3600,)]


def test_a_month_is_named_by_its_first_day_and_bounded_by_start_and_end(feed):
    feed.topic(
        "every: month\nend: 2022-05\n"
        "workflows: {days: {sql: 'select :day as first, :end::date - :start::date as days'}}"
    )
    loaded(feed.run())
    assert feed.rows("SELECT first, days, _data_date FROM t_refined.days ORDER BY 1") == [
        (date(2022, 4, 1), 30, date(2022, 4, 1)),
        (date(2022, 5, 1), 31, date(2022, 5, 1)),
    ]
