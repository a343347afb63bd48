"""Deliveries of the right size with wrong contents, and what is said about them. No database is needed."""

from datetime import timedelta
from functools import cache
from random import Random

import pytest

from kms_pipeline_tests.feed import START, day
from kms_pipeline_tests.quality.shop import changed, findings, in_cents, profile, sales, stage_of

STAGE = stage_of()


@cache
def usual(number):
    return profile(STAGE, day(number), sales(number))


def days(count, **odd):
    """`d15=change` applies the change to the rows of day 15."""
    return [
        profile(STAGE, day(n), odd[f"d{n}"](sales(n))) if f"d{n}" in odd else usual(n)
        for n in range(1, count + 1)
    ]


def with_changes(**changes):
    return lambda rows: changed(rows, **changes)


def swapping(one, other):
    return with_changes(**{one: lambda row: row[other], other: lambda row: row[one]})


def without_west(rows):
    return changed(
        rows,
        region=lambda row: (
            ["North", "South", "East"][row["id"] % 3] if row["region"] == "West" else row["region"]
        ),
    )


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        (in_cents, "price is about 100 times its usual size"),
        (with_changes(weight=lambda row: row["weight"] / 1000), "weight is about 1/1,000 of its usual size"),
        (with_changes(weight=lambda row: row["weight"] * 2.2), "weight is about 2.2 times its usual size"),
        (
            with_changes(price=lambda row: row["price"] * 10, weight=lambda row: row["weight"] * 10),
            "price is about 10 times its usual size; likewise weight",
        ),
        (with_changes(price=lambda row: None), "price is empty in all rows (usually 0%)"),
        (with_changes(note=lambda row: ""), "note is empty in all rows (usually 19%)"),
        (with_changes(price=lambda row: row["price"] * (row["id"] % 4 > 0)), "price is zero in 25% of rows"),
        (with_changes(price=lambda row: -row["price"]), "price is negative in all rows"),
        (with_changes(price=lambda row: round(row["price"])), "price has decimals in no rows"),
        (
            with_changes(customer=lambda row: "Max Mustermann"),
            "customer has one and the same value in all rows",
        ),
        (swapping("region", "channel"), "region and channel look swapped"),
        (swapping("price", "weight"), "price and weight look swapped"),
        (swapping("receipt", "customer"), "receipt and customer look swapped"),
        (swapping("region", "customer"), "region and customer look swapped"),
        (without_west, "region West is missing (usually 24%)"),
        (
            with_changes(region=lambda row: row["region"].replace("West", "W")),
            "region West is missing (usually 24%), and W is new",
        ),
        (
            with_changes(customer=lambda row: row["customer"].swapcase()),
            "customer begins with a small letter and holds capitals in all rows",
        ),
        (with_changes(region=lambda row: row["region"].upper()), "region holds small letters in no rows"),
        (
            with_changes(sold_at=lambda row: row["sold_at"] - timedelta(30)),
            "sold_at is about 30 days older than usual",
        ),
        (
            with_changes(note=lambda row: row["note"] and row["note"][:10]),
            "note is shorter than usual, as if cut: a typical value has 10 ",
        ),
        (
            with_changes(note=lambda row: row["note"] and row["note"].encode().decode("cp1252")),
            "note looks garbled",
        ),
        (
            with_changes(note=lambda row: row["note"] and "#" + row["note"]),
            "note begins with one and the same character in all rows",
        ),
        (lambda rows: rows[:100] * 2, "50% of rows repeat another row (usually 0%)"),
    ],
)
def test_each_cause_is_one_finding_and_does_not_excuse_its_repetition(change, sentence):
    found = findings(STAGE, days(19, d15=change, d18=change))
    assert list(found) == [15, 18]
    [text] = found[15]
    assert text.startswith(sentence)


def test_two_causes_are_two_findings():
    assert findings(STAGE, days(15, d15=lambda rows: in_cents(without_west(rows)))) == {
        15: ["region West is missing (usually 24%)", "price is about 100 times its usual size"]
    }


def test_profiles_that_were_stored_without_the_first_characters_raise_no_alarm():
    older = [{key: value for key, value in one.items() if not key.endswith("_initial")} for one in days(14)]
    assert findings(STAGE, [*older, usual(15), usual(16)]) == {}


def test_a_lasting_change_stops_alerting_and_later_the_old_level_is_the_error():
    lasting = {f"d{n}": in_cents for n in range(11, 22)}
    assert list(findings(STAGE, days(22, **lasting))) == [11, 12, 13, 22]


def test_an_accepted_change_is_normal_at_once_and_so_is_a_return():
    assert list(findings(STAGE, days(20, d11=in_cents, d12=in_cents, d14=in_cents), accepted=[11])) == [11]


def test_what_each_month_end_brings_is_learned():
    ends = [n for n in range(1, 120) if day(n + 1).day == 1]
    assert list(findings(STAGE, days(119, **{f"d{n}": without_west for n in ends}))) == ends[:2]


def test_a_weekend_with_other_contents_is_normal():
    weekends = {f"d{n}": without_west for n in range(1, 30) if day(n).weekday() == 6}
    assert findings(STAGE, days(29, **weekends)) == {}


def test_sensitivity_decides_about_a_small_change():
    profiles = days(21, d21=with_changes(weight=lambda row: row["weight"] * 1.28))
    flagged = [bool(findings(stage_of(anomalies=level), profiles)) for level in ("low", "normal", "high")]
    assert flagged == [False, False, True]


