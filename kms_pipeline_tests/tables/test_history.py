import pytest

from kms_pipeline_tests.feed import day, loaded


def versions(feed, header, *days, columns="{id: integer, name: text}", key="[id]"):
    feed.topic(
        f"tables: {{trees: {{file: 'trees_{{date}}.csv', key: {key}, delivery: full, history: true, "
        f"columns: {columns}}}}}",
        days=len(days),
    )
    for number, rows in enumerate(days, start=1):
        feed.deliver("trees", number, header, *rows)
    loaded(feed.run())
    found = feed.rows(
        f"SELECT {header}, valid_from - '{day(0)}', valid_to - '{day(0)}' FROM t_raw.trees_hist ORDER BY 1, valid_from"
    )
    return [tuple(row) for row in found]


def test_a_key_that_leaves_and_returns_has_two_versions_bounded_by_data_dates(feed):
    found = versions(feed, "id,name", ["1,oak", "2,elm"], ["2,elm"], ["1,oak", "2,elm"])
    assert found == [(1, "oak", 1, 2), (1, "oak", 3, None), (2, "elm", 1, None)]


def test_duplicates_open_one_version(feed):
    assert versions(feed, "id,name", ["1,oak", "1,oak", "1,elm"], ["1,elm"]) == [(1, "elm", 1, None)]
    assert feed.metrics("stage/trees", 1)["duplicate"] == feed.metrics("raw/trees", 1)["duplicate"] == 1
    assert feed.metrics("raw/trees", 2)["unchanged"] == 1


@pytest.mark.parametrize("separator", ["-", "|", ","])
def test_text_that_moves_between_columns_is_a_change(feed, separator):
    days = [f'1,"p{separator}",q'], [f'1,p,"{separator}q"']
    assert len(versions(feed, "id,a,b", *days, columns="{id: integer, a: text, b: text}")) == 2


@pytest.mark.parametrize(("default", "count"), [("", 1), (", default: ''", 2)])
def test_an_empty_key_part_is_rejected_or_defaulted_and_never_stands_twice(feed, default, count):
    rows = ["1,north", "2,"]
    found = versions(
        feed,
        "id,part",
        rows,
        rows,
        columns=f"{{id: integer, part: {{type: text{default}}}}}",
        key="[id, part]",
    )
    assert len(found) == feed.value("SELECT count(*) FROM t_raw.trees") == count


def test_null_is_a_value_of_its_own(feed):
    assert versions(feed, "id,name", ["1,"], ["1,red"], ["1,"]) == [
        (1, None, 1, 2),
        (1, "red", 2, 3),
        (1, None, 3, None),
    ]


def test_an_untracked_change_updates_raw_and_opens_no_version(feed):
    columns = "{id: integer, name: text, seen: {type: integer, track: false}}"
    found = versions(
        feed, "id,name,seen", ["1,oak,1"], ["1,oak,2"], ["1,elm,3"], ["1,elm,4"], columns=columns
    )
    assert found == [(1, "oak", 1, 1, 3), (1, "elm", 3, 3, None)]
    assert feed.value("SELECT seen FROM t_raw.trees") == 4
