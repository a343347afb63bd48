"""Files as banks, exchanges and agencies publish them: `kms add` drafts them right, or says what it is unsure of."""

import csv
import gzip
import io
import json
import sys
from datetime import date

import pytest

from kms_pipeline.spec.project import load_project
from kms_pipeline_tests.drafting.test_drafting import kms, types
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.parse.test_documents import ORDERS, XML
from kms_pipeline_tests.parse.test_formats import as_workbook, zipped

__all__ = ["kms"]
YEAR = date.today().year - 1


class Drafted:
    def __init__(self, kms, root, content, *flags, names=("o.csv",), status=0):
        for name in names:
            (path := root / "deliveries" / name).parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        self._kms, self._path = kms, path
        code, out, err = kms("add", "t", "a", "--file", path, *flags)
        self.said = out + err
        assert code == status, self.said
        if not status:
            self.topic = load_project(root).graph("t").topic
            self.table = self.topic.tables["a"]

    @property
    def rows(self):
        status, out, err = self._kms("preview", "t/a", self._path)
        assert status == 0, err
        return [",".join(row) for row in csv.reader(io.StringIO(out))]


@pytest.fixture
def add(kms, tmp_path):
    return lambda *arguments, **options: Drafted(kms, tmp_path, *arguments, **options)


