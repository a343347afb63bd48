"""The shortcuts of large loads change no table, count or reject, and notice when they do not hold."""

import csv
import io
import random
from datetime import datetime, timedelta

import pytest

from kms_pipeline.tables import row_hashes, snapshots
from kms_pipeline_tests.feed import loaded

SHOPS = """
tables:
  shops:
    file: "shops_{date}.csv"
    key: [shop]
    delivery: full
    max_deletes: 100%
    max_rejects: 100%
    columns: {shop: integer, size: integer}
"""


@pytest.fixture(autouse=True)
def _on_any_delivery(monkeypatch):
    monkeypatch.setenv("KMS_TEST_SHORTCUTS", "always")
    monkeypatch.setattr(row_hashes, "_HELD_ROWS", 3)


@pytest.fixture
def skipped(monkeypatch):
    """For each snapshot, how many rows the server was spared, or None if it had to compare them all."""
    found, difference = [], snapshots.Snapshot.difference

    def noted(snapshot):
        result = difference(snapshot)
        found.append(result and result.unchanged)
        return result

    monkeypatch.setattr(snapshots.Snapshot, "difference", noted)
    return found


@pytest.fixture
def the_long_way(feed, monkeypatch):
    def load():
        with monkeypatch.context() as patched:
            patched.setenv("KMS_TEST_SHORTCUTS", "never")
            return feed.clean_load()

    return load


def send(feed, number, *lines):
    feed.deliver("shops", number, "shop,size", *lines)
    loaded(feed.run(until=number))


def shops(feed):
    return dict(feed.rows("SELECT shop, size FROM t_raw.shops"))


def test_the_server_sees_only_the_rows_that_a_snapshot_changes(feed, skipped):
    feed.topic(SHOPS)
    send(feed, 1, "1,10", "2,20", "3,30", "4,40")
    send(feed, 2, "5,50", "4,40", "02,21", "1,10")
    assert skipped == [None, 2]
    assert shops(feed) == {1: 10, 2: 21, 4: 40, 5: 50}
    counts = feed.metrics("raw/shops", 2)
    assert [counts[name] for name in ("insert", "update", "unchanged", "delete", "after")] == [1, 1, 2, 1, 4]
    assert feed.rows("SELECT shop, _line FROM t_stage.shops ORDER BY 2") == [(5, 2), (4, 3), (2, 4), (1, 5)]
    assert feed.value("SELECT count(DISTINCT snapshot) FROM etl.snapshot_hashes") == 1


def test_absent_keys_of_any_size_are_found_by_their_hashes(feed, skipped):
    feed.topic(SHOPS.replace("shop: integer", "shop: bigint"))
    send(feed, 1, "1,10", *(f"{shop},20" for shop in (-(2**63), -1, 0, 2**63 - 1)))
    send(feed, 2, "1,10")
    assert (skipped, shops(feed)) == ([None, 1], {1: 10})


@pytest.mark.parametrize(
    "by_hand",
    [
        "UPDATE t_raw.shops SET size = 99 WHERE shop = 1",
        "DELETE FROM t_raw.shops WHERE shop = 1",
        "DELETE FROM t_raw.shops WHERE shop = 1; INSERT INTO t_raw.shops VALUES (7, 70)",
        "ALTER TABLE t_raw.shops ALTER size TYPE integer USING size + 1",
        "ALTER TABLE t_raw.shops DROP size; ALTER TABLE t_raw.shops ADD size integer",
        "TRUNCATE etl.snapshot_hashes",
    ],
)
def test_the_next_snapshot_repairs_a_change_by_hand(feed, skipped, by_hand):
    feed.topic(SHOPS)
    send(feed, 1, "1,10", "2,20")
    feed.execute(by_hand)
    send(feed, 2, "1,10", "2,20", "3,30")
    assert shops(feed) == {1: 10, 2: 20, 3: 30}
    feed.execute("VACUUM (FREEZE) t_raw.shops")
    send(feed, 3, "1,10", "2,20")
    assert skipped == [None, None, 2]


def test_a_change_by_hand_during_a_load_is_repaired_by_the_next(feed, monkeypatch):
    feed.topic(SHOPS)
    send(feed, 1, "1,10", "2,20")
    remember = snapshots.Snapshot.remember
    with monkeypatch.context() as patched:
        change = "UPDATE t_raw.shops SET size = 99 WHERE shop = 1"
        patched.setattr(snapshots.Snapshot, "remember", lambda one: (feed.execute(change), remember(one)))
        send(feed, 2, "1,10", "2,21")
    send(feed, 3, "2,21", "1,10")
    assert shops(feed) == {1: 10, 2: 21}


def test_a_staged_snapshot_that_was_changed_by_hand_is_staged_again(feed):
    feed.topic(SHOPS)
    feed.deliver("shops", 1, "shop,size", "1,10", "2,20")
    loaded(feed.run_days(1, only="stage/shops"))
    feed.execute("UPDATE t_stage.shops SET size = 99 WHERE shop = 1")
    loaded(feed.run(until=1))
    assert shops(feed) == {1: 10, 2: 20}


