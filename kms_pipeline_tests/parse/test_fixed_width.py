import pytest
from pydantic import ValidationError

from kms_pipeline.spec.table import Table
from kms_pipeline_tests.parse.files import parse, refusal

COLUMNS = {
    "id": {"type": "integer", "position": "2-4"},
    "name": {"type": "text", "position": "5-12"},
    "amount": {"type": "numeric(9,2)", "position": "13-19", "scale": 2},
    "note": {"type": "text", "position": "20-24"},
}
PLAIN = "D001Müller  0012345ok   \nD  2Lee          -5     \n"
ROWS = [("1", "Müller", "123.45", "ok"), ("2", "Lee", "-0.05", None)]
SAVED_AGAIN = {
    "as it is": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "without the padding": "\n".join(line.rstrip() for line in PLAIN.splitlines()),
    "blank lines and an end mark": "\n" + PLAIN.replace("\n", "\n   \n") + "\x1a",
    "with a mark": PLAIN.encode("utf-8-sig"),
    "cp1252": PLAIN.encode("cp1252"),
    "utf-16": PLAIN.encode("utf-16"),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_positions_count_characters_however_the_file_was_saved(how):
    result = parse(SAVED_AGAIN[how], COLUMNS)
    assert (result.rows, result.rejects) == (ROWS, [])


@pytest.mark.parametrize("line_end", ["\x85", "\n"])
def test_ebcdic_with_either_of_its_line_ends(line_end):
    content = PLAIN.replace("\n", line_end).encode("cp037")
    assert parse(content, COLUMNS, format={"encoding": "cp037"}).rows == ROWS


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_line_that_ends_within_a_number_is_not_read_as_a_smaller_one(line_end):
    result = parse(f"D001Ann     00123{line_end}D002Bo{line_end}D003Cy      0000100{line_end}", COLUMNS)
    assert result.rows == [("2", "Bo", None, None), ("3", "Cy", "1.00", None)]
    assert result.rejects[0].reason == "may be cut off: the line ends after 17 characters, within 13-19"


def test_scale_implies_decimals_and_takes_no_others():
    columns = {"n": "text", "v": {"type": "numeric(5,2)", "scale": 2, "default": "1.5", "map": {"x": "2.5"}}}
    result = parse("n;v\na;7\nb;12345-\nc;\nd;x\ne;1,50\nf;123456\ng;+000000100\n", columns)
    assert [value for _, value in result.rows] == ["0.07", "-123.45", "1.50", "2.50", "1.00"]
    assert [reject.reason for reject in result.rejects] == [
        "'1,50' is not only digits, but 'scale' implies 2 decimals",
        "'123456' is too large for numeric(5,2)",
    ]


def test_the_sign_may_be_punched_over_the_last_digit():
    column = {"type": "numeric", "position": "1-5", "scale": 2}
    content = "0012E\n0012N\n0010}\n0000{\n00125\n"
    result = parse(content, {"v": column | {"overpunch": True}})
    assert result.rows == [("1.25",), ("-1.25",), ("-1",), ("0",), ("1.25",)]
    assert parse(content, {"v": column}).lines == [5]


@pytest.mark.parametrize("records", ["^D", "^(?!H|T)", r"^D.{18}\w* *$"])
def test_records_selects_the_lines_of_one_table(records, small_blocks):
    result = parse("Header\r\n" + PLAIN.replace("\n", "\r\n") * 9 + "Trailer\r\n", COLUMNS, records=records)
    assert (result.rows, result.lines, result.rejects) == (ROWS * 9, list(range(2, 20)), [])


def test_a_file_with_no_line_for_the_table_says_so():
    assert parse(PLAIN, COLUMNS, records="^X").notes == ["f.csv: no line fits 'records', '^X'."]


def test_titles_and_a_footer_are_skipped_on_request():
    result = parse(f"Report\n\n ID NAME\n{PLAIN}END\n\n", COLUMNS, format={"skip_rows": 3, "skip_footer": 1})
    assert (result.rows, result.lines, result.rejects) == (ROWS, [4, 5], [])


def test_record_types_of_a_delimited_file_have_widths_of_their_own():
    content = "H|2022-04-01\n" + "O|1|Ann|x|y\n" * 300 + "L|1|2,5\nL|1|4\nT|9\n"
    columns = {"order_id": {"type": "integer", "position": 2}, "price": {"type": "numeric", "position": 3}}
    result = parse(content, columns, records=r"^L\|", format={"header": False})
    assert (result.rows, result.lines, result.rejects) == ([("1", "2.5"), ("1", "4")], [302, 303], [])
    named = parse("type,id\nH,x,y,z\nD,1\nD,2\n", {"id": "integer"}, records="^D,")
    assert (named.rows, named.rejects) == ([("1",), ("2",)], [])


def test_a_position_reaches_a_column_with_no_name_or_a_repeated_one():
    content = "a,a,,b\n1,2,3,4\n"
    columns = {"a": "text", "a2": {"type": "text", "position": 2}, "c": {"type": "text", "position": 3}}
    assert parse(content, columns).rows == [("1", "2", "3")]
    assert "'position: 3'" in parse(content, {"b": "text"}).notes[1]
    assert "'position: 9', but" in refusal(content, {"b": "text", "c": {"type": "text", "position": 9}})


def test_the_names_of_a_header_of_two_rows_are_joined():
    header = "Region,Sales,,Cost,\n,Q1,Q2,Q1,Q2\n"
    columns = dict.fromkeys(["region", "sales_q2", "cost_q1"], "text")
    result = parse(f"Report\n{header}N,1,2,3,4\n{header}S,5,6,7,8\n", columns, format={"header_rows": 2})
    assert (result.rows, result.lines) == ([("N", "2", "3"), ("S", "6", "7")], [4, 7])


def test_skip_rows_passes_over_lines_that_would_refuse_the_file(small_blocks):
    content = '1,"a\r\n2,b,2\r\n3,c,3\r\n' * 9 + "id,name,price\r\n4,d,4\r\n"
    result = parse(content, {"id": "integer", "name": "text"}, format={"skip_rows": 27})
    assert (result.rows, result.lines) == ([("4", "d")], [29])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": {"a": {"type": "text", "position": "5-2"}}}, "is no position"),
        ({"columns": {"a": {"type": "text", "position": "0"}}}, "is no position"),
        ({"columns": COLUMNS | {"b": {"type": "text", "position": 30}}}, "One character is 19-19"),
        ({"columns": COLUMNS, "format": {"header": True}}, "give 'skip_rows'"),
        ({"columns": {"a": {"type": "integer", "scale": 2}}}, "Use numeric"),
        ({"columns": COLUMNS, "records": "^(D"}, "no regular expression"),
        ({"columns": COLUMNS, "control": {"pattern": r"T(\d+)"}}, "named group"),
        ({"columns": COLUMNS, "control": {"pattern": r"T(?P<amont>\d+)"}}, "Did you mean 'amount'"),
        ({"columns": COLUMNS, "control": {"pattern": r"T(?P<md5>\w+)"}}, "its own checksum"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(ValidationError, match=cause):
        Table.model_validate(options)
