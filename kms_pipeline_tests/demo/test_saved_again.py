"""The example's files, saved again by other hands, give the same tables or a message that names the cause."""

import csv
import io
import re

import pytest

from kms_pipeline_tests.feed import loaded, problem

AMOUNT = re.compile(r"(-?\d+),(\d\d)")
DAY = re.compile(r"(\d\d)\.(\d\d)\.(\d{4})")


def written(rows, delimiter=";", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def cells(rows, change):
    return [rows[0], *([change(cell) for cell in row] for row in rows[1:])]


def notepad(rows):
    return written(rows).encode("utf-16")


def german_spreadsheet(rows):
    def general_format(cell):
        return cell.rstrip("0").rstrip(",") if AMOUNT.fullmatch(cell) else cell

    return ("sep=;\r\n" + written([*cells(rows, general_format), [""] * len(rows[0])])).encode("cp1252")


def english_spreadsheet(rows):
    def respell(cell):
        return AMOUNT.sub(r"\1.\2", cell) if AMOUNT.fullmatch(cell) else DAY.sub(r"\3-\2-\1", cell)

    return written(cells(rows, respell), ",", quoting=csv.QUOTE_ALL).encode("utf-8-sig")


def person(rows):
    header, *body = cells(rows, lambda cell: f" {cell} ")
    return written([["Export von gestern"], [], [name.upper() for name in header], *body, []], "\t").encode()


def save_again(feed, how, pattern="*.csv"):
    for path in (feed.root / "deliveries").glob(pattern):
        text = path.read_text("cp1252" if path.name.startswith("gutscheine") else "utf-8-sig")
        path.write_bytes(how(list(csv.reader(io.StringIO(text), delimiter=";"))))


def load(feed):
    for topic in (feed.root / "topics").iterdir():
        feed.write(f"topics/{topic.name}", topic.read_bytes() + b"\nsettle: 0\n")
    return feed.run("kms", until=1)


def tables_and_counts(feed):
    return {name: rows for name, rows in feed.state().items() if name not in ("rejects", "findings")}


@pytest.fixture(scope="module")
def original(new_example):
    feed = new_example(1)
    loaded(load(feed))
    return tables_and_counts(feed)


@pytest.mark.parametrize("how", [notepad, german_spreadsheet, english_spreadsheet, person])
def test_the_same_tables(new_example, original, how):
    feed = new_example(1)
    save_again(feed, how)
    loaded(load(feed))
    assert tables_and_counts(feed) == original


def test_damage_is_named_and_loads_nothing(new_example):
    feed = new_example(1)
    damage = {
        "auftraege*": lambda rows: cells(rows, lambda cell: DAY.sub(r"\2/05/\3", cell)),
        "gutscheine*": lambda rows: [["Code", *rows[0][1:3], "Ablauf"], *rows[1:]],
        "newsletter*": lambda rows: cells(rows, lambda cell: "1,00E+05" if cell.isdigit() else cell),
    }
    for pattern, change in damage.items():
        save_again(feed, lambda rows, change=change: written(change(rows)).encode(), pattern)
    report = load(feed)
    assert "date_order" in problem(report, "stage/orders", 1)
    assert "valid_until" in problem(report, "stage/vouchers", 1)
    assert "kms rejects kms/newsletters" in problem(report, "stage/newsletters", 1)
    assert "1,00E+05" in feed.value("SELECT min(reason) FROM etl.rejects WHERE table_name = 'newsletters'")
    assert feed.rows("SELECT workflow FROM etl.etl_log WHERE success AND workflow ~ '^raw' ORDER BY 1") == [
        ("raw/customers",),
        ("raw/stations",),
    ]
