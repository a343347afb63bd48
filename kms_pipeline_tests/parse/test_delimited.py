import json

import pytest

from kms_pipeline_tests.parse.files import parse, refusal

COLUMNS = {"id": "integer", "name": "text", "price": "numeric(10,2)"}
ROWS = [("1", "Müller, Jo", "1.50"), ("2", "Lee", "20.00")]
PLAIN = 'id,name,price\n1,"Müller, Jo",1.50\n2,Lee,20\n'
MANY = "id,name,price\n" + "".join(f"{n},plain,1.50\n" for n in range(8000))

SAVED_AGAIN = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "crlf twice converted": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN.rstrip(),
    "end-of-file mark": PLAIN + "\x1a",
    "utf-8 with a mark": PLAIN.encode("utf-8-sig"),
    "cp1252": PLAIN.encode("cp1252"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "semicolons": "id;name;price\n1;Müller, Jo;1,50\n2;Lee;20\n",
    "tabs": "id\tname\tprice\n1\tMüller, Jo\t1.5\n2\tLee\t20\n",
    "bars": "id|name|price\n1|Müller, Jo|1.5\n2|Lee|20\n",
    "tildes": "id~name~price\n1~Müller, Jo~1.5\n2~Lee~20\n",
    "sep line": "sep=!\nid!name!price\n1!Müller, Jo!1.5\n2!Lee!20\n",
    "all quoted": '"id","name","price"\n"1","Müller, Jo","1.5"\n"2","Lee","20"\n',
    "apostrophes": "'id','name','price'\n'1','Müller, Jo','1.5'\n'2','Lee','20'\n",
    "apostrophes where needed": PLAIN.replace('"', "'"),
    "padded": 'id , name , price\n 1, "Müller, Jo" , 1.5\n2,\u00a0Lee\t,20 \n',
    "title": "Orders; all shops\nas of 1 April, 2022\n\n" + PLAIN,
    "title from a spreadsheet": "Orders,,\n,,\n" + PLAIN,
    "empty rows": PLAIN.replace("\n", "\n\n,,\n  \n,\n"),
    "trailing separators": PLAIN.replace("\n", ",,\n"),
    "trailing separators in the header": PLAIN.replace("price", "price,"),
    "trailing separators in the rows": PLAIN.replace("0\n", "0,\n"),
    "empty first column": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "repeated header": PLAIN.replace("2,Lee", "\ufeffid,name,price\n2,Lee"),
    "other order and case": 'PRICE, Name ,I.D.\n1.5,"Müller, Jo",1\n20,Lee,2\n',
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_that_was_saved_again_gives_the_same_rows(how):
    result = parse(SAVED_AGAIN[how], COLUMNS)
    assert (result.rows, result.rejects) == (ROWS, [])


def test_six_rows_are_all_accounted_for():
    content = "id,day\n1,2022-01-01\n2,2022-01-02\n2,2022-01-02\n3,2022-02-30\n4\n5,2022-01-05\n"
    result = parse(content, {"id": "integer", "day": "date"}, key="id")
    assert result.lines == [2, 3, 4, 7]
    bad_date, short = result.rejects
    assert (bad_date.line, bad_date.column, bad_date.record, bad_date.key) == (
        5,
        "day",
        "3,2022-02-30",
        ("3",),
    )
    assert bad_date.reason == "'2022-02-30' is no date: there is no such day"
    assert (short.line, short.column, short.reason, short.key) == (
        6,
        None,
        "has 1 field, but 2 are expected",
        None,
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_lines_are_those_of_the_file(line_end, small_blocks):
    content = 'Title\n\nid,name,price\n1,"a\nb\n\nc",1\n\n,,\nx,"d\ne",2\n3,5" disk,3\n4\n' + "5,f,5\n" * 30
    result = parse(content.replace("\n", line_end), COLUMNS)
    assert result.rows[:2] == [("1", "a\nb\n\nc".replace("\n", line_end), "1.00"), ("3", '5" disk', "3.00")]
    assert result.lines == [4, 12, *range(14, 44)]
    assert result.rejected == [(10, "id"), (13, None)]


def test_a_nul_byte_costs_one_row():
    result = parse("id,name,price\n1,a,1\n2,b\0c,2\n3,d,3\n", COLUMNS)
    assert result.lines == [2, 4]
    assert [(reject.record, "\0" in reject.reason) for reject in result.rejects] == [("2,b\\x00c,2", False)]


def test_a_long_record_is_shown_in_part():
    (reject,) = parse(f"id,name,price\nx,{'y' * 100_000},1\n", COLUMNS).rejects
    assert reject.record == "x," + "y" * 3998 + "..."


def test_a_stray_quote_takes_no_other_row_with_it():
    result = parse('id,name,price\n1,"a,1\n2,b,2\n3,"c",3\n4,"d"e,4\n', COLUMNS)
    assert result.rows == [("2", "b", "2.00"), ("3", "c", "3.00")]
    assert result.rejected == [(2, None), (5, None)]


@pytest.mark.parametrize("rest", ["", "\n", "\n3,c,3\n4,d,4\n"])
def test_a_file_that_ends_inside_quotes_is_refused(rest):
    assert "f.csv:3: a quote opens here and is never closed" in refusal(
        f'id,name,price\n1,a,1\n2,"b{rest}', COLUMNS
    )


def test_two_stray_quotes_do_not_swallow_the_rows_between_them():
    content = 'id,name,price\n1,"a,1\n2,b,2\n3,5",3\n'
    assert "f.csv:2: a quote opens here and takes in the next 2" in refusal(content, COLUMNS)
    assert [row[1] for row in parse(content, COLUMNS, format={"quote": ""}).rows] == ['"a', "b", '5"']
    assert [row[1] for row in parse(content, COLUMNS, format={"quote": '"'}).rows] == ["a,1\n2,b,2\n3,5"]


def test_an_address_over_two_lines_is_one_value():
    result = parse('id,name,price\n1,"Main St, Apt 2\nTown, State",1\n', COLUMNS)
    assert result.rows == [("1", "Main St, Apt 2\nTown, State", "1.00")]


def test_backslashes_escape_only_where_quotes_need_them():
    escaped = parse('id,name,price\n1,"say \\"hi\\", C:\\temp",1\n', COLUMNS)
    assert escaped.rows[0][1] == 'say "hi", C:\\temp'
    assert parse('id,name,price\n1,"C:\\",1\n2,"b",2\n', COLUMNS).rows[0][1] == "C:\\"
    unquoted = parse('id,name,price\n1,a\\,b,1\n2,"c",2\n', COLUMNS, format={"quote": "", "escape": "\\"})
    assert [row[1] for row in unquoted.rows] == ["a,b", '"c"']


def test_apostrophes_in_names_are_no_quotes():
    result = parse("id,name,price\n1,'s-Hertogenbosch,1\n2,'Ole',2\n", COLUMNS)
    assert [row[1] for row in result.rows] == ["'s-Hertogenbosch", "'Ole'"]


@pytest.mark.parametrize("end", ["", ","])
def test_a_value_that_lacks_its_quotes_does_not_shift_the_others(end):
    rows = ["id,name,note", "1,a,x", "2,Lee, Ann,", "3,c,y", "4,Lee, Ann,z", "5,e,"]
    result = parse("".join(f"{row}{end}\n" for row in rows), dict.fromkeys(["id", "name", "note"], "text"))
    assert (result.lines, result.rejected) == ([2, 4, 6], [(3, None), (5, None)])


def test_a_second_header_in_another_order_is_refused():
    assert "f.csv:4: a second header" in refusal(PLAIN + "name,id,price\n7,8,9\n", COLUMNS)


def test_rows_above_the_header_are_not_taken_for_titles():
    assert "f.csv:3: the header is here" in refusal("1,a,1\n2,b,2\nid,name,price\nx,c,3\n", COLUMNS)


def test_one_column_may_hold_commas():
    assert parse("price\n1,5\n2\n", {"price": "numeric"}).rows == [("1.5",), ("2",)]


@pytest.mark.parametrize("content", ["", "\n \n", "\ufeff"])
def test_an_empty_file_is_refused(content):
    assert "f.csv: the file is empty" in refusal(content, COLUMNS)


def test_a_header_alone_is_a_day_with_no_rows():
    assert parse("id,name,price", COLUMNS).batches == []


def test_a_footer_is_skipped_on_request(small_blocks):
    content = (
        PLAIN + "3,x,1\n" * 20 + "Total,,41.50\n\nprinted on Monday by the export of the shop system\n\n"
    )
    result = parse(content, COLUMNS, format={"skip_footer": 2})
    assert (len(result.rows), result.rejects) == (22, [])


def test_with_no_header_the_columns_go_by_position():
    content = PLAIN.partition("\n")[2]
    assert parse(content, COLUMNS, format={"header": False}).rows == ROWS
    assert "header: false" in refusal(content, COLUMNS)
    assert "3 fields" in refusal(content, {"id": "text", "name": "text"}, format={"header": False})


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_umlaut_may_come_late(encoding, monkeypatch):
    monkeypatch.setattr("kms_pipeline.parse.limits.BLOCK_BYTES", 20_000)
    assert parse((MANY + "9,Größe €,1\n").encode(encoding), COLUMNS).rows[-1][1] == "Größe €"


def test_a_file_that_changes_its_encoding_is_refused():
    content = (MANY + "8,Jürgen,1\n").encode() + "9,Jürgen,1\n".encode("cp1252")
    assert "f.csv:8003: the byte 0xfc is not valid in utf-8" in refusal(content, COLUMNS)


def test_an_encoding_can_be_named():
    content = "id,name,price\n1,Łódź,1\n".encode("cp1250")
    assert parse(content, COLUMNS, format={"encoding": "cp1250"}).rows[0][1] == "Łódź"
    assert "utf-16-le" in refusal(PLAIN.encode("utf-16-le"), COLUMNS)
    assert parse(PLAIN.encode("utf-16-le"), COLUMNS, format={"encoding": "utf-16-le"}).rows == ROWS


def test_csv_spectrum(shared_data):
    files = sorted((shared_data / "csv-spectrum").glob("*.csv"))
    assert len(files) == 11
    for file in files:
        expected = json.loads(file.with_suffix(".json").read_text("utf-8"))
        result = parse(file.read_bytes(), dict.fromkeys(expected[0], "text"))
        assert result.rows == [tuple(value.strip() or None for value in row.values()) for row in expected], (
            file
        )
