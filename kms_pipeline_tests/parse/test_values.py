import io
from contextlib import closing

import psycopg2
import pytest

from kms_pipeline.spec.types import ColumnType
from kms_pipeline_tests.parse.files import ZONE, column_file, parse, refusal

# For each type: what is delivered and what it means, then what is rejected.
SPELLINGS = {
    "smallint": ({"32767": "32767", "-32768": "-32768", "000000012": "12"}, ["32768", "-32769", "100000"]),
    "integer": (
        {"+5": "5", "12.0": "12", "1,234,567": "1234567", "1 234": "1234", "1'234": "1234", "7-": "-7"},
        ["1.5", "0x1F", "1_000", "1e3", "1.23457E+11", "2147483648", "١٢", "12 34", "--1", "-", "NaN"],
    ),
    "bigint": (
        {"9223372036854775807": "9223372036854775807", "-9223372036854775808": "-9223372036854775808"},
        ["9223372036854775808", "-9223372036854775809", "9" * 5000],
    ),
    "numeric(10,2)": (
        {
            "12.5": "12.50",
            "12.5000": "12.50",
            ".5": "0.50",
            "5.": "5.00",
            "(3.10)": "-3.10",
            "−1,234.5": "-1234.50",
            "1,23,456.00": "123456.00",
            "1.5e2": "150.00",
            "99999999.99": "99999999.99",
        },
        ["0.5051", "12.505", "100000000", "1e8", "1e-3", "NaN", "Infinity", "12 €", "5%", "1.2.3", "."],
    ),
    "numeric(2,2)": ({"0.25": "0.25", "0": "0.00"}, ["1", "1.00"]),
    "numeric": ({"0." + "1" * 60: "0." + "1" * 60, "1E-30": "0." + "0" * 29 + "1"}, ["1e9999", "1e-9999"]),
    "double": (
        {"1.5": "1.5", "1e308": "1e+308", "5e-324": "5e-324", "0e999": "0.0", "-2.5E-3": "-0.0025"},
        ["1e309", "1e-400", "inf", "NaN", "1" + "0" * 400, "0." + "0" * 400 + "1"],
    ),
    "boolean": (
        {"TRUE": "true", "f": "false", "1": "true", "Nein": "false", "WAHR": "true"},
        ["2", "tr", "-"],
    ),
    "date": (
        {
            "2024-02-29": "2024-02-29",
            "1.2.2022": "2022-02-01",
            "20221231": "2022-12-31",
            "2022/1/5": "2022-01-05",
            "5. März 2022": "2022-03-05",
            "March 5th, 2022": "2022-03-05",
            "05-MAR-2022": "2022-03-05",
            "2022-03-05 00:00:00": "2022-03-05",
            "0001-01-01": "0001-01-01",
            "9999-12-31": "9999-12-31",
        },
        [
            "today",
            "infinity",
            "2023-02-29",
            "0000-01-01",
            "2022-13-01",
            "31.12.22",
            "44651",
            "2022-03-05 10:00",
        ],
    ),
    "time": (
        {
            "9:05": "09:05:00",
            "12:30 AM": "00:30:00",
            "12:30:01 pm": "12:30:01",
            "23:59:59,5": "23:59:59.500000",
        },
        ["24:00", "23:59:60", "13:00 PM", "10:00+01", "allballs", "10:00:00.1234567"],
    ),
    "timestamp": (
        {
            "2022-03-27T02:30:00": "2022-03-27 02:30:00",
            "31.12.2022 7:05": "2022-12-31 07:05:00",
            "2022-12-31": "2022-12-31 00:00:00",
            "20221231T235959": "2022-12-31 23:59:59",
            "2022-12-31 10:00:00.123456000": "2022-12-31 10:00:00.123456",
        },
        ["2022-12-31T10:00:00Z", "2022-12-31 10:00:00.1234567", "2022-12-31 24:00:00", "now"],
    ),
    "timestamptz": (
        {
            "2022-01-01 12:00": "2022-01-01 12:00:00+01:00",
            "2022-03-27 01:59:59": "2022-03-27 01:59:59+01:00",
            "2022-03-27 03:00:00": "2022-03-27 03:00:00+02:00",
            "2022-10-30 02:30:00+0100": "2022-10-30 02:30:00+01:00",
            "2022-07-01T10:00:00Z": "2022-07-01 12:00:00+02:00",
            "2022-07-01 10:00 -05:30": "2022-07-01 17:30:00+02:00",
            "1890-01-01 00:00": "1890-01-01 00:00:00+00:53:28",
            "2090-07-01 00:00": "2090-07-01 00:00:00+02:00",
        },
        [
            "2022-03-27 02:30",
            "2022-10-30 02:30",
            "2022-01-01 10:00+16:00",
            "2022-01-01 10:00 EST",
            "0000-00-00",
        ],
    ),
    "uuid": (
        dict.fromkeys(
            ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc999c0b4ef8bb6d6bb9bd380a11"],
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        ),
        ["a0eebc99", "g" * 32],
    ),
    "jsonb": (
        {text: text for text in ['{"a": [0.10, null]}', '"\\\\u0000"', '"\\ud83d\\ude00"', "1e400"]},
        [
            '"\\u0000"',
            '{"\\ud800": 1}',
            "NaN",
            "1e999999",
            '{"a": 1, "a": 2}',
            "{a}",
            "[" * 5000 + "]" * 5000,
        ],
    ),
    "varchar(5)": ({"äöüß€": "äöüß€"}, ["x" * 6]),
    "text": (
        {
            text: text
            for text in ["0042", "42", "NA", "null", "None", "\\N", "\\.", "a\n\\.\nb", 'a,"b"\r\nc']
        },
        ["a\0b"],
    ),
}


