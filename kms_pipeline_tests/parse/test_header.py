import csv

from kms_pipeline_tests.parse.files import parse, refusal

COLUMNS = {"id": "integer", "first_name": "text", "city": "text"}


def test_a_renamed_header_fails_with_a_suggestion():
    assert refusal("id,firstnames,city\n1,Ann,Ulm\n", COLUMNS) == (
        "f.csv:1: the column 'first_name' is missing. The file has 'id', 'firstnames', 'city'. "
        "Did you mean 'firstnames'? Then give 'first_name' the option from: ['firstnames']."
    )


def test_columns_may_swap_places():
    assert parse("id,City,First Name\n1,Ulm,Ann\n", COLUMNS).rows == [("1", "Ann", "Ulm")]


def test_two_headers_that_fit_one_column_are_refused_until_from_names_one():
    content = "net$,net%\n5,7\n"
    assert "'net$' and 'net%' both fit the column 'net'" in refusal(content, {"net": "integer"})
    assert parse(content, {"net": {"type": "integer", "from": "net%"}}).rows == [("7",)]
    assert parse("NET,net\n5,7\n", {"net": "integer"}).rows == [("7",)]


def test_a_header_that_stands_twice_matters_only_if_it_is_declared():
    assert "rename one" in refusal("a,a,b\n1,2,3\n", {"a": "text"})
    assert parse("a,a,b\n1,2,3\n", {"b": "text"}).rows == [("3",)]


def test_one_header_does_not_fill_two_columns_by_chance():
    assert "fits both the columns" in refusal("A B,c\n1,2\n", {"a_b": "text", "ab": "text"})


def test_composed_and_decomposed_letters_match():
    assert parse("Gro\u0308sse\n1\n", {"size": {"type": "text", "from": "Größe"}}).rows == [("1",)]


def test_new_and_absent_columns_are_reported():
    columns = COLUMNS | {"city": {"type": "text", "optional": True, "default": "?"}}
    result = parse("id,first_name,citty,age\n1,Ann,Ulm,3\n", columns)
    assert (result.rows, result.absent, result.defaults) == ([("1", "Ann", "?")], {"city"}, 0)
    assert result.notes[0] == "f.csv: not declared, and so not loaded: 'citty', 'age'."
    assert "'city' is absent. Did you mean 'citty'?" in result.notes[1]


def test_a_column_may_be_absent_before_its_start_or_on_request():
    content = "id,first_name\n1,Ann\n"
    assert parse(content, COLUMNS | {"city": {"type": "text", "start": "2022-04-02"}}).absent == {"city"}
    assert "'city' is missing" in refusal(
        content, COLUMNS | {"city": {"type": "text", "start": "2022-04-01"}}
    )
    assert parse(content, COLUMNS, optional=["city"]).absent == {"city"}


def test_a_title_that_is_a_columns_name_is_no_header():
    columns = {"stations": "text", "code": {"type": "text", "optional": True}}
    assert parse("Stations\nstations,code\nUlm,1\nHof,2\n", columns).rows == [("Ulm", "1"), ("Hof", "2")]


def as_python_reads(file):
    with file.open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def test_the_jhu_files_with_their_three_headers_and_many_dates(shared_data):
    columns = {
        "country_region": "text",
        "admin2": {"type": "text", "default": "", "optional": True},
        "confirmed": "integer",
        "last_update": {"type": "timestamp", "formats": ["%m/%d/%Y %H:%M", "%m/%d/%y %H:%M"]},
    }
    files = sorted((shared_data / "jhu" / "deliveries").glob("*.csv"))
    assert len(files) == 80
    for file in files:
        result, expected = parse(file.read_bytes(), columns), as_python_reads(file)
        assert [row[2] for row in result.rows] == [row["Confirmed"] or None for row in expected], file
        assert {row[3][:4] for row in result.rows} == {"2020"}


def test_the_sp500_files_with_their_renamed_column(shared_data):
    columns = {"symbol": "text", "security": {"type": "text", "from": "Company"}, "cik": "bigint"}
    files = sorted((shared_data / "sp500").glob("constituents*.csv"))
    assert len(files) == 126
    for file in files:
        expected = [(r["Symbol"], (r.get("Security") or r["Company"]).strip()) for r in as_python_reads(file)]
        assert [row[:2] for row in parse(file.read_bytes(), columns).rows] == expected, file
