"""Each option works with each other one, or the spec is refused with the reason.

A case has as many options as go together, chosen to hold pairs that no earlier case had. The first runs by
default. With KMS_TEST_PAIRS=50 they run until all pairs have been tried.
"""

import os
import random
import re
from contextlib import closing
from datetime import date
from itertools import combinations, islice

import pytest

from kms_pipeline.runner.adoption import adopt
from kms_pipeline.spec.errors import SpecError
from kms_pipeline.spec.project import load_project
from kms_pipeline.steps.base import Listener
from kms_pipeline_tests.erasure.people import MARKER, erase, places_of
from kms_pipeline_tests.feed import Feed, differences, loaded, with_database
from kms_pipeline_tests.pairs.project import OPTIONS, PLAIN, TRANSPORT, Project

ERASED = 3
REFUSED = {
    **{(("every", every), ("days", "business")): "has no weekdays" for every in OPTIONS["every"][2:]},
    **{(("format", "fetch"), ("name", name)): "takes the place of 'file'" for name in OPTIONS["name"][1:]},
    **{(("format", "fetch"), ("control", control)): "go with 'file'" for control in OPTIONS["control"][1:]},
    (("format", "fetch"), ("convert", "cat")): "go with 'file'",
    (("reference", "topic"), ("derived", "follows")): "names tables of the same topic",
}
REFUSED_AT_LOAD = (("format", "parquet"), ("control", "trailer"))


def cases():
    choose, refused = random.Random(1), {*map(frozenset, [*REFUSED, REFUSED_AT_LOAD])}
    values = [(name, value) for name in OPTIONS for value in OPTIONS[name]]
    pairs = [frozenset(pair) for pair in combinations(values, 2) if pair[0][0] != pair[1][0]]
    untried = [pair for pair in pairs if pair not in refused]
    while untried:
        case, left = set(choose.choice(untried)), set(untried)
        for name in choose.sample(sorted(OPTIONS.keys() - dict(case).keys()), len(OPTIONS) - 2):
            added = {
                (name, value): {frozenset({(name, value), other}) for other in case}
                for value in choose.sample(OPTIONS[name], len(OPTIONS[name]))
            }
            allowed = (one for one in added if not added[one] & refused)
            case.add(max(allowed, key=lambda one, added=added, left=left: len(added[one] & left)))
        untried = [pair for pair in untried if not pair <= case]
        yield {name: value for name, value in sorted(case, key=str) if value != PLAIN[name]}


def delivery(seed):
    """People with a repeated key and a bad row, and their sales. Nobody is alone in a team."""
    choose = random.Random(seed)

    def some_day():
        return date(2001, 4, choose.randrange(1, 9))

    people = [
        [
            key,
            MARKER if key == ERASED else "Somebody",
            key % 2,
            some_day(),
            choose.randrange(4),
            choose.randrange(1, 9),
        ]
        for key in [*choose.sample(range(1, 9), 6), choose.randrange(1, 9), 11, 12]
    ]
    people.append([13, "Nobody", 1, "never", 0, 2])
    return people, [[key, some_day(), key % 10] for key in choose.sample(range(1, 16), 7)]


def adopt_people(project):
    feed = project.feed
    feed.execute(
        f"CREATE TABLE old AS SELECT id, CASE id WHEN {ERASED} THEN '{MARKER}' ELSE 'Somebody' END AS name, "
        "id % 2 AS team, date '2001-01-01' AS since, 0 AS seq, 2 AS boss FROM generate_series(2, 5) AS id"
    )
    adopt(feed.warehouse, feed.graph()[f"raw/{project.table}"], "public.old", None, Listener())
    feed.execute("DROP TABLE old")


