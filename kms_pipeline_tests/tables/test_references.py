import pytest

from kms_pipeline_tests.feed import day, loaded, problem

SHOPS = """
tables:
  shops:
    file: "shops_{date}.csv"
    key: [shop]
    delivery: full
    history: true
    surrogate_key: shop_sk
    columns: {shop: integer, name: {type: text, default: Unknown}}
    refined: {sql: "SELECT shop, shop_sk, upper(name) AS name FROM changed"}
"""


def facts(name, options=""):
    return f"""
  {name}:
    file: "{name}_{{date}}.csv"
    key: [id]
    delivery: delta
    columns: {{id: integer, shop: {{type: integer, references: {{table: shops, as: shop_sk{options}}}}}}}
"""


def reached(feed):
    return feed.rows(
        "SELECT id, a.shop, name FROM t_raw.a LEFT JOIN t_refined.shops USING (shop_sk) ORDER BY id"
    )


def early_facts(feed, options="", shops=SHOPS):
    feed.topic(shops + facts("a", options), days=2)
    feed.deliver("shops", 1, "shop,name", "1,first")
    feed.deliver("a", 1, "id,shop", "1,9", "2,9", "3,", "4,1")
    feed.deliver("shops", 2, "shop,name", "1,first", "9,ninth")
    feed.deliver("a", 2, "id,shop")


def test_the_real_row_takes_over_its_embryo_and_a_rewind_brings_it_back(feed):
    early_facts(feed)
    loaded(feed.run(until=1))
    first_day = feed.state()
    assert feed.rows("SELECT shop, name, _embryo FROM t_refined.shops ORDER BY 1") == [
        (-1, "UNKNOWN", None),
        (1, "FIRST", False),
        (9, "UNKNOWN", True),
    ]
    assert (feed.metrics("raw/a", 1)["embryo"], feed.metrics("refined/shops", 1)["after"]) == (1, 1)
    assert feed.value("SELECT shop_sk FROM t_raw.a WHERE id = 3") == -1
    numbers = feed.rows("SELECT shop, shop_sk FROM t_raw.shops ORDER BY 1")

    loaded(feed.run())
    assert reached(feed) == [(1, 9, "NINTH"), (2, 9, "NINTH"), (3, None, "UNKNOWN"), (4, 1, "FIRST")]
    for workflow in ("raw/shops", "refined/shops"):
        assert [feed.metrics(workflow, 2)[name] for name in ("before", "insert", "update", "after")] == [
            1,
            1,
            0,
            2,
        ]
    assert feed.rows("SELECT shop, valid_from FROM t_raw.shops_hist ORDER BY 1") == [(1, day(1)), (9, day(2))]

    feed.rewind(1)
    assert feed.state() == first_day
    loaded(feed.rebuild())
    assert feed.rows("SELECT shop, shop_sk FROM t_raw.shops ORDER BY 1") == numbers


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            ", unknown: singleton",
            [(1, 9, "UNKNOWN"), (2, 9, "UNKNOWN"), (3, None, "UNKNOWN"), (4, 1, "FIRST")],
        ),
        (", unknown: keep, empty: keep", [(1, 9, None), (2, 9, None), (3, None, None), (4, 1, "FIRST")]),
        (", unknown: reject", [(3, None, "UNKNOWN"), (4, 1, "FIRST")]),
    ],
)
def test_other_fates_of_an_unknown_key(feed, options, expected):
    early_facts(feed, options)
    loaded(feed.run())
    assert reached(feed) == expected
    assert feed.value("SELECT count(*) FROM etl.rejects WHERE column_name = 'shop'") == 4 - len(expected)


def test_an_embryo_is_never_absent_and_counts_as_unknown(feed):
    feed.topic(SHOPS + facts("a") + facts("b", ", unknown: reject"), days=2)
    for number in (1, 2):
        feed.deliver("shops", number, "shop,name", "1,first")
        feed.deliver("a", number, "id,shop", "1,9")
        feed.deliver("b", number, "id,shop", "1,9", "2,1")
    loaded(feed.run())
    assert feed.rows("SELECT shop, _data_date FROM t_raw.shops WHERE _embryo") == [(9, day(1))]
    assert feed.rows("SELECT id FROM t_raw.b") == [(2,)]


@pytest.mark.parametrize("failing", ["a", "b"])
def test_a_mended_fact_equals_a_load_in_which_it_did_not_fail(feed, clean_load, failing):
    feed.topic("prior_day: workflow\n" + SHOPS + facts("a") + facts("b"), days=2)
    for number in (1, 2):
        feed.deliver("shops", number, "shop,name", "1,first")
        feed.deliver("a", number, "id,shop", "1,9")
        feed.deliver("b", number, "id,shop", "1,9", f"2,{number + 6}")
    feed.deliver(failing, 1, "id,store", "1,9")
    assert "shop" in problem(feed.run(), f"stage/{failing}", 1)
    feed.deliver(failing, 1, "id,shop", "1,9", "5,8")
    loaded(feed.run())
    assert feed.state() == clean_load()


def test_embryos_reach_refined_on_a_day_without_a_delivery_of_their_table(feed, clean_load):
    early_facts(feed, shops=SHOPS + "    days: [tue]\n")
    loaded(feed.run(until=1))
    assert reached(feed)[0] == (1, 9, "UNKNOWN")
    loaded(feed.run())
    feed.deliver("a", 1, "id,shop", "1,7")
    loaded(feed.run_days(1))
    assert feed.state() == clean_load()


def test_a_compound_key(feed):
    feed.topic(
        """
        tables:
          shops: {file: "shops_{date}.csv", key: [land, shop], delivery: delta, columns: {land: text, shop: integer}}
          a:
            file: "a_{date}.csv"
            columns: {land: text, store: {type: integer, references: {table: shops, with: [land]}}}
        """,
        days=1,
    )
    feed.deliver("shops", 1, "land,shop", "DE,1")
    feed.deliver("a", 1, "land,store", "DE,1", "FR,1", ",2")
    loaded(feed.run())
    assert feed.rows("SELECT land, shop, _embryo FROM t_raw.shops ORDER BY 1") == [
        ("DE", 1, False),
        ("FR", 1, True),
        ("Unknown", -1, None),
    ]
