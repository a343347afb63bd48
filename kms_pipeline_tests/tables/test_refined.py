from kms_pipeline_tests.feed import day, loaded, problem


def refine(feed, refined, *days):
    feed.topic(
        f"""
        tables:
          trees:
            file: "trees_{{date}}.csv"
            key: [id]
            delivery: full
            columns: {{id: integer, height: integer}}
            refined: {refined}
        """,
        days=len(days),
    )
    for number, rows in enumerate(days, start=1):
        feed.deliver("trees", number, "id,height", *rows)
    return feed.run()


def counts(feed, number):
    return {
        name: value
        for name, value in feed.metrics("refined/trees", number).items()
        if value and name != "size_bytes"
    }


def test_only_changed_rows_are_derived_and_deletions_follow(feed):
    loaded(refine(feed, "{columns: {seen: ':day'}, drop: [height]}", ["1,5", "2,5", "3,5"], ["1,5", "2,6"]))
    assert feed.rows("SELECT id, seen FROM t_refined.trees ORDER BY 1") == [(1, day(1)), (2, day(2))]
    assert counts(feed, 2) == {"before": 3, "update": 1, "delete": 1, "after": 2}


def test_refresh_all_writes_only_the_differences(feed):
    loaded(
        refine(
            feed,
            "{columns: {old: 'extract(day from :day) >= height'}, refresh: all}",
            ["1,5", "2,9"],
            ["1,5", "2,9"],
        )
    )
    assert feed.rows("SELECT id, old, _data_date FROM t_refined.trees ORDER BY 1") == [
        (1, True, day(2)),
        (2, False, day(1)),
    ]
    assert counts(feed, 2) == {"before": 2, "update": 1, "unchanged": 1, "after": 2}


def test_a_changed_key_that_the_query_leaves_out_is_deleted(feed):
    query = "{sql: 'WITH tall AS (SELECT * FROM changed WHERE height > 3) SELECT * FROM tall;'}"
    loaded(refine(feed, query, ["1,5", "2,5"], ["1,5", "2,1"]))
    assert feed.rows("SELECT id FROM t_refined.trees") == [(1,)]


def test_identical_copies_count_once(feed):
    loaded(refine(feed, "{sql: 'SELECT id FROM changed, generate_series(1, 3)'}", ["1,5"]))
    assert counts(feed, 1) == {"insert": 1, "duplicate": 2, "after": 1}


def test_a_key_with_two_values_fails_by_name(feed):
    report = refine(feed, "{sql: 'SELECT id, n FROM changed, generate_series(1, height) n'}", ["1,1", "7,2"])
    assert "the key 7 twice" in problem(report, "refined/trees", 1)
    assert feed.statuses("raw/trees") == ["success"]


def test_an_error_in_the_users_sql_fails_its_workflow(feed):
    assert 'column "hieght" does not exist' in problem(
        refine(feed, "{columns: {x: hieght}}", ["1,1"]), "refined/trees", 1
    )
