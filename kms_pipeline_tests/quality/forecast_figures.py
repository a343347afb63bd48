"""Plants errors in real and synthetic series, and counts what the forecasts find.

Run as a module, it prints the tables of docs/explanation/forecasts.md.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

from kms_pipeline.quality.backtest import backtest, read_series
from kms_pipeline.quality.forecast import DAILY, forecast
from kms_pipeline.spec.calendar import Calendar
from kms_pipeline.spec.quality import Sensitivity
from kms_pipeline_tests.conftest import SHARED_DATA

MONDAY = date(2022, 1, 3)
FAULTS = (0, 0.5, 2)
REAL = {"de_power_consumption": "DE", "us_births": "US", "de_muenster_bikes_hammer_strasse": "DE-NW"}

_WEEK = (1, 1.05, 1, 1, 1.1, 0.1, 0.1)
SYNTHETIC: dict[str, Callable[[np.random.Generator, int], float]] = {
    "Constant 40": lambda luck, n: 40,
    "Poisson, mean 200": lambda luck, n: luck.poisson(200),
    "Growth of 1% a day, 5% noise": lambda luck, n: luck.poisson(200 * 1.01**n * luck.lognormal(0, 0.05)),
    "Seasons of ±60%, quiet weekends, 5% noise": lambda luck, n: luck.poisson(
        5000 * (1 + 0.6 * math.sin(n / 58)) * _WEEK[n % 7] * luck.lognormal(0, 0.05)
    ),
    "500 on weekdays, none at weekends": lambda luck, n: luck.poisson(500 * (n % 7 < 5)),
    "Fivefold on the first of the month": lambda luck, n: luck.poisson(
        2500 if (MONDAY + timedelta(days=n)).day == 1 else 500
    ),
    "Quiet weekends, 10% noise": lambda luck, n: round(5000 * _WEEK[n % 7] * luck.lognormal(0, 0.1)),
    "Overdispersed, 30% noise": lambda luck, n: luck.poisson(luck.gamma(11, 45)),
    "Overdispersed, 100% noise": lambda luck, n: luck.poisson(luck.gamma(1, 500)),
    "Poisson, mean 30": lambda luck, n: luck.poisson(30),
    "Poisson, mean 3": lambda luck, n: luck.poisson(3),
    "Mostly 0, at times 1 or 2": lambda luck, n: luck.choice([0, 1, 2], p=[0.85, 0.1, 0.05]),
    "0, with bursts on 30% of days": lambda luck, n: luck.poisson(luck.gamma(2, 30)) * (luck.random() < 0.3),
}


_HOURS = [0.05] * 6 + [0.3, 0.8] + [1] * 10 + [0.6] * 4 + [0.2] * 2
_MONTHS = (0.8, 0.7, 0.9, 1, 1, 1, 0.6, 0.6, 1, 1.1, 1.6, 2.5)


def ends_working_month(day):
    return day.weekday() < 5 and (day + timedelta(days=3 if day.weekday() == 4 else 1)).month != day.month


# For each name: the period, how many of them, and the mean count in the nth. All have 5% noise.
SEASONAL = {
    "Hours: quiet nights and weekends": (
        "hour",
        24 * 42,
        lambda p, n: 3000 * _HOURS[p.start.hour] * _WEEK[p.weekday()],
    ),
    "Days: threefold on a month's last working day": (
        "day",
        730,
        lambda p, n: 1500 if ends_working_month(p) else 500,
    ),
    "Days: fourfold on the fourth Friday of November": (
        "day",
        1826,
        lambda p, n: 2000 if (p.month, p.weekday(), (p.day - 1) // 7) == (11, 4, 3) else 500,
    ),
    "Weeks: growth of 1%, double before Christmas": (
        "week",
        208,
        lambda p, n: 5000 * 1.01**n * (1 + (p.month == 12 and p.day < 22)),
    ),
    "Months: a shop's year, growth of 1%": (
        "month",
        96,
        lambda p, n: 20_000 * 1.01**n * _MONTHS[p.month - 1],
    ),
    "Quarters: a double fourth": ("quarter", 48, lambda p, n: 50_000 * (1 + (p.month == 10))),
    "Years: growth of 5%": ("year", 30, lambda p, n: 100_000 * 1.05**n),
}


@dataclass(frozen=True)
class Score:
    found: float
    found_by_fault: tuple[float, ...]
    false_alarms: float

    def __str__(self) -> str:
        shares = [f"{share:.1%}" for share in (self.found, *self.found_by_fault)]
        return " | ".join([*shares, f"{self.false_alarms:.2%}"])


def real(folder: Path, name: str) -> "pd.Series[float]":
    return read_series(folder / "daily-counts" / f"{name}.csv").values


def synthetic(name: str, days: int, seed: int) -> "pd.Series[float]":
    luck = np.random.default_rng(seed)
    return pd.Series({MONDAY + timedelta(days=n): float(SYNTHETIC[name](luck, n)) for n in range(days)})


def seasonal(name: str, seed: int) -> tuple["pd.Series[float]", Calendar]:
    every, count, mean = SEASONAL[name]
    luck, calendar = np.random.default_rng(seed), Calendar(every, DAILY.zone)
    periods = [calendar.next(calendar.period(MONDAY), n) for n in range(count)]
    values = [
        float(luck.poisson(mean(period, n) * luck.lognormal(0, 0.05))) for n, period in enumerate(periods)
    ]
    return pd.Series(values, pd.Index(periods, object)), calendar


def score(
    series: list["pd.Series[float]"],
    region: str | None = None,
    sensitivity: Sensitivity = "normal",
    calendar: Calendar = DAILY,
) -> Score:
    """From the 15th period on, one in twenty gets an error, which stays in the later ones' history."""
    runs = []
    for seed, clean in enumerate(series):
        random = Random(seed)
        faults = [
            random.choice(FAULTS) if n >= 14 and value and random.random() < 0.05 else 1
            for n, value in enumerate(clean)
        ]
        planted = (clean * faults).round(0 if (clean % 1 == 0).all() else 3)
        runs.append(
            backtest(planted, region=region, sensitivity=sensitivity, calendar=calendar).assign(fault=faults)
        )
    days = pd.concat(runs).dropna(subset="expected")
    flagged = days.groupby("fault")["flagged"].mean()
    found = days.loc[days["fault"] != 1, "flagged"].mean()
    return Score(found, tuple(flagged.get(fault, math.nan) for fault in FAULTS), flagged[1])


def main() -> None:
    for name, region in REAL.items():
        series = [real(SHARED_DATA, name)] * 3
        print(f"| {name}, {region} | {score(series, region)} |")
        print(f"| {name}, no region | {score(series)} |")
        for sensitivity in ("low", "high") if "bikes" in name else ():
            print(f"| {name}, {region}, {sensitivity} | {score(series, region, sensitivity)} |")
    for name in SYNTHETIC:
        print(f"| {name} | {score([synthetic(name, 730, seed) for seed in range(5)])} |")
    for name, (every, _, _) in SEASONAL.items():
        series, calendars = zip(
            *(seasonal(name, seed) for seed in range(2 if every in ("hour", "day") else 20)), strict=True
        )
        print(f"| {name} | {score(list(series), calendar=calendars[0])} |")

    year = dict(synthetic("Poisson, mean 200", 365, 0).items())
    started = time.process_time()
    for _ in range(1000):
        forecast(year, MONDAY + timedelta(days=365), region="DE")
    print(f"One forecast, given a year of history: {time.process_time() - started:.2f} ms")


if __name__ == "__main__":
    main()