def state(project):
    feed = project.feed
    found = feed.state()
    found["rejects"] = [len(found["rejects"])]
    target = "people_hist AS p ON version_sk" if project.has_time else "people AS p ON person_sk"
    found["pointers"] = feed.rows(
        f"SELECT s.id, pointer_sk IS NULL, p.id{', valid_from' * project.has_time} "
        f"FROM {project.sales_topic}_raw.sales AS s LEFT JOIN t_raw.{target} = pointer_sk ORDER BY 1"
    )
    if (
        project.baseline == "pruned"
    ):  # A rebuild logs the baseline's size, also in a period without a delivery.
        found["counts"] = [row for row in found["counts"] if not row[3].endswith("_after_count")]
    if project.erase and project.baseline:
        # An erasure works on the baseline as a whole, so it cannot tell what each period before it has done.
        del found["counts"]
        for name in (name for name in found if "." in name):
            found[name] = sorted(
                re.sub(r'"_(data_date|period_start)": "[^"]*"', "", row) for (row,) in found[name]
            )
    return found


def plain_load(project, periods, seeds):
    """The state after loading the same rows once, in order, from CSV, with nothing pruned."""
    feed = project.feed
    feed.execute(f"CREATE DATABASE clean_{os.getpid()}")
    with closing(
        Feed(feed.root.with_name("clean"), with_database(feed.url, f"clean_{os.getpid()}"))
    ) as clean:
        plain = Project(clean, **project.chosen | {name: PLAIN[name] for name in TRANSPORT})
        plain.pause = project.pause
        plain.rename()
        plain.write_spec(prunes=False)
        if project.baseline == "adopted":
            adopt_people(plain)
        if project.erase:
            erase(clean, ERASED)
        for number, (period, seed) in enumerate(zip(periods, seeds, strict=True), 1):
            plain.deliver(number, period, *delivery(seed))
        clean.period = lambda period: period
        loaded(clean.run(until=periods[-1]))
        expected = state(plain)
    feed.execute(f"DROP DATABASE clean_{os.getpid()} WITH (FORCE)")
    return expected


@pytest.mark.parametrize(
    "case",
    list(islice(cases(), int(os.environ.get("KMS_TEST_PAIRS", "1")))),
    ids=lambda case: ",".join(f"{name}={value}" for name, value in case.items()),
)
def test_a_load_a_correction_and_a_rebuild_each_equal_a_plain_load(feed, case):
    project = Project(feed, **case)
    project.write_spec()
    feed.period = lambda period: period
    periods, seeds = project.periods(5), [f"{case} {number}" for number in range(5)]
    if project.baseline == "adopted":
        adopt_people(project)

    def load(number):
        if number == 3 and project.name == "number":  # An earlier period that has no batch would take it.
            loaded(feed.run(until=feed.graph().topic.calendar.previous(periods[2])))
        project.deliver(number, periods[number - 1], *delivery(seeds[number - 1]))
        loaded(feed.run(until=periods[number - 1]))

    for number in (1, 2, 3):
        load(number)
    project.rename()
    project.write_spec()
    load(4)
    seeds[2] += " corrected"
    project.deliver(3, periods[2], *delivery(seeds[2]))
    for topic in dict.fromkeys(["t", project.sales_topic]):
        loaded(feed.run_days(periods[2], topic=topic, refetch=project.format == "fetch"))
    if project.erase:
        erase(feed, ERASED)
    load(5)

    expected = plain_load(project, periods, seeds)
    assert all(expected[name] for name in ("t_raw.people", "pointers"))
    assert differences(state(project), expected) == {}
    if project.erase and not project.convert:
        assert places_of(feed) == []
    for topic in dict.fromkeys(["t", project.sales_topic]):
        loaded(feed.rebuild(topic))
    assert differences(state(project), expected) == {}


@pytest.mark.parametrize(("pair", "reason"), REFUSED.items(), ids=str)
def test_options_that_do_not_go_together_are_refused_with_the_reason(tmp_path, pair, reason):
    Project(Feed(tmp_path, "postgresql:///unused"), **dict(pair)).write_spec()
    with pytest.raises(SpecError, match=reason):
        load_project(tmp_path)


def test_parquet_with_a_trailer_is_refused_with_the_reason(feed):
    project = Project(feed, **dict(REFUSED_AT_LOAD))
    project.write_spec()
    feed.period = lambda period: period
    project.deliver(1, start := feed.graph().topic.start, *delivery(1))
    assert any("Parquet has no lines" in one.message for one in feed.run(until=start).problems)
