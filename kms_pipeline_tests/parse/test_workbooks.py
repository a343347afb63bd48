"""xls and ods, zips of several files, and Parquet as Spark writes it."""

import io
import zipfile
from datetime import date, datetime

import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet

from kms_pipeline_tests.parse.files import parse, refusal
from kms_pipeline_tests.parse.test_formats import COLUMNS, CSV, ROWS, as_workbook, zipped


def as_ods(rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    sheet = f'<office:spreadsheet><table:table table:name="one">{rows}</table:table></office:spreadsheet>'
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}>"
            f"<office:body>{sheet}</office:body></office:document-content>",
        }
    )


def ods_row(*cells, repeated=1):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    return f'<table:table-row table:number-rows-repeated="{repeated}">{"".join(map(cell, cells))}</table:table-row>'


def test_xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("one")
    for number, row in enumerate([["Prices"], ["id", "price", "day"], [1, 1.234], [2]]):
        for column, value in enumerate(row):
            sheet.write(number, column, value)
    sheet.write(2, 2, date(2022, 1, 2), xlwt.easyxf(num_format_str="DD.MM.YYYY"))
    book.save(buffer := io.BytesIO())
    result = parse(buffer.getvalue(), COLUMNS | {"day": "date"})
    assert (result.rows, result.lines) == ([("1", "1.234", "2022-01-02"), ("2", None, None)], [3, 4])


def test_ods():
    rows = ods_row("id", "price") + ods_row(1, 1.234) + ods_row(2)
    assert parse(as_ods(rows), COLUMNS).rows == ROWS
    error = ods_row("#DIV/0!").replace(
        '"string"', '"string" office:string-value="" calcext:value-type="error"'
    )
    assert "gives the error '#DIV/0!'" in refusal(as_ods(rows + error), COLUMNS)


def test_a_sheet_takes_the_options_of_a_delimited_file():
    rows = [[1, 2, 3], ["kind", "Sales", None], [None, "Q1", "Q2"], ["D", 1, 2], ["S", 9, 9], ["D", 3, 4]]
    columns = {"sales_q2": "integer", "first": {"type": "integer", "position": 2}}
    result = parse(as_workbook(one=rows), columns, records="^D\t", format={"skip_rows": 1, "header_rows": 2})
    assert (result.rows, result.lines) == ([("2", "1"), ("4", "3")], [4, 6])


def test_each_table_reads_its_own_member_of_a_zip():
    content = zipped({"out/prices_20220401.csv": CSV, "out/shops.json": '[{"shop": "a"}]', "readme.txt": "x"})
    assert parse(content, COLUMNS, format={"member": "prices_{date:%Y%m%d}.csv"}).rows == ROWS
    assert parse(content, {"shop": "text"}, records="[]", format={"member": "out/s*"}).rows == [("a",)]
    assert "format: {member: 'out/prices_20220401.csv'}" in refusal(content, COLUMNS)
    assert "0 of them fit the member 'x*'" in refusal(content, COLUMNS, format={"member": "x*"})


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_with_another_method(method):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("f.csv", CSV)
    assert parse(buffer.getvalue(), COLUMNS).rows == ROWS


def as_spark_writes(values):
    buffer = io.BytesIO()
    parquet.write_table(
        pa.table({"at": values}), buffer, use_deprecated_int96_timestamps=True, store_schema=False
    )
    return buffer.getvalue()


def test_int96_times_are_utc_and_whole():
    content = as_spark_writes(
        [datetime(2022, 7, 1, 12), datetime(9999, 12, 31), None, datetime(1500, 1, 2, 3, 4, 5, 6)]
    )
    assert parse(content, {"at": "timestamptz"}).rows[:3] == [
        ("2022-07-01 14:00:00+02:00",),
        ("9999-12-31 01:00:00+01:00",),
        (None,),
    ]
    assert parse(content, {"at": "timestamp"}).rows[::3] == [
        ("2022-07-01 12:00:00",),
        ("1500-01-02 03:04:05.000006",),
    ]
    finer = as_spark_writes(pa.array([1_000_000_001], pa.timestamp("ns")))
    assert "finer than the microseconds" in parse(finer, {"at": "timestamptz"}).rejects[0].reason


def test_a_page_that_fails_its_checksum_refuses_the_file():
    buffer = io.BytesIO()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    parquet.write_table(pa.table({"name": ["Miller"]}), buffer, write_page_checksum=True, **options)
    assert parse(buffer.getvalue(), {"name": "text"}).rows == [("Miller",)]
    assert "checksum" in refusal(buffer.getvalue().replace(b"Miller", b"Muller"), {"name": "text"})
