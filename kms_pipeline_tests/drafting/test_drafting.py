import json
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg2
import pytest

from kms_pipeline.cli import main
from kms_pipeline.spec.calendar import WEEKDAYS
from kms_pipeline.spec.project import load_project

TODAY = datetime.now(UTC).date()
ORDERS = """\
Auftrags-Nr;Größe;PLZ;Preis;Datum;createdAt;Bezahlt;net$;net%;2022;Notiz
1;5;01067;1.234,50;31.12.2022;2022-12-31T10:00:00Z;ja;1;2;a;
2;5;60311;7,00;1.1.2023;2023-01-01T10:00:00Z;nein;1;2;b;
"""


@pytest.fixture
def kms(tmp_path, monkeypatch, capsys):
    """Runs a command in a new project, and gives its exit status and both outputs."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["kms", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    assert run("init")[0] == 0
    return run


@pytest.fixture
def add(kms, tmp_path):
    """Delivers files, drafts shop/orders from the last, and gives its topic."""

    def run(*names, content=ORDERS):
        for name in names:
            path = tmp_path / "deliveries" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, "cp1252")
        status, _, err = kms("add", "shop", "orders", "--file", path)
        assert (status, err) == (0, "")
        return load_project(tmp_path).graph("shop").topic

    return run


def ago(days, layout="%Y%m%d"):
    return (TODAY - timedelta(days)).strftime(layout)


def types(table):
    return {name: str(column.type) for name, column in table.columns.items()}


def test_init_makes_an_empty_project_and_keeps_what_exists(kms, tmp_path):
    assert load_project(tmp_path).graphs == {}
    (tmp_path / "kms.yaml").write_text("undo_days: 5\n")
    (tmp_path / ".gitignore").write_text("archive/\n*.log")
    assert kms("init")[0] == 0
    assert (tmp_path / "kms.yaml").read_text() == "undo_days: 5\n"
    assert (tmp_path / ".gitignore").read_text() == "archive/\n*.log\n.kms/\n"


def test_init_in_another_folder(kms, tmp_path):
    assert "cd 'new one' && kms add" in kms("init", "new one")[1]
    assert (tmp_path / "new one" / ".gitignore").read_text() == ".kms/\narchive/\n"
    status, _, err = kms("init", "kms.yaml")
    assert (status, err.startswith("Cannot write")) == (1, True)


def test_names_types_and_key_are_drafted_from_a_file(add, kms, tmp_path):
    topic = add(f"orders_{ago(2)}.csv", f"orders_{ago(1)}.csv")
    table = topic.tables["orders"]
    assert (topic.start, topic.source, topic.lag) == (TODAY - timedelta(2), "deliveries", 1)
    assert (table.file, table.key, table.delivery) == ("orders_{date:%Y%m%d}.csv", ("auftrags_nr",), "delta")
    assert types(table) == {
        "auftrags_nr": "bigint",
        "groesse": "bigint",
        "plz": "text",
        "preis": "numeric",
        "datum": "date",
        "created_at": "timestamptz",
        "bezahlt": "boolean",
        "net": "bigint",
        "net_2": "bigint",
        "column_2022": "text",
        "notiz": "text",
    }
    status, out, _ = kms("preview", "shop/orders", f"deliveries/orders_{ago(1)}.csv")
    assert (status, out.splitlines()[1]) == (
        0,
        "1,5,01067,1234.5,2022-12-31,2022-12-31 10:00:00+00:00,true,1,2,a,",
    )
    schema = (tmp_path / "topics" / "shop.yaml").read_text("utf-8").splitlines()[0].partition("$schema=")[2]
    assert "tables" in json.loads((tmp_path / "topics" / schema).read_text())["properties"]


@pytest.mark.parametrize(
    ("names", "pattern", "start"),
    [
        (["o_2022-04-01.csv"], "o_{date:%Y-%m-%d}.csv", "2022-04-01"),
        (["o 01.04.2022.csv"], "o {date:%d.%m.%Y}.csv", "2022-04-01"),
        (["04-01-2022.csv", "04-02-2022.csv"], "{date:%m-%d-%Y}.csv", "2022-04-01"),
        (["o_20220401_0310.csv", "o_20220402_0415.csv"], "o_{date:%Y%m%d}*.csv", "2022-04-01"),
        (["[v2]20220401031055.csv"], "[v2]{date:%Y%m%d}*.csv", "2022-04-01"),
        (["2022-04-01/o.csv", "2022-04-02/o.csv"], "{date:%Y-%m-%d}/o.csv", "2022-04-01"),
        (["2022/04/01/o.csv"], "{date:%Y/%m/%d}/o.csv", "2022-04-01"),
    ],
)
def test_the_date_in_a_name_becomes_the_pattern(add, names, pattern, start):
    topic = add(*names)
    table = topic.tables["orders"]
    assert (table.file, str(topic.start), topic.source, table.days) == (
        pattern,
        start,
        "deliveries",
        ("any",),
    )


def test_a_daily_feed_that_has_stopped_is_waited_for(add):
    assert add(*(f"o_{ago(days)}.csv" for days in range(9, 16))).tables["orders"].days == WEEKDAYS


def test_a_file_of_today_is_due_at_once(add):
    assert add(f"o_{ago(0)}.csv").last_due_day(datetime.now(UTC)) >= TODAY


def test_a_name_with_no_date_is_a_reference_file(add):
    topic = add("shops_2020.csv")
    assert (topic.tables["orders"].is_reference_file, topic.tables["orders"].delivery) == (True, "full")
    assert topic.start <= topic.last_due_day(datetime.now(UTC))


def test_a_column_that_would_lose_a_value_stays_text(add, tmp_path):
    rows = [f"x;{'?' if n == 3 else n};01/02/2022;1.234\n" for n in range(20)]
    table = add("o.csv", content="a;b;c;d\n" + "".join(rows)).tables["orders"]
    assert types(table) == dict.fromkeys("abcd", "text")
    text = (tmp_path / "topics" / "shop.yaml").read_text()
    assert "b: text  # bigint, but for 1 of 20 values, such as '?'" in text
    assert "c: text  # date, if the table gets the format option 'date_order'" in text


def test_amounts_that_happen_to_differ_are_no_key(add):
    assert add("o.csv", content="shop,sales,price\na,1,1.5\na,2,2.5\n").tables["orders"].key == ()


def test_a_compound_key(add):
    content = "Report\n\nday,shop,sales\n2022-01-01,a,1\n2022-01-01,b,2\n2022-01-02,a,3\n"
    assert add("o.csv", content=content).tables["orders"].key == ("day", "shop")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_adding_to_a_topic_keeps_its_text(add, tmp_path, line_end):
    head = "# ours\ntopic: shop\nstart: 2022-01-01\ntables:\n    a:  # first\n        file: a.csv\n"
    head += "        columns: {x: text}\n        # about a\n"
    tail = "\n# about lag\nlag: 2\n"
    path = tmp_path / "topics" / "other name.yml"
    path.write_text(head + tail, newline=line_end)
    topic = add("more/o_20220401.csv")
    assert (list(topic.tables), topic.lag) == (["a", "orders"], 2)
    assert (topic.tables["orders"].source, str(topic.tables["orders"].start)) == (
        "deliveries/more",
        "2022-04-01",
    )
    assert path.read_text("utf-8").startswith(head) and path.read_text("utf-8").endswith(tail)
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(line_end.encode())


@pytest.mark.parametrize("tables", ["", "tables:\n", "tables: {}\n"])
def test_adding_a_topics_first_table(add, tmp_path, tables):
    text = f"topic: shop\nstart: 2022-01-01\n{tables}workflows: {{w: {{command: ls}}}}"
    (tmp_path / "topics" / "shop.yaml").write_text(text)
    assert list(add("o.csv").tables) == ["orders"]


def test_wrong_calls_change_nothing(add, kms, tmp_path):
    add("o.csv")
    path = tmp_path / "topics" / "shop.yaml"
    path.write_text(before := path.read_text("utf-8") + "workflows: {w: {command: ls}}\n", "utf-8")
    for arguments, cause in [
        (["orders", "--file", "deliveries/o.csv"], "exists"),
        (["w", "--file", "deliveries/o.csv"], "the name 'w' is taken"),
        (["Big", "--file", "deliveries/o.csv"], "no valid name"),
        (["new", "--file", "none.csv"], "none.csv is no file"),
        (["new"], "--like"),
    ]:
        status, _, err = kms("add", "shop", *arguments)
        assert (status, cause in err, path.read_text("utf-8")) == (2, True, before), err


def test_a_table_in_the_warehouse_is_a_model(kms, database_url, monkeypatch, tmp_path):
    with closing(psycopg2.connect(database_url)) as connection, connection:
        connection.cursor().execute(
            'CREATE TABLE old (a int, "Line No" int2, p numeric(10,2) NOT NULL, c char(3), v varchar, r real,'
            ' t timestamptz(3), tags text[], PRIMARY KEY ("Line No", a) INCLUDE (c))'
        )
    monkeypatch.setenv("KMS_WAREHOUSE_URL", database_url)
    assert kms("add", "shop", "orders", "--like", "public.old")[0] == 0
    table = load_project(tmp_path).graph("shop").topic.tables["orders"]
    expected = "integer smallint numeric(10,2) varchar(3) text double timestamptz text"
    assert (" ".join(types(table).values()), table.key) == (expected, ("line_no", "a"))
    assert [name for name, column in table.columns.items() if column.required] == ["p"]
    status, _, err = kms("add", "shop", "more", "--like", "public.none")
    assert (status, "no table 'public.none'" in err) == (2, True)


def test_the_station_list_is_drafted_and_read_whole(kms, shared_data, tmp_path):
    file = shared_data / "stations" / "D_Bahnhof_2020_alle.csv"
    assert kms("add", "db", "stations", "--file", file)[0] == 0
    assert load_project(tmp_path).table("db/stations").table.key == ("eva_nr",)
    status, out, err = kms("preview", "db/stations", file)
    assert (status, err) == (0, "6,519 rows read: 6,519 good, 0 rejected.\n")
    assert "Hamburg Elbbrücken,RV,10.0245,53.5345," in out


@pytest.fixture
def preview(kms, tmp_path):
    (tmp_path / "topics" / "shop.yaml").write_text(
        "topic: shop\nstart: 2022-01-01\ntables:\n  orders:\n    file: o_{date}.csv\n    max_rejects: 1\n"
        '    columns: {id: integer, price: "numeric(10,2)", day: {type: date, value: day}}\n'
    )

    def run(content, *options):
        (tmp_path / "o_2022-04-01.csv").write_text(content)
        return kms("preview", "shop/orders", "o_2022-04-01.csv", *options)

    return run


def test_preview_prints_rows_and_rejects_apart(preview, tmp_path):
    assert preview("id;price;new\n007;1,5;x\nx;2;y\n") == (
        0,
        "id,price,day\n7,1.50,2022-04-01\n",
        "o_2022-04-01.csv:3: id: 'x' is no integer\n"
        "o_2022-04-01.csv: not declared, and so not loaded: 'new'.\n"
        "2 rows read: 1 good, 1 rejected.\n",
    )
    assert not (tmp_path / ".kms").exists()


def test_preview_as_json(preview):
    shown = json.loads(preview("id,price\n1,\n2,\nx,2\n", "--json", "--day", "2022-05-05")[1])
    assert shown["rows"] == [{"id": n, "price": None, "day": "2022-05-05"} for n in "12"]
    assert [(reject["line"], reject["record"]) for reject in shown["rejects"]] == [(4, "x,2")]


def test_preview_fails_where_a_load_would(preview):
    status, _, err = preview("id,price\nx,1\ny,2\n3,3\n")
    assert (status, "would not load" in err) == (1, True)
    status, out, err = preview('id,price\n1,1\n2,"2')
    assert (status, out, "never closed" in err) == (1, "", True)


@pytest.mark.parametrize("memo", ["Takings  ", "Takings00"])
def test_a_fixed_width_file_with_a_short_header_line_is_pointed_out(kms, tmp_path, memo):
    lines = ["H202601", *(f"D0000000{number}4000202601150000125{memo}" for number in (1, 2)), "T000002"]
    (tmp_path / "GL_202601.dat").write_text("\n".join(lines))
    assert "may be a fixed-width file" in kms("add", "books", "ledger", "--file", "GL_202601.dat")[1]
