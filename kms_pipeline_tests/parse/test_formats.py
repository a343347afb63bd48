import gzip
import io
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from kms_pipeline.parse import limits
from kms_pipeline_tests.parse.files import parse, refusal

COLUMNS = {"id": "integer", "price": "numeric"}
CSV = b"id,price\n1,1.234\n2,\n"
ROWS = [("1", "1.234"), ("2", None)]


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def as_parquet(**columns):
    parquet.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def as_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SHEET = [["id", "price"], [1, 1.234], [2, None]]
FILES = {
    "f.csv.gz": gzip.compress(CSV),
    "members.gz": gzip.compress(CSV[:12]) + gzip.compress(CSV[12:]),
    "f.zip": zipped({"export/": "", "export/f.csv": CSV, "__MACOSX/._f.csv": "x"}),
    "f.jsonl": b'{"id": 1, "price": 1.234}\n\n{"ID": "2"}',
    "f.parquet": as_parquet(id=[1, 2], price=[1.234, None]),
    "f.xlsx": as_workbook(one=SHEET),
}
FILES |= {"f.jsonl.gz": gzip.compress(FILES["f.jsonl"]), "book.zip": zipped({"f.xlsx": FILES["f.xlsx"]})}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows_whatever_its_name(name):
    assert parse(FILES[name], COLUMNS, name=name).rows == ROWS
    assert parse(FILES[name], COLUMNS, name="delivery.dat").rows == ROWS