@pytest.mark.parametrize("type_", SPELLINGS)
def test_each_value_is_read_exactly_or_rejected(type_):
    good, bad = SPELLINGS[type_]
    result = parse(column_file([*good, "", *bad]), {"v": type_})
    assert [value for (value,) in result.rows] == [*good.values(), None]
    assert [reject.column for reject in result.rejects] == ["v"] * len(bad)


def copy(cursor, result, columns):
    cursor.execute(f"CREATE TABLE t ({columns}, line bigint, part int)")
    data = b"".join(bytes(batch.copy_data(7)) for batch in result.batches)
    cursor.copy_expert("COPY t FROM STDIN", io.BytesIO(data))


@pytest.fixture
def cursor(database_url):
    with closing(psycopg2.connect(database_url)) as connection:
        yield connection.cursor()


def test_postgres_stores_what_was_meant(cursor):
    for type_, (good, bad) in SPELLINGS.items():
        sql = ColumnType.parse(type_).sql
        copy(cursor, parse(column_file([*good, "", *bad]), {"v": type_}), f"v {sql}")
        cursor.execute(
            f"SELECT array_agg(v ORDER BY line) = %s::text[]::{sql}[], min(part) FROM t",
            [[*good.values(), None]],
        )
        assert cursor.fetchone() == (True, 7), type_
        cursor.execute("DROP TABLE t")


def test_postgres_agrees_on_local_times_all_through_a_year(cursor):
    times = [
        f"2022-{m:02}-{d:02} {h:02}:30" for m in range(1, 13) for d in range(24, 29) for h in (0, 1, 3, 23)
    ]
    columns = {"v": "timestamptz", "local": {"type": "timestamp", "from": "v"}}
    copy(cursor, parse(column_file(times), columns), "v timestamptz, local timestamp")
    cursor.execute("SELECT count(*) FROM t WHERE v = local AT TIME ZONE %s", [ZONE])
    assert cursor.fetchone() == (len(times),)


def test_empty_text_and_null_stay_apart(cursor):
    columns = {"n": "text", "a": {"type": "text", "default": ""}, "b": "text"}
    copy(cursor, parse("n,a,b\n\\.,,\n", columns), "n text, a text, b text")
    cursor.execute("SELECT * FROM t")
    assert cursor.fetchall() == [("\\.", "", None, 2, 7)]


def test_a_key_that_no_index_can_hold_is_rejected(cursor):
    noise = "".join(chr(0x4E00 + n * 7919 % 20_000) for n in range(1100))
    result = parse(column_file([noise[:666], noise]), {"v": "text"}, key="v")
    copy(cursor, result, "v text PRIMARY KEY")
    assert cursor.rowcount == 1
    assert [(reject.line, reject.key) for reject in result.rejects] == [(3, None)]


def test_a_row_that_no_page_can_hold_is_rejected(cursor):
    names = [f"c{n}" for n in range(700)]
    rows = [names, ["x" * 10] * 700, ["x" * 15] * 700]
    result = parse("\n".join(map(",".join, rows)), dict.fromkeys(names, "text"))
    copy(cursor, result, ", ".join(f"{name} text" for name in names))
    assert (cursor.rowcount, result.rejected) == (1, [(3, None)])


