"""JSON documents, XML, and paths in `from`."""

import json

import pyarrow as pa
import pytest

from kms_pipeline.parse import limits
from kms_pipeline_tests.parse.files import parse, refusal
from kms_pipeline_tests.parse.test_formats import as_parquet


def path(type_, spelling, **options):
    return {"type": type_, "from": spelling, **options}


ORDERS = """{"data": {"orders": [
  {"lines": [{"id": 1, "price": 0.10000000000000000001}, {"id": 2, "price": 1e-7}], "id": 7, "customer": {"id": "c"}},
  {"id": 8, "customer": null, "lines": []},
  {"id": 9, "lines": [{"id": 1}]}
]}, "as_of": "2022-04-01"}"""
LINES = {"order_id": path("integer", "../id"), "id": "integer", "price": "numeric"}
XML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<o:Orders xmlns:o="urn:x" day="2022-04-01">
  <o:Order id="7"><Line><No>1</No><Amt Ccy="EUR">1.5</Amt></Line><Line><No>2</No><Amt/></Line>
    <Customer><Name>M&#252;ller &amp; <![CDATA[<Söhne>]]></Name></Customer></o:Order>
  <!-- none --><o:Order id="8"/>
</o:Orders>""".encode("latin-1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_rows_take_members_of_their_parents_wherever_those_stand(encoding, small_blocks):
    columns = LINES | {"customer": path("text", "../customer.id"), "as_of": path("date", "../../../as_of")}
    result = parse(ORDERS.encode(encoding), columns, records="data.orders[].lines[]")
    assert result.rows == [
        ("7", "1", "0.10000000000000000001", "c", "2022-04-01"),
        ("7", "2", "0.0000001", "c", "2022-04-01"),
        ("9", "1", None, None, "2022-04-01"),
    ]
    assert (result.lines, result.notes) == ([1, 2, 3], [])


def test_a_row_that_lacks_the_path_does_not_take_its_own_member_of_that_name():
    columns = {"no": path("integer", "id"), "id": path("text", "customer.id")}
    expected = [("7", "c"), ("8", None), ("9", None)]
    assert parse(ORDERS, columns, records="data.orders").rows == expected
    as_lines = "\n".join(map(json.dumps, reversed(json.loads(ORDERS)["data"]["orders"])))
    assert parse(as_lines, columns).rows == expected[::-1]
    assert len(parse(as_lines, LINES, records="lines[]", name="f.jsonl").rows) == 3


def test_a_name_with_a_dot_is_still_a_name():
    columns = {"a": path("text", "x.y"), "b": path("text", "unit.price"), "c": path("text", "p.q")}
    assert parse('{"x.y": 1, "unit_price": 2, "c": 3}', columns).rows == [("1", "2", "3")]


def test_rows_may_be_lists_or_single_values():
    columns = {"n": {"type": "integer", "position": 1}, "t": {"type": "text", "position": 2}}
    assert parse('{"rows": [[1, "a"], [2]]}', columns, records="rows[]").rows == [("1", "a"), ("2", None)]
    columns = {"id": path("integer", "../id"), "tag": path("text", ".")}
    assert parse('[{"id": 1, "tags": ["a", "b"]}]', columns, records="[].tags[]").rows == [
        ("1", "a"),
        ("1", "b"),
    ]


def test_a_bad_json_row_costs_only_itself():
    content = '[{"id": 1, "id": 2}, 5, {"id": "x"}, {"id": 4, "doc": {"a": [1.10]}}]'
    result = parse(content, {"id": "integer", "doc": "jsonb"}, records="[]")
    assert (result.rows, result.rejected) == ([("4", '{"a": [1.10]}')], [(1, None), (2, None), (3, "id")])


@pytest.mark.parametrize(
    ("content", "records", "cause"),
    [
        (ORDERS, None, 'Try records: "data.orders[].lines[]"'),
        ('{"data": [{"id": 1, "price": 2}]}', None, 'records: "data[]"'),
        ('{"data": [\n{"id": 1, "price": 2}]}', None, 'records: "data[]"'),
        (ORDERS, "data.order[]", "nothing at the path"),
        (ORDERS, "data.orders[].line[]", 'Try records: "data.orders[].lines[]"'),
        ('{"error": "too many requests"}', "data[]", "too many requests"),
        (ORDERS[:-30], "data.orders[].lines[]", "no valid JSON at its end"),
        ('[{"id": 1, "price": NaN}]', "[]", "no valid JSON near"),
        ('[{"id": "\\ud800", "price": 1}]', "[]", "half a surrogate pair"),
        ('{"data": [], "data": []}', "data[]", "given twice"),
        ("[" * 300 + "]" * 300, "[]", "limit of 200 levels"),
        ('{"x": ' + "[" * 300, "data[]", "limit of 200 levels"),
        (XML, None, 'Try records: "Orders/Order'),
        (XML, "Order", "nothing at the path"),
        ("<a><b><id>1</id><price>2</price></b></a>", "a/c", 'Try records: "a/b"'),
        (XML[:-4], "Orders/Order", "f.csv:6: this is no valid XML"),
        ("<a>" * 300, "a/b", "limit of 200 levels"),
        ('<!DOCTYPE a [<!ENTITY x "y">]><a><b>&x;</b></a>', "a/b", "entities are never resolved"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "beside.txt">]><a>&x;</a>', "a/b", "entities are never resolved"),
        ('<!DOCTYPE a SYSTEM "a.dtd"><a><b><id>&x;</id></b></a>', "a/b", "entities are never resolved"),
        ('<!DOCTYPE a SYSTEM "a.dtd"><a><b id="1&x;"/></a>', "a/b", "entities are never resolved"),
        ('<?xml version="1.0" encoding="Shift_JIS"?><a/>', "a/b", "format: {encoding"),
        ("id,price\n1,2\n", "data[]", "must be a regular expression"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_document_that_cannot_be_read_as_asked_is_refused(content, records, cause):
    assert cause in refusal(content, {"id": "integer", "price": "numeric"}, records=records)


@pytest.mark.parametrize(
    ("content", "records"),
    [
        ('{"data": []}', "data[]"),
        ('{"data": null}', "data[]"),
        ('{"data": [{"id": 1, "price": 5, "lines": []}]}', "data[].lines[]"),
        ("<a><made>today</made></a>", "a/b"),
        ('<a><b id="1" price="5"/></a>', "a/b/line"),
    ],
)
def test_a_quiet_day_has_no_rows(content, records):
    assert parse(content, {"id": "integer", "price": "numeric"}, records=records).rows == []


def test_escapes_are_read_across_blocks(small_blocks):
    texts = ["😀" * n + "\\ud800" + '"' for n in range(12)]
    result = parse(json.dumps([{"t": text} for text in texts]), {"t": "text"}, records="[]")
    assert result.rows == [(text,) for text in texts]


@pytest.mark.parametrize("padding", range(17))
def test_a_block_may_end_within_the_first_character_that_is_not_ascii(padding, small_blocks):
    text = "x" * padding + "€"
    assert parse(f'[{{"t": "{text}"}}]', {"t": "text"}, records="[]").rows == [(text,)]


def test_xml_has_attributes_children_and_parents(small_blocks):
    columns = {
        "order_id": path("integer", "../@id"),
        "no": "integer",
        "amt": "numeric",
        "currency": path("text", "Amt/@Ccy"),
        "customer": path("text", "../Customer.Name"),
        "day": path("date", "../../@day"),
    }
    assert parse(XML, columns, records="Orders/Order/Line").rows == [
        ("7", "1", "1.5", "EUR", "Müller & <Söhne>", "2022-04-01"),
        ("7", "2", None, None, "Müller & <Söhne>", "2022-04-01"),
    ]


def test_a_repeated_element_is_not_taken_for_one_value():
    result = parse(
        XML, {"id": "integer", "no": path("text", "Line/No", optional=True)}, records="/o:Orders/o:Order"
    )
    assert (result.rows, result.rejected) == ([("8", None)], [(1, None)])
    [(_, lines), _] = parse(XML, {"id": "integer", "line": "jsonb"}, records="Orders/Order").rows
    assert json.loads(lines) == [{"No": "1", "Amt": {"@Ccy": "EUR", "#text": "1.5"}}, {"No": "2", "Amt": ""}]


def test_a_wrong_path_in_from_is_named_with_the_near_one():
    message = refusal(XML, {"no": "text", "order_id": path("text", "../../@id")}, records="Orders/Order/Line")
    assert "'order_id' is missing" in message and "Did you mean '../@id'" in message


def test_a_header_in_angle_brackets_is_no_xml():
    assert parse("<DATE>\t<OPEN>\n2022.04.01\t1.5\n", {"date": "date", "open": "numeric"}).lines == [2]


@pytest.mark.parametrize(
    ("content", "records"),
    [('[{"id": "%s"}]', "[]"), ('<a><b id="%s"/></a>', "a/b"), ("<a><b>%s</b></a>", "a/b")],
)
def test_a_row_past_the_limit_is_refused(content, records, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", limits.MB)
    assert "limit of 1 MB" in refusal(content % ("x" * 3 * limits.MB), {"id": "text"}, records=records)


def test_a_path_leads_into_parquets_structs_and_into_its_json_text():
    content = as_parquet(
        id=[1, 2, 3],
        customer=pa.array([{"id": 7, "home": {"city": "Ulm"}}, None, None]),
        extra=['{"size": {"cm": 1.234}}', None, "{"],
    )
    columns = {"id": path("integer", "customer.id"), "city": path("text", "customer.home.city")}
    result = parse(content, columns | {"cm": path("numeric", "extra.size.cm")})
    assert (result.rows, result.rejected) == ([("7", "Ulm", "1.234"), (None, None, None)], [(3, "cm")])
    assert "'id' is missing" in refusal(content, {"id": path("integer", "customer.no"), "extra": "text"})