RIGHT = {
    "no header": (
        "03.11.2026;Bakery;-4,20\n04.11.2026;Rent;-500,00\n05.11.2026;Pay;900,00\n",
        [
            "column_1,column_2,column_3",
            "2026-11-03,Bakery,-4.2",
            "2026-11-04,Rent,-500",
            "2026-11-05,Pay,900",
        ],
        "header: false",
    ),
    "years are names": (
        "country,2020,2021\nDE,5,6\nFR,7,8\n",
        ["country,column_2020,column_2021", "DE,5,6", "FR,7,8"],
        "",
    ),
    "a preamble": (
        'Account:,Current\nBalance,"1,200.00"\n\nDate,Text,Out,In\n18/11/2026,Rent,500.00,\n'
        ",second line\n19/11/2026,Pay,,9.50\n",
        ["date,text,out,in", "2026-11-18,Rent,500,", "2026-11-19,Pay,,9.5"],
        "The header is on line 4",
    ),
    "a preamble from a spreadsheet": (
        "Account:,Current,\nBalance:,12,\n,,\nDate,Text,Out\n2026-11-18,Rent,5\n",
        ["date,text,out", "2026-11-18,Rent,5"],
        "The header is on line 4",
    ),
    "merged cells": (
        "Region,Sales,,Cost,\n,Q1,Q2,Q1,Q2\nNorth,1,2,3,4\nSouth,5,6,7,8\n",
        ["region,sales_q1,sales_q2,cost_q1,cost_q2", "North,1,2,3,4", "South,5,6,7,8"],
        "header_rows: 2",
    ),
    "merged cells in a sheet": (
        as_workbook(
            one=[
                ["Report"],
                [None, "Sales", None, "Cost"],
                ["Region", "Q1", "Q2", "Q1", "Q2"],
                ["N", 1, 2, 3, 4],
            ]
        ),
        ["region,sales_q1,sales_q2,cost_q1,cost_q2", "N,1,2,3,4"],
        "header_rows: 2",
    ),
    "a row of units": (
        "time,temp\nUTC,degC\n2026-01-01 09:00,1.5\n",
        ["time_utc,temp_deg_c", "2026-01-01 09:00:00,1.5"],
        "--header-rows 1",
    ),
    "a company called Total": (
        "name,land,n\nBP,UK,2\nTotal,FR,3\n",
        ["name,land,n", "BP,UK,2", "Total,FR,3"],
        "",
    ),
    "rows in a list within a list": (
        '[{"page": 1}, [{"v": 1}, {"v": 2}]]',
        ["v", "1", "2"],
        'records: "[][]"',
    ),
    "a column with no name": (
        "shop,sales,,note\na,1,2.5,x\n",
        ["shop,sales,column_3,note", "a,1,2.5,x"],
        "position: 3",
    ),
    "a name that stands twice": ("a,b,a\nx,1,y\n", ["a,b,a_2", "x,1,y"], "position: 3"),
    "a last column that is mostly empty": (
        "id,amount,\n1,20.00,\n2,35.00,\n3,55.00,CR\n",
        ["id,amount,column_3", "1,20,", "2,35,", "3,55,CR"],
        "position: 3",
    ),
    "separators at the ends": ("id,amount,\n1,20.00,\n2,35.00,\n", ["id,amount", "1,20", "2,35"], ""),
    "a footer": (
        "Symbol|Name|Lot\nAAA|Alder|100\nBBB|Birch|100\nFile created: 2026-11-03||\n",
        ["symbol,name,lot", "AAA,Alder,100", "BBB,Birch,100"],
        "skip_footer: 1",
    ),
    "a total": ("shop,sales\na,1\nb,2\nTotal,3\n", ["shop,sales", "a,1", "b,2"], "--skip-footer 0"),
    "signs": (
        'a,b,phone\n"-20,50","5,00-",+4930123\n"+100,00","7,00",+4930124\n',
        ["a,b,phone", "-20.5,-5,+4930123", "100,7,+4930124"],
        "a: numeric",
    ),
    "wider rows": (
        "a,b,c\n1,x,2,y\n3,z,4,w\n",
        ["a,b,c,column_4", "1,x,2,y", "3,z,4,w"],
        "rows are wider than the header",
    ),
    "nordic letters": ("Første dato;Łódź\n2026-01-02;x\n", ["forste_dato,lodz", "2026-01-02,x"], ""),
    "json with a wrapper": (
        '{"count": 1, "data": [{"id": 1, "customer": {"id": 7}, "tags": ["a"]}]}',
        ["id,customer_id,tags", '1,7,["a"]'],
        'records: "data[]"',
    ),
    "xml": (
        '<Rates><Made>today</Made><Rate ccy="USD">1.25</Rate><Rate ccy="JPY">160.5</Rate></Rates>',
        ["value,ccy", "1.25,USD", "160.5,JPY"],
        "records: Rates/Rate",
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_the_draft_reads_the_file_right(add, case):
    content, rows, said = RIGHT[case]
    drafted = add(content)
    assert (drafted.rows, said in drafted.said) == (rows, True), drafted.said


def test_a_statement_with_the_time_in_its_name_loads_whole_on_the_next_day(add, feed):
    header = "account,booked,amount\n"
    drafted = add(header + "X1,2026-03-01,-500\n", names=["2022-03-01_11-50-46_stmt.csv"])
    assert (drafted.table.key, "too few" in drafted.said) == ((), True)
    feed.write(
        "topics/t.yaml", "settle: 0\nend: 2022-03-02\n" + (feed.root.parent / "topics/t.yaml").read_text()
    )
    feed.write("deliveries/2022-03-01_11-50-46_stmt.csv", header + "X1,2026-03-01,-500\n")
    feed.write(
        "deliveries/2022-03-02_09-12-03_stmt.csv", header + "".join(f"X1,2026-03-02,{n}\n" for n in "123")
    )
    loaded(feed.run())
    assert feed.value("SELECT count(*) FROM t_raw.a") == 4


def test_it_ends_with_the_first_rows_as_they_will_load(add):
    said = add("id;Preis\n" + "".join(f"{n};1,5\n" for n in range(1, 9)) + "9\n10;2\n").said
    assert "as they will load:\n\n  id  preis\n  1   1.5\n" in said and "  6   1.5" not in said
    assert "o.csv:10: has 1 field, but 2 are expected\n10 rows read: 9 good, 1 rejected.\nNext:" in said


def test_an_assumed_encoding_is_shown_with_a_sample(add):
    said = add("id;město\n1;Třebíč\n".encode("cp1250")).said
    assert (
        "cp1252 (Western European) was assumed" in said and "'Tøebíè'" in said and "--encoding cp1250" in said
    )


@pytest.mark.parametrize(("encoding", "city"), [("cp1250", "Třebíč"), ("shift_jis", "東京、港区")])
def test_the_encoding_is_a_flag(add, encoding, city):
    drafted = add(f"id;city\n1;{city}\n".encode(encoding), "--encoding", encoding)
    assert (drafted.rows, "assumed" in drafted.said) == (["id,city", f"1,{city}"], False)


def test_flags_overrule_each_guess(add):
    flags = [
        "--header",
        "--skip-rows",
        "1",
        "--date-order",
        "mdy",
        "--null-values",
        "-",
        "--convert",
        "gzip -d",
    ]
    drafted = add(gzip.compress(b"a,b\n01/01/2022,1\n01/02/2022,-\nTotal,\n"), *flags, "--skip-footer", "1")
    assert (drafted.rows[1:], drafted.table.convert) == (["2022-01-02,"], ("gzip", "-d"))


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("id;city\n1;東京、港区\n".encode("shift_jis"), "--encoding"),
        ("-----BEGIN PGP MESSAGE-----\n\nhQEMA", "Give --convert 'gpg --batch --decrypt'"),
        (zipped({"a.csv": "x", "b.csv": "y"}), "--member 'a.csv'"),
    ],
    ids=["shift_jis", "pgp", "zip"],
)
def test_advice_names_flags_of_add(add, content, advice):
    assert advice in add(content, status=1).said