@pytest.mark.parametrize("name", ["f.csv.gz", "f.zip", "f.parquet", "f.xlsx"])
def test_a_file_that_is_cut_off_is_refused(name):
    assert refusal(FILES[name][:-6], COLUMNS, name=name).startswith(f"{name}: cannot be read")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"a.csv": CSV, "b.csv": CSV}), "holds 2 files: 'a.csv' 'b.csv'"),
        (zipped({}), "holds 0 files"),
        (gzip.compress(gzip.compress(CSV)), "packed twice"),
        (b"<!DOCTYPE html><title>Sign in</title>", "a web page"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an xls workbook"),
        (bytes(1000), "no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_named(content, cause):
    assert cause in refusal(content, COLUMNS)


def test_json_lines_keep_numbers_and_documents_as_written():
    content = (
        '{"n": 0.1000000000000000000001, "t": 1.50, "j": {"a": [1.10, "ü"]}}\n{"n": 1, "t": true, "j": "x"}\n'
    )
    result = parse(content, {"n": "numeric", "t": "text", "j": "jsonb"}, name="f.jsonl")
    assert result.rows == [("0.1000000000000000000001", "1.50", '{"a": [1.10, "ü"]}'), ("1", "true", '"x"')]


def test_a_bad_json_line_costs_one_row():
    lines = [
        '{"id": 1',
        "5",
        '{"id": 1, "id": 2}',
        '{"id": "\\ud800"}',
        '{"id": NaN}',
        '{"id": 6, "price": 1}',
    ]
    result = parse("\n".join(lines), COLUMNS, name="f.jsonl")
    assert result.lines == [6]
    assert result.rejected == [(1, None), (2, None), (3, None), (4, None), (5, "id")]


def test_a_member_is_absent_only_if_no_line_has_it(small_blocks):
    content = '{"id": 1, "other": 1}\n' * 20
    assert "'price' is missing" in refusal(content, COLUMNS, name="f.jsonl")
    assert parse(content, COLUMNS, name="f.jsonl", optional=["price"]).absent == {"price"}
    late = parse(content + '{"id": 2, "price": 3}', COLUMNS, name="f.jsonl")
    assert (late.absent, late.notes) == (set(), ["f.jsonl: not declared, and so not loaded: 'other'."])


def test_json_lines_that_may_lack_a_required_column_load_without_it(small_blocks):
    columns = {
        "id": "integer",
        "price": {"type": "numeric", "required": True, "start": "2022-05-01"},
        "shop": {"type": "text", "optional": True, "default": "web"},
    }
    content = '{"id": 1}\n' * 20
    result = parse(content, columns, name="f.jsonl")
    assert (result.rows, result.defaults) == ([("1", None, "web")] * 20, 0)
    late = parse(content + '{"id": 2, "price": 3}', columns, name="f.jsonl")
    assert (late.rows, len(late.rejects)) == ([("2", "3", "web")], 20)


def test_json_lines_can_say_no_rows_only_with_an_empty_file():
    result = parse("", COLUMNS, name="f.jsonl")
    assert (result.rows, result.notes) == ([], ["f.jsonl: the file is empty."])


def test_a_json_document_is_not_taken_for_json_lines():
    assert "not JSON Lines" in refusal('[\n{"id": 1},\n{"id": 2}\n]', COLUMNS, name="f.json")


def test_parquet_types():
    code = UUID(int=5)
    content = as_parquet(
        a=pa.array([Decimal("0E-10")], pa.decimal128(20, 10)),
        b=[123456789012345.0],
        c=[datetime(2022, 7, 1, 10, tzinfo=UTC)],
        d=[date(2022, 1, 2)],
        e=[{"x": [1, None]}],
        f=pa.array(["k"]).dictionary_encode(),
        g=pa.array([code.bytes], pa.uuid()),
        h=[time(9, 5)],
        i=[False],
    )
    types = ["integer", "bigint", "timestamptz", "date", "jsonb", "text", "uuid", "time", "boolean"]
    (row,) = parse(content, dict(zip("abcdefghi", types, strict=True))).rows
    assert row[:4] == ("0", "123456789012345", "2022-07-01 12:00:00+02:00", "2022-01-02")
    assert row[4:] == ('{"x": [1, null]}', "k", str(code), "09:05:00", "false")


def test_parquet_values_are_checked_like_any_others():
    result = parse(as_parquet(id=[1.0, 1.5, 3.0], price=[float("nan"), 1.0, 2.0]), COLUMNS)
    assert (result.lines, result.rejected) == ([3], [(1, "price"), (2, "id")])
    assert result.rejects[1].record == '{"id": "1.5", "price": "1"}'
    assert "'id' holds binary" in refusal(as_parquet(id=[b"\xff"], price=[1]), COLUMNS)


def test_a_workbook_as_people_make_it():
    rows = [
        ["Orders"],
        [],
        [None, "ID", "Price", "Day", "Code"],
        [None, 1, 0.1 + 0.2, date(2022, 1, 2), 42],
        [],
        [None, "2", "1,5", "3.1.2022", "0042"],
        [None, 3, 1.234, datetime(2022, 1, 4), None],
        [None, 4, "#DIV/0!"],
    ]
    result = parse(as_workbook(notes=[["Read me"]], data=rows), COLUMNS | {"day": "date", "code": "text"})
    assert result.rows == [
        ("1", "0.3", "2022-01-02", "42"),
        ("2", "1.5", "2022-01-03", "0042"),
        ("3", "1.234", "2022-01-04", None),
    ]
    assert (result.lines, result.rejected) == ([4, 6, 7], [(8, "price")])


def test_a_long_number_in_a_workbook_is_not_rounded():
    content = as_workbook(one=[*SHEET[:1], [1, 1234567890123456], [2, 10**15]])
    assert parse(content, COLUMNS).rows == [("1", "1234567890123456"), ("2", "1000000000000000")]


def test_a_formula_with_no_result_is_not_read_as_empty():
    assert "never been calculated" in refusal(as_workbook(one=[*SHEET, [3, "=B2*2"]]), COLUMNS)


def test_two_sheets_that_fit_need_the_option():
    content = as_workbook(march=SHEET[:2], april=SHEET)
    assert "format: {sheet: 'march'}" in refusal(content, COLUMNS)
    assert parse(content, COLUMNS, format={"sheet": "april"}).rows == ROWS
    assert "Did you mean 'april'?" in refusal(content, COLUMNS, format={"sheet": "April"})


def test_a_stray_cell_far_away_is_refused_before_the_sheet_is_read():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "id", "x"
    book.save(buffer := io.BytesIO())
    assert "spans 1,048,576 rows and 16,384 columns" in refusal(buffer.getvalue(), COLUMNS)


@pytest.mark.parametrize("start", [b"", CSV, CSV + b'3,"'])
def test_a_record_past_the_limit_is_refused(start):
    message = refusal(start + b"x" * (limits.MAX_RECORD_BYTES + 1), COLUMNS)
    assert message.startswith(f"f.csv:{4 if start else 1}: this record is longer than the limit of 16 MB")


def test_too_many_columns_are_refused():
    assert "limit of 20,000 columns" in refusal("id,price" + ",x" * 3_000_000, COLUMNS)


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped({"f.csv": content})])
def test_a_file_that_unpacks_too_far_is_refused(pack, monkeypatch):
    monkeypatch.setattr(limits, "ANY_RATIO_BYTES", limits.MB)
    assert "unpacks to more than the limit" in refusal(pack(CSV + b"3,4\n" * 1_000_000), COLUMNS)


def test_reading_does_not_import_pandas(tmp_path):
    files = FILES | {"odd.csv": 'id;price\nü;"1"x\n1\n2;1.234,5\n3;1e2\n'.encode()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    script = f"""
import datetime, pathlib, sys
from kms_pipeline.parse import read
from kms_pipeline.spec.table import Table
table = Table.model_validate({{"columns": {COLUMNS}}})
for path in pathlib.Path(sys.argv[1]).iterdir():
    for batch in read(path, path.name, table, day=datetime.date.today(), timezone="UTC"):
        batch.copy_data(1)
print("pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "False\n"