def values(delivered, column, delimiter=",", **options):
    """Each value as it is read, and '!' where its row is rejected."""
    result = parse(column_file(delivered, delimiter), {"v": column}, **options)
    by_line = {line: value for line, (value,) in zip(result.lines, result.rows, strict=True)}
    return [by_line.get(line + 2, "!") for line in range(len(delivered))]


@pytest.mark.parametrize(
    ("delimiter", "type_", "delivered", "meant"),
    [
        (";", "numeric", ["1.234", "5,5"], ["1234", "5.5"]),
        (";", "numeric", ["1.234", "5.5"], ["1.234", "5.5"]),
        (";", "numeric", ["1,234", "0,500"], ["1.234", "0.5"]),
        (";", "numeric", ["1.234", "1.234.567"], ["1234", "1234567"]),
        (";", "numeric", ["1,5", "2,5", "3.5"], ["1.5", "2.5", "!"]),
        (";", "integer", ["1.234", "5"], ["1234", "5"]),
        (",", "numeric", ["1.234"], ["1.234"]),
        (",", "numeric", ["1.234", "1,5"], ["1234", "1.5"]),
        (",", "numeric(10,2)", ["12.505"], ["!"]),
        (",", "numeric(10,2)", ["12.505", "1,5", "9.99"], ["!", "!", "9.99"]),
        (",", "integer", ["1,234", "5"], ["1234", "5"]),
        (",", "date", ["01/02/2022", "13/02/2022"], ["2022-02-01", "2022-02-13"]),
        (",", "date", ["01/02/2022", "02/13/2022"], ["2022-01-02", "2022-02-13"]),
        (",", "date", ["02/02/2022", "13/13/2022"], ["2022-02-02", "!"]),
        (",", "date", ["01.02.2022", "02.13.2022"], ["2022-02-01", "!"]),
    ],
)
def test_the_file_settles_what_a_value_leaves_open(delimiter, type_, delivered, meant):
    assert values(delivered, type_, delimiter) == meant


@pytest.mark.parametrize(
    ("delimiter", "type_", "delivered", "option", "meant"),
    [
        (";", "numeric", ["1.234"], {"decimal": ","}, ["1234"]),
        (",", "numeric", ["1,234"], {"decimal": ","}, ["1.234"]),
        (";", "numeric", ["1.234", "1,5", "2.5"], {"decimal": "."}, ["1.234", "!", "2.5"]),
        (",", "date", ["01/02/2022"], {"date_order": "mdy"}, ["2022-01-02"]),
        (
            ",",
            "date",
            ["1/2/2022", "13/2/2022", "2/13/2022"],
            {"date_order": "dmy"},
            ["2022-02-01", "2022-02-13", "!"],
        ),
    ],
)
def test_an_ambiguous_file_is_refused_and_an_option_settles_it(delimiter, type_, delivered, option, meant):
    message = refusal(column_file(delivered, delimiter), {"v": type_})
    assert message.startswith(f"f.csv:2: '{delivered[0]}' in the column 'v' is ambiguous")
    assert f"format: {{{next(iter(option))}:" in message
    assert values(delivered, type_, delimiter, format=option) == meant


def test_evidence_may_come_in_the_last_line(small_blocks):
    assert values(["1.234"] * 40 + ["5,5"], "numeric")[0] == "1234"
    assert values(["01/02/2022"] * 40 + ["01/13/2022"], "date")[0] == "2022-01-02"


def test_late_values_that_speak_against_early_ones_refuse_the_file(small_blocks):
    content = column_file(["5,5"] + ["1.234"] * 20 + ["2.5"] * 5, ";")
    assert "'5,5' on line 2 and '2.5' on line 23" in refusal(content, {"v": "numeric"})


@pytest.mark.parametrize(
    ("type_", "doubtful", "slip", "other"),
    [("numeric", "1,234", "1,23", "1.5"), ("date", "01/02/2022", "13/02/2022", "02/13/2022")],
)
def test_one_slip_does_not_turn_a_column_against_the_rest_of_the_file(type_, doubtful, slip, other):
    content = "a;b\n" + f"{doubtful};{other}\n" * 2 + f"{slip};{other}\n"
    message = refusal(content, dict.fromkeys("ab", type_))
    assert f"'{doubtful}' in the column 'a' is ambiguous" in message
    assert f"'{slip}' on line 4" in message


