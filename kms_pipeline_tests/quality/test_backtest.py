from datetime import date, timedelta

from kms_pipeline.quality.backtest import backtest, read_series


def test_a_series_at_the_ends_of_numbers_and_days_is_judged(tmp_path):
    values = ["1e-200", "1e-200", "9e18"] * 10 + ["1e300", "5"]
    days = [date.max - timedelta(days=n) for n in reversed(range(len(values)))]
    file = tmp_path / "s.csv"
    file.write_text("date,value\n" + "".join(f"{d},{v}\n" for d, v in zip(days, values, strict=True)))
    series = read_series(file)
    assert series.notes == ["s.csv:32: left out: value: 1e+300 is too large, and forecasts are for counts"]
    assert backtest(series.values, region="DE")["expected"].iloc[-1] >= 0