def test_twenty_rows_a_day_with_growing_ids_and_time_stamps_seldom_alarm():
    profiles = [profile(STAGE, day(n), sales(n, 20)) for n in range(1, 151)]
    assert len(findings(STAGE, profiles)) <= 2
    profiles[99] = profile(STAGE, day(100), in_cents(sales(100, 20)))
    assert findings(STAGE, profiles[:100])[100] == ["price is about 100 times its usual size"]


def test_three_hundred_columns_seldom_alarm():
    random = Random(0)
    kinds = [
        ("integer", lambda rate: int(random.expovariate(rate))),
        ("double", lambda rate: random.gauss(rate, 1)),
        ("text", lambda rate: "ab"[random.random() < rate] + "c" * random.randrange(3)),
        ("text", lambda rate: None if random.random() < rate else f"k-{random.getrandbits(20):x}"),
        ("boolean", lambda rate: "true" if random.random() < rate else "false"),
    ]
    columns = {f"c{n}": (*kinds[n % 5], random.uniform(0.01, 0.9)) for n in range(300)}
    stage = stage_of({name: type_ for name, (type_, _, _) in columns.items()})
    profiles = [
        profile(
            stage,
            day(n),
            [{name: draw(rate) for name, (_, draw, rate) in columns.items()} for _ in range(20)],
        )
        for n in range(1, 25)
    ]
    assert findings(stage, profiles) == {}


def last_findings(columns, rows, change, count=21):
    """`rows` makes a day's rows from a seeded Random. The last day gets the change, and no other has a finding."""
    stage = stage_of(columns)
    deliveries = [rows(Random(n)) for n in range(count)]
    deliveries[-1] = change(deliveries[-1])
    found = findings(stage, [profile(stage, day(n), rows) for n, rows in enumerate(deliveries, 1)])
    assert found.keys() <= {count}
    return found.get(count, [])


def test_a_small_region_is_missed_in_a_large_delivery():
    def rows(random):
        return [{"id": n, "region": random.choices("NSI", [50, 47, 3])[0]} for n in range(1500)]

    lost = with_changes(region=lambda row: row["region"].replace("I", "NS"[row["id"] % 2]))
    assert last_findings({"id": "integer", "region": "text"}, rows, lost) == [
        "region I is missing (usually 3%)"
    ]


def test_the_same_shops_each_day_show_a_smaller_change_than_rows_drawn_by_chance():
    def rows(random):
        return [{"stock": 1.1**shop * random.uniform(0.95, 1.05)} for shop in range(40)]

    larger = with_changes(stock=lambda row: row["stock"] * 1.6)
    assert last_findings({"stock": "double"}, rows, larger) == ["stock is about 1.6 times its usual size"]


def test_a_code_that_gains_a_letter_is_flagged_unlike_a_counter_that_gains_a_digit():
    def rows(random):
        return [{"code": "".join(random.choices("abcdefgh", k=3))} for _ in range(50)]

    [text] = last_findings({"code": "text"}, rows, with_changes(code=lambda row: row["code"] + "x"))
    assert text.startswith("code is longer than usual")


@pytest.mark.parametrize(("rows_below_zero", "expected"), [(12, 0), (48, 1)])
def test_where_rows_move_together_only_a_change_in_nearly_all_is_flagged(rows_below_zero, expected):
    """A day's readings share its weather, so the first frost is no error. Flipped signs still are."""
    names = ["degrees", "wind", "humidity", "sun"]

    def rows(random):
        levels = {name: random.uniform(5, 20) for name in names}
        return [{name: level * random.uniform(0.8, 1.2) for name, level in levels.items()} for _ in range(48)]

    def frost(rows):
        return changed(rows[:rows_below_zero], degrees=lambda row: -row["degrees"]) + rows[rows_below_zero:]

    assert len(last_findings(dict.fromkeys(names, "double"), rows, frost)) == expected


def test_columns_that_label_the_delivery_may_change():
    stage = stage_of(
        {"month": "integer", "dom": "integer", "batch": "text", "booked": "date", "since": "date"}
    )

    def rows(d):
        return [{"month": d.month, "dom": d.day, "batch": f"{d:%A %-d}", "booked": d, "since": START}] * 10

    assert findings(stage, [profile(stage, day(n), rows(day(n))) for n in range(1, 100)]) == {}


@pytest.mark.parametrize(
    ("every", "count"), [("hour", 30), ("week", 8), ("month", 8), ("quarter", 8), ("year", 8)]
)
def test_other_periods(every, count):
    stage = stage_of(topic={"every": every, "start": "2022-01-01" if every != "week" else START})
    calendar, profiles = stage.topic.calendar, []
    for n in range(count):
        period = calendar.next(calendar.period(START), n)
        start, end = (moment.replace(tzinfo=None) for moment in calendar.window(period))
        rows = sales(n + 100, 100, start, int((end - start).total_seconds()))
        late = with_changes(sold_at=lambda row, start=start, end=end: row["sold_at"] - 5 * (end - start))
        profiles.append(profile(stage, period, late(rows) if n == count - 1 else rows))
    [(number, [text])] = findings(stage, profiles).items()
    assert (number, text.startswith("sold_at is about"), text.endswith("older than usual")) == (
        count,
        True,
        True,
    )
