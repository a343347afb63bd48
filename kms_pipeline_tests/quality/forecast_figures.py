"""Plants faults in real and synthetic series, and counts what the forecasts find.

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
from kms_pipeline.quality.forecast import forecast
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


def score(
    series: list["pd.Series[float]"], region: str | None = None, sensitivity: Sensitivity = "normal"
) -> Score:
    """From the third week on, one day in twenty gets a fault, which stays in the later days' history."""
    runs = []
    for seed, clean in enumerate(series):
        random = Random(seed)
        faults = [
            random.choice(FAULTS) if n >= 14 and value and random.random() < 0.05 else 1
            for n, value in enumerate(clean)
        ]
        planted = (clean * faults).round(0 if (clean % 1 == 0).all() else 3)
        runs.append(backtest(planted, region=region, sensitivity=sensitivity).assign(fault=faults))
    days = pd.concat(runs).dropna(subset="expected")
    flagged = days.groupby("fault")["flagged"].mean()
    found = days.loc[days["fault"] != 1, "flagged"].mean()
    return Score(found, tuple(flagged.get(fault, math.nan) for fault in FAULTS), flagged[1])


def main() -> None:
    for name, region in REAL.items():
        series = [real(SHARED_DATA, name)] * 3
        print(f"| {name}, {region} | {score(series, region)} |")
        print(f"| {name}, no region | {score(series)} |")
        for sensitivity in ("low", "high"):
            print(f"| {name}, {region}, {sensitivity} | {score(series, region, sensitivity)} |")
    for name in SYNTHETIC:
        print(f"| {name} | {score([synthetic(name, 730, seed) for seed in range(5)])} |")

    year = dict(synthetic("Poisson, mean 200", 365, 0).items())
    started = time.process_time()
    for _ in range(1000):
        forecast(year, MONDAY + timedelta(days=365), region="DE")
    print(f"One forecast, given a year of history: {time.process_time() - started:.2f} ms")


if __name__ == "__main__":
    main()
