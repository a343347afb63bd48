"""What `kms dbt sources` prints, and what its queries find in the log."""

from datetime import UTC, datetime

import pytest
import yaml

from kms_pipeline.cli.dbt import describe_sources
from kms_pipeline_tests.feed import day, loaded

TABLE = "file: 'a_{date}.csv', key: [id], delivery: delta, columns: {id: integer}"


def configs(document):
    return {
        f"{one['name']}.{table['name']}": table["config"]
        for one in document["sources"]
        for table in one["tables"]
    }


def config(feed, table="t_raw.a"):
    return configs(describe_sources([feed.graph()]))[table]


def late_from(feed, table="t_raw.a"):
    return feed.value(config(feed, table)["loaded_at_query"])


def midnight(number):
    return datetime.combine(day(number), datetime.min.time(), UTC)


def test_it_names_each_table_with_its_asset_and_needs_no_database(feed):
    from kms_pipeline.defs.specs import asset_key

    feed.topic(f"""
        tables:
          a: {{{TABLE}, history: true, refined: {{}}}}
          "no": {{{TABLE}, enabled: false}}
        workflows:
          totals: {{sql: SELECT count(*) FROM t_raw.a, subtopic: a}}
          export: {{command: ["true"]}}
    """)
    feed.topic(f"tables: {{a: {{{TABLE}}}}}", name="other")
    graph = feed.graph()
    feed.write("kms.yaml", "")
    found = configs(yaml.safe_load(feed.kms("dbt", "sources", "t").stdout))
    assert not (feed.root / ".kms").exists()
    workflows = {
        "t_raw.a": "raw/a",
        "t_raw.a_hist": "raw/a",
        "t_raw.no": "raw/no",
        "t_refined.a": "refined/a",
        "t_refined.totals": "totals",
    }
    assert {table: one["meta"]["dagster"]["asset_key"] for table, one in found.items()} == {
        table: list(asset_key(graph[name]).path) for table, name in workflows.items()
    }
    assert found["t_raw.no"]["freshness"] is None


@pytest.mark.parametrize(
    "calendar",
    [
        "start: 2022-03-25",
        "start: 2022-03-25, lag: 0, deadline: '18:30', timezone: Europe/Berlin",
        "start: 2022-03-09, every: week, lag: 2, timezone: America/New_York",
        "start: 2022-01, every: month, lag: 3, deadline: '09:00', timezone: Europe/Berlin",
        "start: 2021-Q4, every: quarter, lag: 45",
        "start: 2019-01-01, every: year",
        "start: 2022-10-30T01, every: hour, deadline: 20m, timezone: Europe/Berlin",
    ],
)
def test_a_table_is_late_from_the_deadline_of_its_next_period(feed, calendar):
    table = "file: 'a_{date:%Y%m%d%H%z}.csv', key: [id], delivery: delta, columns: {id: integer}"
    table = table if "hour" in calendar else TABLE
    feed.write("topics/t.yaml", f"{{topic: t, settle: 0, {calendar}, tables: {{a: {{{table}}}}}}}")
    topic = feed.graph().topic
    feed.period = lambda number: topic.calendar.next(topic.start, number - 1)
    feed.plan(until=1)
    for number in (1, 2, 3):
        period = feed.period(number)
        assert late_from(feed) == topic.deadline_of(period)
        # The same row each time: a delivery that changes nothing counts too.
        feed.write(
            f"deliveries/a_{period.strftime('%Y%m%d%H%z') if 'hour' in calendar else period}.csv", "id\n1\n"
        )
        loaded(feed.run(until=number))


def test_weekends_and_holidays_are_not_owed(feed):
    feed.topic(f"holidays: DE\ntables: {{a: {{{TABLE}, days: business, start: {day(11)}, refined: {{}}}}}}")
    feed.deliver("a", 11, "id", "1")
    loaded(feed.run(until=12))  # Good Friday
    assert late_from(feed) == late_from(feed, "t_refined.a") == midnight(17)
    loaded(feed.run(until=15))  # Easter Monday
    assert late_from(feed) == late_from(feed, "t_refined.a") == midnight(18)


def test_a_delivery_that_may_be_missed_only_warns_until_the_next_one_comes(feed):
    feed.topic(f"tables: {{a: {{{TABLE}, missing: skip, refined: {{}}}}}}")
    feed.deliver("a", 1, "id", "1")
    feed.deliver("a", 4, "id", "1")
    loaded(feed.run(until=3))
    assert late_from(feed) == late_from(feed, "t_refined.a") == midnight(4)
    assert list(config(feed)["freshness"]) == ["warn_after"]
    loaded(feed.run(until=4))
    assert late_from(feed) == midnight(7)


def test_a_skip_counts_a_failure_and_a_rewind_do_not_and_an_ended_table_is_never_late(feed):
    feed.topic(f"tables: {{a: {{{TABLE}}}}}\nworkflows: {{n: {{sql: SELECT count(*) FROM t_raw.a}}}}", days=3)
    feed.deliver("a", 1, "id", "1")
    feed.deliver("a", 2, "another", "1")
    feed.deliver("a", 3, "id", "1")
    assert feed.run().problems
    assert late_from(feed) == late_from(feed, "t_refined.n") == midnight(4)
    loaded(feed.skip("a", 2))
    assert late_from(feed) == midnight(5)
    loaded(feed.run())
    assert late_from(feed).year == late_from(feed, "t_refined.n").year == 9999
    feed.rewind(1)
    assert late_from(feed) <= midnight(4)


def test_a_table_that_comes_on_any_day_is_fresh_while_its_source_is_checked(feed):
    feed.topic(f"tables: {{a: {{{TABLE}, days: any}}}}")
    feed.deliver("a", 1, "id", "1")
    loaded(feed.run(until=20))
    assert late_from(feed) == midnight(23)
