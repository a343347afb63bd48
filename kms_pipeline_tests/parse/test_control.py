"""Control totals in a file's own lines and in sidecars."""

import hashlib
import shutil

import pytest

from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.parse.files import parse, refusal
from kms_pipeline_tests.parse.test_formats import as_workbook

COLUMNS = {"id": "integer", "amount": "numeric(12,2)"}
TRAILER = {"pattern": r"^TRL\W(?P<rows>\d+)\W(?P<amount>.+)"}
BODY = "id;amount\n1;1.200,10\nx;0,20\n3;\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("footer", [0, 1])
def test_a_trailer_is_no_row_and_a_rejected_row_still_counts(line_end, footer, small_blocks):
    content = (BODY + "4;0\n" * 40 + "TRL;043;1.200,30\n\n").replace("\n", line_end)
    result = parse(content, COLUMNS, control=TRAILER, format={"skip_footer": footer})
    assert (result.lines, result.rejected) == ([2, *range(4, 45)], [(3, "id")])


@pytest.mark.parametrize(
    ("trailer", "cause"),
    [
        ("TRL;4;1200,30", "f.csv: 3 rows were read, but line 5 says 4."),
        ("TRL;3;1200,31", "the sum of 'amount' is 1200.30, but line 5 says 1200.31."),
        ("TRL;3;lots", "line 5: the figure for 'amount' is 'lots'"),
        ("", "no header or trailer line fits the pattern"),
    ],
)
def test_a_mismatch_names_both_figures(trailer, cause):
    assert cause in refusal(BODY + trailer, COLUMNS, control=TRAILER)


def test_the_trailer_of_a_long_file_is_found_and_a_row_that_resembles_it_stays():
    content = "name,n\nTotal,1\n" + "someone,2\n" * 20_000 + "Total,20001"
    result = parse(content, {"name": "text", "n": "integer"}, control={"pattern": r"^Total,(?P<rows>\d+)"})
    assert (len(result.rows), result.rows[0]) == (20_001, ("Total", "1"))


def test_a_header_line_and_a_trailer_with_implied_decimals():
    columns = {"amount": {"type": "numeric", "position": "2-6", "scale": 2, "default": "9"}}
    control = [{"pattern": r"^H(?P<rows>\d+)"}, {"pattern": r"^T(?P<amount>.+)"}]
    for total in ("00000250", "2.50"):
        assert len(parse(f"H003\nD00100\nD00150\nD     \nT{total}\n", columns, control=control).rows) == 3


def test_the_figures_may_stand_in_a_sheet_or_a_document():
    book = as_workbook(one=[["id", "amount"], [1, 0.1], [2, 0.2], ["Total", 0.3]])
    assert len(parse(book, COLUMNS, control={"pattern": r"^Total\t(?P<amount>.+)"}).rows) == 2
    options = {"records": "data[]", "control": {"pattern": r'"count": (?P<rows>\d+)'}}
    assert len(parse('{"count": 1, "data": [{"id": 1, "amount": 2}]}', COLUMNS, **options).rows) == 1
    assert "1 row was read" in refusal('{"count": 2, "data": [{"id": 1, "amount": 2}]}', COLUMNS, **options)


def table(control, file="a_{date}.csv"):
    return f"""
    tables:
      a:
        file: "{file}"
        control: {control}
        key: [id]
        delivery: delta
        columns: {{id: integer, amount: numeric}}
    """


def test_a_delivery_waits_for_its_checksum_and_loads_only_when_it_is_whole(feed):
    feed.topic(table('{file: "{file}.sha256"}'), days=1)
    whole = feed.deliver("a", 1, "id,amount", "1,5", "2,6").read_bytes()
    cut = feed.deliver("a", 1, "id,amount", "1,5").read_bytes()
    feed.run()
    assert feed.statuses("stage/a") == []
    stated = hashlib.sha256(whole).hexdigest()
    feed.write(
        f"deliveries/a_{day(1)}.csv.sha256", f"{'0' * 64}  other.csv\n{stated.upper()} *a_{day(1)}.csv\n"
    )
    message = problem(feed.run(), "stage/a", 1)
    assert stated in message and hashlib.sha256(cut).hexdigest() in message
    feed.write(f"deliveries/a_{day(1)}.csv", whole)
    loaded(feed.run())
    shutil.rmtree(feed.root / "deliveries")
    feed.rebuild()
    assert feed.rows("SELECT id FROM t_raw.a ORDER BY 1") == [(1,), (2,)]