def test_a_trigger_on_stage_that_makes_keys_repeat_is_heeded(feed):
    feed.topic(SHOPS)
    send(feed, 1, "1,10")
    feed.execute(
        """
        CREATE FUNCTION positive() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN NEW.shop = abs(NEW.shop); RETURN NEW; END $$;
        CREATE TRIGGER positive BEFORE INSERT ON t_stage.shops FOR EACH ROW EXECUTE FUNCTION positive()
        """
    )
    send(feed, 2, "1,10", "-1,11")
    assert shops(feed) == {1: 11}


def test_forgetting_the_stage_takes_the_keys_in_the_hashes_along(feed):
    from kms_pipeline.state.shapes import forgetting_staged

    feed.topic(SHOPS.replace("shop: integer", "shop: text"))
    send(feed, 1, "4711,10")
    holding = "SELECT count(*) FROM etl.snapshot_hashes WHERE position('4711' IN data) > 0"
    assert feed.value(holding) == 1
    feed.execute(forgetting_staged(feed.graph()["stage/shops"]))
    assert feed.value(holding) == 0


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("integer", "history: true\n    surrogate_key: shop_sk\n    refined: {columns: {half: size / 2}}"),
        ("text", "filter: size IS DISTINCT FROM extract(day FROM :day)::integer % 3\n    duplicates: first"),
        ("numeric", "duplicates: reject\n    rules: {odd: {where: size = 1, severity: reject}}"),
    ],
)
def test_snapshots_with_bad_and_repeated_rows_load_as_they_do_the_long_way(
    feed, skipped, the_long_way, key, options
):
    chance = random.Random(key)
    feed.topic(f"{SHOPS.replace('shop: integer', f'shop: {key}')}    {options}", days=12)
    sizes = dict.fromkeys(range(12), "0")

    def deliver(number):
        for shop in chance.sample(range(14), 3):
            sizes[shop] = chance.choice(["0", "1", "2", "02", "", None, None, "bad"])
        lines = [f"{shop},{size}" for shop, size in sizes.items() if size is not None]
        lines += [
            f"{chance.choice(['', '0'])}{chance.randrange(4)},{chance.choice('012')}"
        ] * chance.randrange(3)
        lines += [",5"] * (chance.random() < 0.15)
        feed.deliver("shops", number, "shop,size", *chance.sample(lines, len(lines)))

    for number in range(1, 13):
        deliver(number)
    loaded(feed.run())
    assert feed.state() == the_long_way()
    deliver(8)
    loaded(feed.run_days(8))
    assert feed.state() == the_long_way()
    assert sum(map(bool, skipped)) >= 5


def test_values_arrive_in_binary_as_they_do_in_text(feed, the_long_way):
    chance = random.Random(0)

    def number(size, scale):
        whole, fraction = (chance.randrange(10 ** chance.randint(0, n)) for n in (size - scale, scale))
        return f"{chance.choice(['', '-'])}{whole}" + f".{fraction:0{scale}}" * bool(scale)

    def moment():
        return datetime(1, 1, 2) + timedelta(microseconds=chance.randrange(9998 * 365 * 86_400 * 10**6))

    values = {
        "smallint": lambda: chance.choice([-32768, 32767, 0, "007"]),
        "integer": lambda: chance.randint(-(2**31), 2**31 - 1),
        "bigint": lambda: chance.choice([-(2**63), 2**63 - 1, chance.getrandbits(40)]),
        "double": lambda: chance.choice(
            ["-0", "1e-320", "1.5E+300", chance.random() * 10 ** chance.randint(-9, 9)]
        ),
        "boolean": lambda: chance.choice(["yes", "0"]),
        "date": lambda: moment().date(),
        "timestamp": moment,
        "timestamptz": lambda: f"{moment()}{chance.choice(['Z', '+05:45', '-11:00'])}",
        "text": lambda: "".join(chance.choices(["a", "ä", "\t", "\n", "\r", "\\", "\\N", "\\.", "😀"], k=3)),
        **{
            f"numeric({size},{scale})": lambda size=size, scale=scale: number(size, scale)
            for size, scale in [(1, 0), (4, 4), (10, 2), (18, 0), (18, 5), (18, 16)]
        },
    }
    columns = {f"c{index}": type_ for index, type_ in enumerate(values)}
    feed.topic(
        f'tables: {{all: {{file: "all_{{date}}.csv", format: {{decimal: "."}}, columns: {columns}}}}}', days=2
    )
    for day, empty in ((1, 0), (2, 0.2)):
        text = io.StringIO()
        rows = [["" if chance.random() < empty else make() for make in values.values()] for _ in range(400)]
        csv.writer(text).writerows([columns, *rows])
        feed.deliver("all", day, text.getvalue())
    loaded(feed.run())
    assert feed.value("SELECT count(*) FROM t_raw.all") == 800
    assert feed.state() == the_long_way()