def test_a_wrong_flag_is_named(add):
    assert "--encoding: unknown encoding 'klingon'" in add("a\n1\n", "--encoding", "klingon", status=2).said


def test_nested_rows_get_the_key_of_their_parent(add):
    drafted = add(ORDERS, "--records", "data.orders[].lines[]")
    assert drafted.rows[:2] == ["parent_id,id,price", "7,1,0.10000000000000000001"]


def test_other_rows_of_a_document_are_offered(add):
    drafted = add(XML)
    assert '--records "Orders/Order/Line"' in drafted.said
    assert types(drafted.table) == {"id": "bigint", "line": "jsonb", "customer_name": "text"}


@pytest.mark.parametrize(
    ("names", "pattern", "every", "start"),
    [
        (f"o_{YEAR % 100}0330.csv o_{YEAR % 100}0331.csv", "o_{date:%y%m%d}.csv", "day", f"{YEAR}-03-30"),
        ("s_17_20220401.csv s_18_20220402.csv", "s_*_{date:%Y%m%d}.csv", "day", "2022-04-01"),
        ("s_17_20220401.csv s_18_20220401.csv", "s_18_{date:%Y%m%d}.csv", "day", "2022-04-01"),
        (
            "o_20220401_01.csv o_20220401_02.csv o_20220401_03.csv",
            "o_{date:%Y%m%d}*.csv",
            "day",
            "2022-04-01",
        ),
        (
            "e_2022040122.csv e_2022040123.csv e_2022040200.csv",
            "e_{date:%Y%m%d%H}.csv",
            "hour",
            "2022-04-01T22",
        ),
        (
            "2022-04-01T0103.csv 2022-04-01T0207.csv 2022-04-01T0301.csv",
            "{date:%Y-%m-%dT%H}*.csv",
            "hour",
            "2022-04-01T01",
        ),
        ("w_2022-W13.csv", "w_{date:%G-W%V}.csv", "week", "2022-03-28"),
        ("20220401.csv 20220408.csv 20220415.csv", "{date:%Y%m%d}.csv", "week", "2022-04-01"),
        ("gl_202203.csv gl_202204.csv", "gl_{date:%Y%m}.csv", "month", "2022-03-01"),
        ("20220101.csv 20220201.csv 20220301.csv", "{date:%Y%m%d}.csv", "month", "2022-01-01"),
        ("2022-01-31.csv 2022-02-28.csv 2022-03-31.csv", "{date:%Y-%m}-*.csv", "month", "2022-01-01"),
        ("FINWIRE1967Q4 FINWIRE1968Q1", "FINWIRE{date:%YQ%q}", "quarter", "1967-10-01"),
        ("census_2020.csv census_2021.csv", "census_{date:%Y}.csv", "year", "2020-01-01"),
        ("out_9.csv out_10.csv", "out_{number}.csv", "day", None),
        ("batch_000101.csv", "batch_{number}.csv", "day", None),
        ("stations_v2.csv", "stations_v2.csv", "day", None),
    ],
)
def test_the_neighbours_names_give_the_period(add, names, pattern, every, start):
    drafted = add("id\n1\n", names=names.split())
    assert (drafted.table.file, drafted.topic.every) == (pattern, every)
    assert start in (None, str(drafted.topic.start))


