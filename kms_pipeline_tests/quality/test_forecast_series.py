"""Faults planted in long series are found, and clean days are left alone."""

import pytest

from kms_pipeline_tests.quality.forecast_figures import REAL, real, score, synthetic


@pytest.mark.parametrize("name", ["de_power_consumption", "us_births"])
def test_real_series(shared_data, name):
    result = score([real(shared_data, name).iloc[-1500:]], REAL[name])
    assert result.found >= 0.95
    assert result.false_alarms <= 0.005


@pytest.mark.parametrize(
    "name",
    [
        "Constant 40",
        "Poisson, mean 200",
        "Growth of 1% a day, 5% noise",
        "Seasons of ±60%, quiet weekends, 5% noise",
        "500 on weekdays, none at weekends",
        "Fivefold on the first of the month",
    ],
)
def test_regular_synthetic_series(name):
    result = score([synthetic(name, 730, seed=0)])
    assert result.found >= 0.95
    assert result.false_alarms <= 0.01


@pytest.mark.parametrize(
    "name",
    ["Poisson, mean 3", "Mostly 0, at times 1 or 2", "Overdispersed, 30% noise", "Overdispersed, 100% noise"],
)
def test_small_and_noisy_counts_do_not_cry_wolf(name):
    assert score([synthetic(name, 400, seed=0)]).false_alarms <= 0.015