def test_one_sidecar_has_the_totals_of_all_parts(feed):
    control = r"""{file: "a_{date}.ctl", pattern: 'rows=(?P<rows>\d+)\nsum=(?P<amount>\S+)'}"""
    feed.topic(table(control, "a_{date}_*.csv"), days=1)
    feed.write(f"deliveries/a_{day(1)}.ctl", "rows=2\r\nsum=11.5\r\n".encode("utf-16"))
    feed.write(f"deliveries/a_{day(1)}_1.csv", "id,amount\n1,5\n")
    assert f"1 row was read, but a_{day(1)}.ctl says 2" in problem(feed.run(), "stage/a", 1)
    feed.write(f"deliveries/a_{day(1)}_2.csv", "id,amount\n2,6.5\n")
    loaded(feed.run())
    assert feed.value("SELECT sum(amount) FROM t_raw.a") == 11.5


FINWIRE = r"""
topic: finwire
every: quarter
start: 1967-01-01
end: 1968-10-01
settle: 0
tables:
  companies:
    file: "FINWIRE{date:%YQ%q}"
    records: "^.{15}CMP"
    control: {file: "{file}_audit.csv", pattern: 'FW_CMP,(?P<rows>\d+)'}
    columns:
      posted_at: {type: timestamp, position: 1-15, formats: ["%Y%m%d-%H%M%S"]}
      name: {type: text, position: 19-78}
      cik: {type: bigint, position: 79-88}
  securities:
    file: "FINWIRE{date:%YQ%q}"
    records: "^.{15}SEC"
    control: {file: "{file}_audit.csv", pattern: 'FW_SEC,(?P<rows>\d+)'}
    columns:
      symbol: {type: text, position: 19-33}
      company: {type: text, position: 161-220}
  financials:
    file: "FINWIRE{date:%YQ%q}"
    records: "^.{15}FIN"
    control: {file: "{file}_audit.csv", pattern: 'FW_FIN,(?P<rows>\d+)'}
    columns:
      revenue: {type: "numeric(15,2)", position: 40-56}
      company: {type: text, position: 187-246}
"""


def test_the_three_record_types_of_finwire_agree_with_their_audit_files(feed, shared_data):
    for file in (shared_data / "tpc-di" / "finwire").glob("FINWIRE196[78]*"):
        feed.write(f"deliveries/{file.name}", file.read_bytes())
    lines = [
        line for file in sorted(feed.root.glob("deliveries/*Q?")) for line in file.read_text().splitlines()
    ]
    feed.write("topics/finwire.yaml", FINWIRE)
    last = feed.root / "deliveries" / "FINWIRE1968Q4"
    whole = last.read_bytes().splitlines(keepends=True)
    reports = [line for line in whole if line[15:18] == b"FIN"]
    last.write_bytes(b"".join(line for line in whole if line is not reports[3]))
    [message] = [one.message for one in feed.run().problems if one.workflow.name == "stage/financials"]
    assert f"{len(reports) - 1} rows were read, but FINWIRE1968Q4_audit.csv says {len(reports)}" in message
    assert feed.value("SELECT count(*) FROM finwire_raw.financials WHERE _data_date = '1968-10-01'") == 0
    last.write_bytes(b"".join(whole))
    feed.run()
    for name, kind in {"companies": "CMP", "securities": "SEC", "financials": "FIN"}.items():
        assert feed.value(f"SELECT count(*) FROM finwire_raw.{name}") == sum(
            line[15:18] == kind for line in lines
        )
    revenue = sum(int(line[39:56].replace(".", "")) for line in lines if line[15:18] == "FIN")
    assert feed.value("SELECT sum(revenue) * 100 FROM finwire_raw.financials") == revenue
