"""Records leave a file without a byte of the others changing, and keys are found however they are spelled."""

import io
import json
import random
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import openpyxl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

from kms_pipeline.erasure.cutting_sheets import write_workbook
from kms_pipeline.erasure.cutting_text import JsonSpans, blank_lines, without_spans, xml_without
from kms_pipeline.parse.keys import KeyFilter, KeySet
from kms_pipeline.spec.table import Table


def test_any_rows_leave_a_nested_document_valid():
    draw = random.Random(1)
    for _ in range(200):
        numbers = iter(range(1, 99))
        orders = [
            {"x": "],", "lines": [{"n": next(numbers)} for _ in range(draw.randint(0, 3))]} for _ in range(3)
        ]
        gone = {number for number in range(1, 10) if draw.random() < 0.5}
        text = json.dumps({"orders": orders, "lines": [1]}, indent=draw.choice([None, 1]))
        left = "".join(without_spans(text, JsonSpans(text, "orders[].lines[]", gone).spans))
        kept = [
            {**order, "lines": [one for one in order["lines"] if one["n"] not in gone]} for order in orders
        ]
        assert json.loads(left) == {"orders": kept, "lines": [1]}


@pytest.mark.parametrize(
    ("records", "document", "left"),
    [
        ("[][]", [[[1, "a"], [2, "b"]], [[3, "c"]]], [[[1, "a"]], [[3, "c"]]]),
        ("[][]", [{"page": 1}, None, [{"n": 1}, {"n": 2}]], [{"page": 1}, None, [{"n": 1}]]),
        ("a[][][]", {"a": [[0, [{"n": 1}], [{"n": 2}]]]}, {"a": [[0, [{"n": 1}], []]]}),
    ],
)
def test_rows_in_a_list_within_a_list_are_counted_as_the_reader_counts_them(records, document, left):
    text = json.dumps(document)
    assert json.loads("".join(without_spans(text, JsonSpans(text, records, {2}).spans))) == left


def test_an_element_goes_whole_whatever_it_holds():
    text = '<a:r xmlns:a="x"><a:p n="1>"/><q><a:p/></q><a:p>é<p>in</p><![CDATA[</a:p>]]></a:p ><a:p n="3"/></a:r>'
    assert (
        "".join(xml_without(text, "utf-16-le", "r/p", {1, 2}))
        == '<a:r xmlns:a="x"><q><a:p/></q><a:p n="3"/></a:r>'
    )


def test_a_stray_quote_takes_no_other_line_along():
    lines = ['7,5" disk\n', "TRAILER\n", '7,"a\r\n', 'b"\r\n', "8,c"]
    assert list(blank_lines(lines, {1: 3, 3: 5}, '"', "")) == ["\n", "TRAILER\n", "\r\n", "\r\n", "8,c"]


def test_a_workbook_keeps_each_kind_of_value():
    row = [
        " a <&>\n",
        1.5,
        True,
        date(1900, 1, 5),
        date(2022, 4, 4),
        datetime(2022, 4, 4, 1, 2, 3),
        time(1, 2),
    ]
    row += [timedelta(hours=30), *[""] * 30, "far"]
    write_workbook(file := io.BytesIO(), {"A & B": [(3, row)]})
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(file.getvalue())).get_sheet_by_name("A & B")
    assert sheet.to_python(skip_empty_area=False)[2] == row
    assert openpyxl.load_workbook(file)["A & B"]["E3"].value == datetime(2022, 4, 4)


@pytest.mark.parametrize(
    ("type_", "key", "same", "other"),
    [
        ("integer", "7", ["7", "007", "+7"], ["77", "-7", "0", None]),
        ("numeric(9,2)", "7", ["7.00", "7"], ["7.01", "70"]),
        ("text", "ab", ["ab"], ["ba", "AB", "abc", "", "ab" * 40]),
        ("timestamptz", "2022-04-04 10:00:00+00:00", ["2022-04-04 12:00:00+02"], ["2022-04-04 10:00:00+02"]),
    ],
)
def test_a_key_is_found_by_its_hash_in_any_spelling(type_, key, same, other):
    table = Table.model_validate(
        {"key": ["a", "b"], "delivery": "delta", "columns": {"a": type_, "b": "text"}}
    )
    sought = KeyFilter(table, ZoneInfo("UTC"), [(("a", "b"), KeySet(b"secret", {}).including([(key, "x")]))])
    values = [*same, *other, key]
    rows = pa.table({"a": pa.array(values, pa.string()), "b": ["x"] * (len(values) - 1) + ["y"]})
    assert sought.rows(rows).tolist() == [True] * len(same) + [False] * (len(other) + 1)


@pytest.mark.parametrize(
    ("record", "is_theirs"),
    [
        ("7,Bo,1,too long", True),
        ('"7";Bo', True),
        ("8,Bo,7,too long", False),
        ('{"name": "Bo", "id": 7', True),
        ('{"id": 8, "age": 7', False),
        ("Bo,x,4711081,too long", True),
    ],
)
def test_a_broken_record_is_somebodys_by_the_place_of_the_key(record, is_theirs):
    table = Table.model_validate(
        {"key": "id", "delivery": "delta", "columns": {"id": "integer", "name": "text"}}
    )
    keys = KeySet(b"secret", {}).including([("7",), ("4711081",)])
    assert KeyFilter(table, ZoneInfo("UTC"), [(("id",), keys)]).is_in(record) == is_theirs