def test_a_date_with_two_readings_is_pointed_out(add):
    assert (
        'If it means 2022-01-04, write file: "{date:%m-%d-%Y}.csv"'
        in add("id\n1\n", names=["01-04-2022.csv"]).said
    )


@pytest.mark.parametrize("start", ["2022-01-01", "2022-01-30", "2022-01-31"])
def test_a_monthly_file_does_not_join_a_daily_topic(add, tmp_path, start):
    (tmp_path / "topics" / "t.yaml").write_text(
        f"topic: t\nstart: {start}\nworkflows: {{w: {{command: ls}}}}\n"
    )
    assert "come every month" in add("id\n1\n", names=["gl_2022-03.csv"], status=2).said


def test_a_table_of_versions_becomes_history(kms, feed, monkeypatch, tmp_path):
    feed.execute(
        "CREATE TABLE old (id int, name text, valid_from date, valid_to date, PRIMARY KEY (id, valid_from))"
    )
    monkeypatch.setenv("KMS_WAREHOUSE_URL", feed.url)
    assert kms("add", "t", "a", "--like", "public.old")[0] == 0
    table = load_project(tmp_path).table("t/a").table
    assert (list(table.columns), table.key, bool(table.history)) == (["id", "name"], ("id",), True)


@pytest.fixture
def preview(kms, tmp_path):
    (tmp_path / "topics" / "t.yaml").write_text(
        "{topic: t, every: quarter, start: 2022-01-01, tables: {a: {file: 'a_{date:%YQ%q}.csv', "
        "columns: {t: text, n: integer, day: {type: date, value: day}}}}}"
    )
    (tmp_path / "a_2022Q3.csv").write_text("t,n\n\x1b[2J\x9b,1\n=1+1,-2\n", "utf-8")
    return lambda *flags: kms("preview", "t/a", "a_2022Q3.csv", *flags)[1]


def test_preview_finds_the_period_in_the_name_or_takes_it(preview):
    assert preview().endswith(",2022-07-01\n")
    assert preview("--day", "2023-Q2").endswith(",2023-04-01\n")


def test_preview_escapes_rows_and_rejects_on_a_terminal(kms, tmp_path, monkeypatch):
    (tmp_path / "topics" / "t.yaml").write_text(
        "{topic: t, start: 2022-01-01, tables: {a: {file: a.csv, columns: {t: text, n: integer}}}}"
    )
    (tmp_path / "a.csv").write_text("t,n\n\x1b[2J,1\nb,\x1b[1A\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, rows, rejects = kms("preview", "t/a", "a.csv")
    assert "\n\\x1b[2J,1" in rows
    assert "[1A" in rejects
    assert "\x1b[1A" not in rejects


def test_preview_is_exact_in_a_pipe_and_harmless_on_a_terminal_or_for_a_spreadsheet(preview, monkeypatch):
    assert "\n\x1b[2J\x9b,1,2022-07-01\n=1+1,-2," in preview()
    assert "\n'=1+1,-2," in preview("--for-spreadsheet")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\n\\x1b[2J\\x9b,1," in preview()
    shown = preview("--json")
    assert shown.isascii() and json.loads(shown)["rows"][0]["t"] == "\x1b[2J\x9b"
