"""A correction that leaves equal versions in place gives what a whole undo and replay gives."""

import os
import random

import pytest

from kms_pipeline.tables import pending_undo, shortcuts
from kms_pipeline_tests.feed import day, loaded
from kms_pipeline_tests.runner.test_any_sequence import another

SALES = """
tables:
  sales:
    file: "sales_{date}.csv"
    key: [sale]
    delivery: delta
    columns: {sale: integer, price: numeric}
    refined: {columns: {double: price * 2}}
"""


@pytest.fixture(autouse=True)
def _on_any_delivery(monkeypatch):
    monkeypatch.setenv("KMS_TEST_SHORTCUTS", "always")


def three_days(feed, spec=SALES):
    feed.topic(spec, days=3)
    feed.deliver("sales", 1, "sale,price", "1,10", "2,20", "3,30")
    feed.deliver("sales", 2, "sale,price", "2,21", "3,31", "4,40")
    feed.deliver("sales", 3, "sale,price", "3,32", "5,50")
    loaded(feed.run())
    feed.deliver("sales", 1, "sale,price", "1,10", "2,21", "3,30")


def rewritten(feed, table):
    """The keys whose rows the last run has written."""
    newest = f"(SELECT max(_loaded_at) FROM {table})"
    return [sale for (sale,) in feed.rows(f"SELECT sale FROM {table} WHERE _loaded_at = {newest} ORDER BY 1")]


def test_a_correction_writes_only_the_keys_that_it_changes(feed):
    three_days(feed)
    [correction] = loaded(feed.run_days(1)).corrections
    assert rewritten(feed, "t_raw.sales") == rewritten(feed, "t_refined.sales") == [2]
    assert feed.rows("SELECT double, _data_date FROM t_refined.sales WHERE sale = 2") == [(42, day(1))]
    counts = feed.metrics("raw/sales", 2)
    assert [counts[name] for name in ("insert", "update", "unchanged", "after")] == [1, 1, 1, 4]
    assert {on: rows for (_, on), rows in correction.changed_rows.items()} == {day(1): 1, day(2): 1}
    assert feed.state() == feed.clean_load()


def test_an_update_that_is_withdrawn_gives_back_a_row_that_was_deleted_by_hand(feed):
    three_days(feed)
    feed.execute("DELETE FROM t_raw.sales WHERE sale = 2")
    feed.deliver("sales", 1, "sale,price", "1,10", "2,20", "3,30")
    feed.deliver("sales", 2, "sale,price", "3,31", "4,40")
    loaded(feed.run_days(2))
    assert feed.state() == feed.clean_load()


def test_refined_alone_deletes_a_key_that_raw_has_again_by_now(feed):
    feed.topic(SALES + "    delete_when: price = 0", days=3)
    for number, line in enumerate(["1,10", "1,0", "1,10"], start=1):
        feed.deliver("sales", number, "sale,price", line)
    loaded(feed.run())
    loaded(feed.run_days(2, only="refined/sales", force=True))
    assert feed.state() == feed.clean_load()


def test_another_spelling_of_a_number_is_written(feed):
    three_days(feed)
    feed.deliver("sales", 1, "sale,price", "1,10.0", "2,20", "3,30")
    loaded(feed.run_days(1))
    assert feed.value("SELECT double::text FROM t_refined.sales WHERE sale = 1") == "20.0"


@pytest.mark.parametrize(
    ("in_spec", "by_hand"),
    [
        ("    history: true", "SELECT"),
        ("    metrics: {stored: (SELECT count(*) FROM t_raw.sales)}", "SELECT"),
        ("    metrics: {so_far: max(stored())}", "SELECT"),
        ("", "CREATE UNIQUE INDEX ON t_raw.sales (price)"),
        ("", "CREATE TRIGGER t BEFORE INSERT ON t_refined.sales EXECUTE FUNCTION suppress_nothing()"),
    ],
)
def test_all_is_undone_where_something_might_see_later_days(feed, in_spec, by_hand):
    feed.execute(
        """
        CREATE FUNCTION suppress_nothing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
        CREATE FUNCTION stored() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN count(*) FROM t_raw.sales; END $$
        """
    )
    three_days(feed, SALES + in_spec)
    feed.execute(by_hand)
    loaded(feed.run_days(1))
    assert rewritten(feed, "t_raw.sales") == [1, 2, 3, 4, 5]


