"""Scores every day of a series in a file as the checks would have, each by the days before it."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd

from kms_pipeline.parse import read
from kms_pipeline.quality.forecast import DAILY, forecast, periods_needed
from kms_pipeline.spec.calendar import Calendar
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.quality import Sensitivity
from kms_pipeline.spec.table import Table

_LARGEST = 2**63
_SERIES = {
    "columns": {
        "date": {"type": "date", "required": True, "from": ["day", "data_date", "Datum", "Tag"]},
        "value": {"type": "double", "required": True, "from": ["count", "rows", "Wert", "Anzahl"]},
    }
}


@dataclass(frozen=True)
class Series:
    values: "pd.Series[float]"
    """By day, in order, each day once."""
    notes: list[str]
    """What was left out or corrected."""


def read_series(path: Path) -> Series:
    rows: list[tuple[date, float, int]] = []
    errors: list[tuple[int, str]] = []
    for batch in read(path, path.name, Table.model_validate(_SERIES), day=date.today(), timezone="UTC"):
        errors += [(r.line, f"{r.column}: {r.reason}" if r.column else r.reason) for r in batch.rejects]
        for row in batch.rows.to_pylist():
            if not 0 <= (value := float(row["value"])) <= _LARGEST:
                problem = "negative" if value < 0 else "too large"
                errors.append((row["_line"], f"value: {value:g} is {problem}, and forecasts are for counts"))
            else:
                rows.append((date.fromisoformat(row["date"]), value, row["_line"]))
    notes = [f"{path.name}:{line}: left out: {reason}" for line, reason in sorted(errors)]
    if not rows:
        raise DeliveryError("\n".join([*notes[:3], f"{path.name} has no row with a date and a value."]))

    frame = pd.DataFrame(rows, columns=["date", "value", "line"]).drop_duplicates(["date", "value"])
    if not (clashes := frame[frame.duplicated("date", keep=False)]).empty:
        day = clashes["date"].iloc[0]
        first, second = clashes.loc[clashes["date"] == day, "line"].iloc[:2]
        raise DeliveryError(
            f"{path.name}:{second}: {day} has another value on line {first}. Give each day one row."
        )
    if repeats := len(rows) - len(frame):
        notes.append(f"{path.name}: rows that repeat an earlier one count once ({repeats}).")
    if not frame["date"].is_monotonic_increasing:
        notes.append(f"{path.name}: the days are not in order, and were sorted.")
    return Series(frame.set_index("date")["value"].sort_index(), notes)


def backtest(
    values: "pd.Series[float]",
    *,
    sensitivity: Sensitivity = "normal",
    region: str | None = None,
    calendar: Calendar = DAILY,
) -> pd.DataFrame:
    """One row a period. Those with too little history have no band, and are not flagged."""
    series: dict[date, float] = dict(zip(values.index, values, strict=True))
    rows = []
    for day, value in series.items():
        history = {other: series[other] for other in periods_needed(calendar, day) if other in series}
        band = forecast(history, day, sensitivity=sensitivity, region=region, calendar=calendar)
        scored = (
            (band.expected, band.low, band.high, band.flags(value)) if band else (None, None, None, False)
        )
        rows.append((day, value, *scored))
    return pd.DataFrame(rows, columns=["date", "value", "expected", "low", "high", "flagged"])
