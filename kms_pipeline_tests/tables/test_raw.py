import pytest

from kms_pipeline_tests.feed import day, loaded, problem


def table(feed, columns="{id: integer, name: text}", *options, key="key: [id], delivery: delta", days=1):
    feed.topic(
        f"tables: {{trees: {{file: 'trees_{{date}}*.csv', columns: {columns}, "
        f"{', '.join(filter(None, [key, *options]))}}}}}",
        days=days,
    )


def trees(feed, columns="id, name"):
    return feed.rows(f"SELECT {columns} FROM t_raw.trees ORDER BY {columns}")


def counts(feed, number=1, layer="raw"):
    found = feed.metrics(f"{layer}/trees", number)
    return {
        name: value
        for name, value in found.items()
        if value and name not in ("size_bytes", "before", "after")
    }


FULL = "key: [id], delivery: full"


def test_every_row_is_accounted_for(feed):
    table(feed, "{id: integer, planted: date}")
    feed.deliver(
        "trees",
        1,
        "id,planted",
        "1,2020-01-01",
        "2,2020-01-02",
        "2,2020-01-02",
        "3,soon",
        "4",
        "5,2020-01-05",
    )
    loaded(feed.run())
    assert counts(feed, layer="stage") == {"download": 6, "insert": 3, "duplicate": 1, "reject": 2}
    rejects = feed.rows("SELECT file, line, column_name, reason <> '' FROM etl.rejects ORDER BY line")
    assert rejects == [(f"trees_{day(1)}.csv", 5, "planted", True), (f"trees_{day(1)}.csv", 6, None, True)]
    assert feed.metrics("raw/trees", 1)["tombstone"] == 0


def test_a_nul_byte_rejects_its_row_and_is_escaped(feed):
    table(feed)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,e\0lm", "3,fir")
    loaded(feed.run())
    assert trees(feed) == [(1, "oak"), (3, "fir")]
    assert "e\\x00lm" in feed.value("SELECT record FROM etl.rejects")


def test_past_max_rejects_nothing_changes_and_the_rejects_can_be_read(feed):
    table(feed, "{id: integer, name: text}", "max_rejects: 2")
    feed.deliver("trees", 1, "id,name", "1,oak", "a,b", "c,d", "e,f")
    assert "3 of 4 rows" in problem(feed.run(), "stage/trees", 1)
    feed.run()
    assert (
        trees(feed),
        feed.rows("SELECT * FROM t_stage.trees"),
        feed.rows("SELECT * FROM etl.monitoring_log"),
    ) == ([], [], [])
    assert feed.rows("SELECT line FROM etl.rejects ORDER BY 1") == [(3,), (4,), (5,)]
    feed.deliver("trees", 1, "id,name", "1,oak")
    loaded(feed.run())
    assert (trees(feed), feed.rows("SELECT * FROM etl.rejects")) == ([(1, "oak")], [])


@pytest.mark.parametrize(
    ("good", "bad", "loads"),
    [(1, 10, True), (1, 11, False), (0, 1, False), (380, 20, True), (379, 21, False)],
)
def test_the_default_limit_is_five_percent_at_least_ten_and_never_all(feed, good, bad, loads):
    table(feed)
    feed.deliver("trees", 1, "id,name", *(f"{n},oak" for n in range(good)), *["x,elm"] * bad)
    assert (not feed.run().problems) == loads


def test_rejects_of_stage_and_raw_count_together(feed):
    table(feed, "{id: integer, name: text}", "max_rejects: 2", "duplicates: reject")
    feed.deliver("trees", 1, "id,name", "1,oak", "1,elm", "x,fir", "2,yew")
    assert "3 of 4 rows" in problem(feed.run(), "raw/trees", 1)
    assert feed.value("SELECT count(*) FROM etl.rejects") == 3


def test_parts_load_in_name_order_and_the_same_bytes_count_once(feed):
    table(feed)
    for part, row in [("a", "1,oak"), ("b", "1,elm"), ("c", "1,oak")]:
        feed.write(f"deliveries/trees_{day(1)}_{part}.csv", f"id,name\n{row}\n")
    loaded(feed.run())
    assert (trees(feed), counts(feed, layer="stage")["download"]) == ([(1, "elm")], 2)


@pytest.mark.parametrize(
    ("rule", "kept", "dispositions"),
    [
        ("last", "oak", {"duplicate": 2}),
        ("first", "oak", {"duplicate": 2}),
        ("{keep: last, order_by: rank}", "elm", {"duplicate": 2}),
        ("{keep: first, order_by: rank}", "oak", {"duplicate": 2}),
        ("reject", None, {"reject": 3}),
    ],
)
def test_one_key_with_different_values(feed, rule, kept, dispositions):
    table(feed, "{id: integer, name: text, rank: {type: integer, store: false}}", f"duplicates: {rule}")
    feed.deliver("trees", 1, "id,name,rank", "1,oak,1", "1,elm,2", "1,fir,", "1,oak,1", "2,yew,1")
    loaded(feed.run())
    assert trees(feed) == [*([(1, kept)] if kept else []), (2, "yew")]
    assert counts(feed) == {"insert": 1 + bool(kept), **dispositions}


def test_keep_fail_names_the_key_and_both_lines(feed):
    table(feed, "{id: integer, name: text}", "duplicates: fail")
    feed.deliver("trees", 1, "id,name", "7,oak", "7,elm")
    assert f"key 7 came twice with different values, at trees_{day(1)}.csv:2 and" in problem(
        feed.run(), "raw/trees", 1
    )