def test_a_column_follows_its_own_values_before_those_of_others():
    columns = dict.fromkeys("abc", "numeric")
    result = parse("a;b;c\n1,5;1.5;1.234\n2,5;2.125;1.000\n" + "3,5;1;1\n" * 10, columns)
    assert result.rows[:2] == [("1.5", "1.5", "1234"), ("2.5", "2.125", "1000")]


def test_formats_come_first_and_in_order():
    column = {"type": "date", "formats": ["%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%Y"]}
    delivered = ["01/02/2022", "13/02/2022", "1/23/20", "2009", "2022-03-04", "1/2/202"]
    assert values(delivered, column) == [
        "2022-01-02",
        "2022-02-13",
        "2020-01-23",
        "2009-01-01",
        "2022-03-04",
        "!",
    ]
    assert values(["2022-01-02"], {"type": "date", "formats": "%Y-%d-%m"}) == ["2022-02-01"]
    assert values(["2022111"], {"type": "date", "formats": "%Y%m%d"}) == ["!"]
    assert values(["2022.032", "2022-03-04"], {"type": "date", "formats": "%Y.%j"}) == [
        "2022-02-01",
        "2022-03-04",
    ]


@pytest.mark.parametrize("more", [[], ["%Y.%j"]])
def test_a_day_that_contradicts_its_format_is_not_read_the_other_way_round(more):
    column = {"type": "date", "formats": ["%d/%m/%Y", "%m.%d.%Y", *more]}
    delivered = ["01/02/2022", "01/13/2022", "13.01.2022", "2022-01-13"]
    assert values(delivered, column) == ["2022-02-01", "!", "!", "2022-01-13"]


@pytest.mark.parametrize("zone", ["Z", " UTC", " GMT"])
def test_a_format_that_spells_out_utc_is_not_read_as_local_time(zone):
    column = {"type": "timestamptz", "formats": f"%Y-%m-%dT%H:%M{zone}"}
    assert values([f"2022-01-01T10:00{zone}"], column) == ["2022-01-01 11:00:00+01:00"]


@pytest.mark.parametrize("negative", ["($5)", "–5"])
def test_no_reason_suggests_stripping_a_sign(negative):
    [reject] = parse(f"a\n{negative}\n", {"a": "numeric"}).rejects
    assert reject.reason == f"'{negative}' is no numeric"


def test_reasons_name_the_option_that_helps():
    result = parse("a,b\n1/23/20,1\n,12 €\n", {"a": "date", "b": "numeric"})
    assert "'formats' with %y" in result.rejects[0].reason
    assert 'strip: "€"' in result.rejects[1].reason


def test_values_are_cleaned_before_they_are_typed():
    column = {"type": "numeric", "strip": "€*", "map": {"free": "0.125", "?": ""}}
    delivered = ["1,5 €", "*free*", "?", "n/a", "€"]
    assert values(delivered, column, ";", format={"null_values": ["n/a"]}) == [
        "1.5",
        "0.125",
        None,
        None,
        None,
    ]


def test_allowed_values_are_compared_by_meaning():
    assert values(["01", "2.0", "3", ""], {"type": "integer", "values": ["1", "2"]}) == ["1", "2", "!", None]
    assert values(["a", "A"], {"type": "text", "values": ["a"]}) == ["a", "!"]


def test_defaults_are_counted_in_good_rows_only():
    columns = {
        "id": "integer",
        "a": {"type": "integer", "default": "-1", "invalid": "default"},
        "b": {"type": "date", "invalid": "default"},
        "c": {"type": "timestamptz", "default": "2022-07-01", "optional": True},
        "day": {"type": "date", "value": "day"},
    }
    result = parse("id,a,b\n1,,\n2,x,y\nz,,y\n", columns, key=["id", "day"])
    assert result.rows == [(n, "-1", None, "2022-07-01 00:00:00+02:00", "2022-04-01") for n in "12"]
    assert (result.defaults, result.rejected, result.rejects[0].key) == (3, [(4, "id")], None)


def test_keys_and_required_columns_need_a_value():
    columns = {
        "a": "text",
        "b": {"type": "text", "default": ""},
        "c": {"type": "integer", "required": True, "invalid": "default"},
    }
    result = parse("a,b,c\n,x,1\nk,,1\nl,,\nm,,x\n", columns, key=["b", "a"])
    assert result.rows == [("k", "", "1")]
    assert [(r.column, r.key) for r in result.rejects] == [("a", None), ("c", ("", "l")), ("c", ("", "m"))]
