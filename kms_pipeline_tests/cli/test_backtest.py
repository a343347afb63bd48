import json
import sys
from datetime import date, timedelta

import pytest

from kms_pipeline.cli import main

COUNTS = [200, 204, 196, 202, 198, 201, 199, 2]
ROWS = [f"2023-04-{day},{count}" for day, count in enumerate(COUNTS, 17)]


@pytest.fixture
def backtest(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that is no project, and gives its exit status and both outputs."""
    monkeypatch.chdir(tmp_path)

    def run(rows, *options, header="date,value", encoding="utf-8", name="series.csv"):
        (tmp_path / "series.csv").write_text("".join(f"{row}\n" for row in [header, *rows]), encoding)
        monkeypatch.setattr(sys, "argv", ["kms", "backtest", name, *options])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_each_day_is_printed_with_its_band(backtest):
    status, out, err = backtest(ROWS)
    header, *quiet, last = out.splitlines()
    assert (status, header) == (0, "date,value,expected,low,high,flagged")
    assert quiet == [f"{row},,,,false" for row in ROWS[:7]]
    day, value, expected, low, high, flagged = last.split(",")
    assert (day, value, flagged) == ("2023-04-24", "2", "true")
    assert 100 < float(low) < float(expected) < float(high) < 300
    assert err == "Flagged 1 of the 1 days that have a forecast.\n"


def test_json(backtest):
    days = json.loads(backtest(ROWS, "--json")[1])
    nothing = dict.fromkeys(["expected", "low", "high"])
    assert days[0] == {"date": "2023-04-17", "value": 200, **nothing, "flagged": False}
    assert days[-1]["flagged"] is True


def test_holidays(backtest):
    days = [date(2023, 4, 11) + timedelta(days=n) for n in range(20)]
    rows = [*(f"{day},{200 if day.weekday() < 5 else 20}" for day in days), "2023-05-01,20"]
    assert backtest(rows)[1].endswith("true\n")
    assert "true" not in backtest(rows, "--holidays", "de-he")[1]


def test_sensitivity(backtest):
    rows = [*ROWS[:7], "2023-04-24,120"]
    assert backtest(rows)[1].endswith("true\n")
    assert backtest(rows, "--sensitivity", "low")[1].endswith("false\n")


def test_a_german_spreadsheets_spelling_gives_the_same(backtest):
    plain = backtest([f"{row}.5" for row in ROWS])
    rows = [f"{day}.04.2023;{count},5;Grüße" for day, count in enumerate(COUNTS, 17)]
    assert backtest(rows, header="Datum;Wert;Notiz", encoding="cp1252") == plain


def test_unsorted_and_repeated_rows_are_put_right(backtest):
    status, out, err = backtest([*reversed(ROWS), ROWS[2]])
    assert (status, out) == backtest(ROWS)[:2]
    assert "were sorted" in err
    assert "count once (1)" in err


def test_two_values_for_one_day_are_refused(backtest):
    assert backtest([*ROWS, "2023-04-18,7"]) == (
        1,
        "",
        "series.csv:10: 2023-04-18 has another value on line 3. Give each day one row.\n",
    )


def test_bad_rows_are_named_and_left_out(backtest):
    status, out, err = backtest([*ROWS, "2023-04-31,1", "2023-05-01,NaN", "2023-05-02,", "2023-05-03,-4"])
    assert (status, out) == backtest(ROWS)[:2]
    assert [line.split(": ")[:3] for line in err.splitlines()[:-1]] == [
        ["series.csv:10", "left out", "date"],
        *([f"series.csv:{line}", "left out", "value"] for line in (11, 12, 13)),
    ]


def test_a_short_series_says_why_it_has_no_forecast(backtest):
    assert "a week of history" in backtest(ROWS[:3])[2]


@pytest.mark.parametrize(
    ("rows", "options", "file", "status", "message"),
    [
        ([], [], {}, 1, "no row with a date and a value"),
        (ROWS, [], {"header": "date,amount"}, 1, "'value'"),
        (ROWS, [], {"name": "other.csv"}, 2, "No file 'other.csv'"),
        (ROWS, ["--holidays", "Narnia"], {}, 2, "unknown holiday region 'Narnia'"),
        (ROWS, ["--sensitivity", "extreme"], {}, 2, "'low', 'normal', 'high'"),
    ],
)
def test_a_wrong_call_or_file_gets_one_message(backtest, rows, options, file, status, message):
    result = backtest(rows, *options, **file)
    assert result[:2] == (status, "")
    assert message in result[2]