def test_the_filter_comes_before_duplicates_and_drops_what_is_not_true(feed):
    table(feed, "{id: integer, name: text}", "filter: \"name like '%a%'\"")
    feed.deliver("trees", 1, "id,name", "1,oak", "1,elm", "2,")
    loaded(feed.run())
    assert (trees(feed), counts(feed)) == ([(1, "oak")], {"insert": 1, "filter": 2})


def test_tombstones_delete_and_their_marker_never_reaches_raw(feed):
    table(
        feed,
        "{id: integer, name: text, op: {type: text, store: false}}",
        "delete_when: op = 'D'",
        "refined: {}",
        days=2,
    )
    feed.deliver("trees", 1, "id,name,op", "1,oak,I", "2,elm,I")
    feed.deliver("trees", 2, "id,name,op", "1,,D", "9,,D", "2,,D", "2,fir,I")
    loaded(feed.run())
    assert counts(feed, 2) == {"update": 1, "duplicate": 1, "tombstone": 2, "delete": 1}
    assert feed.rows("SELECT to_jsonb(t) - '_run_id' - '_loaded_at' FROM t_refined.trees t") == [
        ({"id": 2, "name": "fir", "_data_date": str(day(2))},)
    ]


def test_without_a_key_identical_rows_are_appended(feed):
    table(feed, "{name: text, seen: {type: date, value: day}}", "refined: {drop: [seen]}", key="", days=2)
    feed.deliver("trees", 1, "name", "oak", "oak")
    feed.deliver("trees", 2, "name", "oak")
    loaded(feed.run())
    loaded(feed.run_days(1, force=True))
    assert trees(feed, "seen") == [(day(1),), (day(1),), (day(2),)]
    assert feed.value("SELECT count(*) FROM t_refined.trees") == 3


def test_a_delta_without_an_optional_column_leaves_stored_values(feed):
    table(feed, "{id: integer, name: {type: text, optional: true, default: unnamed}}", days=3)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm")
    feed.deliver("trees", 2, "id", "1", "3")
    feed.deliver("trees", 3, "id,name", "2,")
    loaded(feed.run())
    assert trees(feed) == [(1, "oak"), (2, "unnamed"), (3, "unnamed")]
    assert counts(feed, 2) == {"insert": 1, "unchanged": 1}


def test_an_absent_key_is_deleted_once(feed):
    table(feed, key=FULL, days=4)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm")
    for number in (2, 3, 4):
        feed.deliver("trees", number, "id,name", "2,elm")
    loaded(feed.run())
    assert [feed.metrics("raw/trees", number)["delete"] for number in (2, 3, 4)] == [1, 0, 0]


@pytest.mark.parametrize("keys", [0, 3])
def test_a_full_file_that_is_cut_short_fails_on_max_deletes(feed, keys):
    table(feed, key=FULL, days=2)
    feed.deliver("trees", 1, "id,name", *(f"{n},oak" for n in range(100)))
    feed.deliver("trees", 2, "id,name", *(f"{n},oak" for n in range(keys)))
    assert f"delete {100 - keys} of 100 rows, and max_deletes allows 10" in problem(
        feed.run(), "raw/trees", 2
    )
    assert len(trees(feed)) == 100
    loaded(feed.run_days(2, accept=True))
    assert len(trees(feed)) == keys
    loaded(feed.skip("trees", 2))
    assert len(trees(feed)) == 100


@pytest.mark.parametrize(
    ("bad", "left", "warned"), [("2,tall", [1, 2], False), ("two,5", [1, 2, 3, 4], True)]
)
def test_in_a_full_file_a_rejected_key_is_present_and_a_filtered_one_absent(feed, bad, left, warned):
    table(feed, "{id: integer, height: integer}", "filter: height > 0", "max_deletes: 3", key=FULL, days=2)
    feed.deliver("trees", 1, "id,height", "1,5", "2,5", "3,5", "4,5")
    feed.deliver("trees", 2, "id,height", "1,5", bad, "3,0")
    notes = [note for outcome in loaded(feed.run()).outcomes.values() for note in outcome.notes]
    assert [key for (key,) in trees(feed, "id")] == left
    assert any("Nothing was deleted" in note for note in notes) == warned


def test_a_last_key_that_looks_like_sql_stays_text(feed):
    key = "z e'\\' :day -- $$ %s"
    table(feed, "{id: text, name: text}", days=2)
    feed.deliver("trees", 1, "id,name", f"{key},oak")
    feed.deliver("trees", 2, "id,name", f"{key},elm")
    loaded(feed.run())
    assert trees(feed) == [(key, "elm")]
    assert counts(feed, 2) == {"update": 1}


def test_names_that_are_keywords_or_odd_stay_names(feed):
    feed.topic(
        """tables: {order: {file: 'order_{date}.csv', key: [select], delivery: full, history: true, refined: {},
        columns: {select: text, 'Net "%" :day': text, t: text, key: text, rows: text}}}""",
        days=2,
    )
    feed.deliver("order", 1, 'select,"Net ""%"" :day",t,key,rows', "a,'); drop table x; --,%s,:day,\\N")
    feed.deliver("order", 2, 'select,"Net ""%"" :day",t,key,rows', "a,b,c,d,e")
    loaded(feed.run())
    loaded(feed.run_days(1, force=True))
    assert feed.rows("SELECT * FROM t_raw.order_hist WHERE valid_to IS NOT NULL")[0][:5] == (
        "a",
        "'); drop table x; --",
        "%s",
        ":day",
        "\\N",
    )
