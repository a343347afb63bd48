"""Periods of each length as partitions, and which of them depend on each other."""

from datetime import UTC, datetime
from itertools import product

import dagster as dg
import pytest
from dagster._core.asset_graph_view.asset_graph_view import AssetGraphView

from kms_pipeline import build_definitions
from kms_pipeline.defs.partitions import partition_key, partitions_of, period_of
from kms_pipeline.planning.gate import awaited
from kms_pipeline.spec.project import load_project
from kms_pipeline_tests.defs.site import key

EVERY = ["hour", "day", "week", "month", "quarter", "year"]


def write_topic(root, name, options):
    (root / "topics").mkdir(exist_ok=True)
    (root / f"topics/{name}.yaml").write_text(
        f"{{topic: {name}, {options}, workflows: {{n: {{sql: SELECT 1 AS n}}}}}}"
    )
    return load_project(root).graph(name).topic


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ("every: week, start: 2022-04-03, end: 2022-04-12", ["2022-04-03", "2022-04-10"]),
        ("every: week, start: 2022-04-06, end: 2022-04-13, lag: 0", ["2022-04-06", "2022-04-13"]),
        ("every: month, start: 2021-12, end: 2022-02, lag: 5", ["2021-12-01", "2022-01-01", "2022-02-01"]),
        ("every: quarter, start: 2021-Q4, end: 2022-Q1", ["2021-10-01", "2022-01-01"]),
        ("every: year, start: 2020, end: 2021", ["2020-01-01", "2021-01-01"]),
        ("every: hour, start: 2022-03-27T01, end: 2022-03-27T03", ["2022-03-27T01", "2022-03-27T03"]),
        (
            "every: hour, start: 2022-10-30T01, end: 2022-10-30T03",
            ["2022-10-30T01", "2022-10-30T02", "2022-10-30T02+0100", "2022-10-30T03"],
        ),
    ],
)
def test_each_period_is_one_partition_that_is_named_by_its_start(tmp_path, options, keys):
    topic = write_topic(tmp_path, "t", f"timezone: Europe/Berlin, {options}")
    periods = topic.calendar.between(topic.start, topic.end)
    assert partitions_of(topic).get_partition_keys() == keys == list(map(partition_key, periods))
    assert [period_of(topic, name) for name in keys] == periods


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/Santiago"])
@pytest.mark.parametrize("every", EVERY)
def test_each_period_that_is_due_has_its_partition(tmp_path, zone, every):
    """Santiago's clocks change at midnight, on 3 April and 11 September."""
    for lag in [""] if every == "hour" else ["lag: 0,", "lag: 1,", "lag: 3,"]:
        topic = write_topic(tmp_path, "t", f"every: {every}, timezone: {zone}, {lag} start: 2020-01-05")
        for moment in ["2022-04-03T03:40", "2022-04-03T04:40", "2022-09-11T05:40", "2022-12-31T12:00"]:
            now = datetime.fromisoformat(moment).replace(tzinfo=UTC)
            due = topic.last_due_day(now)
            with dg.partition_loading_context(effective_dt=now):
                assert partitions_of(topic).has_partition_key(partition_key(due))
                assert not partitions_of(topic).has_partition_key(partition_key(topic.calendar.next(due, 2)))


def parents(root, earlier, later):
    """For some periods of the later topic: those of the earlier one that it waits for, and Dagster's parents."""
    first = write_topic(root, "a", f"{earlier}, start: 2021-01-04, end: 2023-01-31")
    second = write_topic(root, "b", f"{later}, start: 2022-01-03, end: 2022-12-31, after: [a]")
    definitions = build_definitions(root)
    dg.Definitions.validate_loadable(definitions)
    view = AssetGraphView.for_test(definitions)
    for moment in ["2022-01-31T23", "2022-02-01T00", "2022-03-31T22", "2022-07-03T23", "2022-12-31T23"]:
        period = second.calendar.period(datetime.fromisoformat(moment))
        own = view.get_subset_from_partition_keys(
            key("n", "b"), partitions_of(second), {partition_key(period)}
        )
        yield (
            first.calendar.between(*awaited(second, first, period)),
            view.compute_parent_subset(key("n", "a"), own),
        )


@pytest.mark.parametrize(
    ("earlier", "later"), [pair for pair in product(EVERY, EVERY) if pair != ("hour", "year")]
)
def test_a_partitions_parents_include_the_periods_that_it_waits_for(tmp_path, earlier, later):
    zone = "timezone: Europe/Berlin"
    nested = EVERY.index(earlier) <= EVERY.index(later) and earlier != "week"
    exact = nested or (earlier, later) in [("week", "day"), ("day", "hour"), ("quarter", "month")]
    for wanted, found in parents(tmp_path, f"every: {earlier}, {zone}", f"every: {later}, {zone}"):
        keys, wanted = found.expensively_compute_partition_keys(), set(map(partition_key, wanted))
        assert wanted <= keys
        assert len(keys - wanted) <= (0 if exact else 2)


def test_across_time_zones_a_partition_depends_on_the_same_period_or_else_on_all(tmp_path):
    for wanted, found in parents(tmp_path, "every: month, timezone: Asia/Tokyo", "every: month"):
        assert found.expensively_compute_partition_keys() == set(map(partition_key, wanted))
    for _, found in parents(tmp_path, "every: month, timezone: Asia/Tokyo", "every: day"):
        assert found.size == 25