VARIED = """
tables:
  shops:
    file: "shops_{date}.csv"
    key: [shop]
    delivery: delta
    surrogate_key: shop_sk
    columns: {shop: integer}
  sales:
    file: "sales_{date}.csv"
    key: [sale, line]
    delivery: delta
    days: any
    surrogate_key: sale_sk
    max_rejects: 100%
    max_deletes: 100%
    delete_when: size = 0
    filter: size IS DISTINCT FROM 5
    rules: {too_large: {where: size = 4, severity: reject}}
    metrics: {sum: sum(size)}
    columns:
      sale: integer
      line: text
      size: integer
      shop: {type: integer, references: {table: shops, as: shop_sk}}
      note: {type: text, optional: true}
    refined:
      columns: {half: size / DIVISOR}
      drop: [size, note]
      metrics: {halves: sum(half)}
      rules: {one: {where: half = 1, severity: warn}}
"""
BY_HAND = [
    "UPDATE t_raw.sales SET size = 9 WHERE sale = {}",
    "UPDATE t_refined.sales SET half = 9 WHERE sale = {}",
    "DELETE FROM t_raw.sales WHERE sale = {}",
    "DELETE FROM t_refined.sales WHERE sale = {}",
    "UPDATE t_raw.sales SET _data_date = _data_date + 30 WHERE sale = {}",
]


def story(feed, chance):
    """Yields after each correction what it has reported. Some days have no file at first."""

    def send(number):
        note = chance.random() > 0.08
        rows = [
            f"{chance.randrange(5)},{chance.choice('ab')},{chance.choice([*'0111222345x', ''])},{chance.choice('1112')}"
            for _ in range(chance.randrange(9))
        ]
        feed.deliver(
            "sales", number, "sale,line,size,shop" + ",note" * note, *(row + ",n" * note for row in rows)
        )

    feed.topic(VARIED.replace("DIVISOR", "2"), days=7)
    for number in range(1, 8):
        feed.deliver("shops", number, "shop", chance.choice("123"))
        if number in (1, 7) or chance.random() < 0.8:
            send(number)
    yield loaded(feed.run())
    for _ in range(6):
        numbers, action = sorted(chance.sample(range(1, 7), chance.choice([1, 1, 2]))), chance.random()
        if action < 0.3:
            feed.execute(chance.choice(BY_HAND).format(chance.randrange(5)))
        elif action < 0.4:
            feed.topic(VARIED.replace("DIVISOR", chance.choice("123")), days=7)
        elif action < 0.55:
            yield loaded(feed.skip("sales", chance.randrange(1, 8)))
        elif action < 0.7:
            yield loaded(feed.run_days(numbers[0], only="refined/sales", force=True))
        for number in numbers:
            send(number)
        yield loaded(feed.run_days(*numbers))


def seen(feed, report):
    images = [
        feed.rows(
            f"SELECT (to_jsonb(r) - '{{_run_id,_loaded_at,sale_sk,shop_sk}}'::text[])::text "
            f'FROM t_state."sales${layer}_before" AS r ORDER BY 1'
        )
        for layer in ("raw", "refined")
    ]
    changed = [{(w.name, on): n for (w, on), n in one.changed_rows.items()} for one in report.corrections]
    return feed.state(), images, changed


@pytest.mark.parametrize("seed", range(int(os.environ.get("KMS_TEST_STORIES") or 4)))
def test_any_corrections_give_what_they_give_the_long_way(feed, monkeypatch, seed):
    """Odd seeds give up early, as a correction does that changes most rows."""
    monkeypatch.setattr(shortcuts, "_MIN_ROWS", 8 if seed % 2 else 1000)
    compared, compare = [], pending_undo.PendingUndo._compare
    monkeypatch.setattr(
        pending_undo.PendingUndo, "_compare", lambda *given: compared.append(given) or compare(*given)
    )
    with another(feed) as twin:
        long_way = story(twin, random.Random(seed))
        for report in story(feed, random.Random(seed)):
            with monkeypatch.context() as patched:
                patched.setenv("KMS_TEST_SHORTCUTS", "never")
                expected = next(long_way)
            assert seen(feed, report) == seen(twin, expected)
    assert compared
