"""What a profile holds, and what it never does."""

import pytest

from kms_pipeline.parse import read
from kms_pipeline.quality.profile import Profiler
from kms_pipeline.quality.statistics import parse_key
from kms_pipeline_tests.feed import day
from kms_pipeline_tests.quality.shop import COLUMNS, arrow, changed, profile, sales, stage_of

STAGE = stage_of()


def test_only_frequent_values_of_stored_columns_are_named():
    rows = sales(1)
    rows[:4] = changed(rows[:4], region=lambda row: "Ada Lovelace", price=lambda row: 987654)
    rows[4:12] = changed(rows[4:12], customer=lambda row: "A regular")
    stage = stage_of(COLUMNS | {"channel": {"type": "text", "store": False}})
    metrics = profile(stage, day(1), rows)
    assert {key for key in metrics if ":" in key} == {
        f"content_region_share:{name}" for name in ("North", "South", "West", "East")
    }
    assert metrics["content_region_rest"] == 0.02
    assert max(metrics.values()) < 1000
    assert all(parse_key(stage.table, key).key == key for key in metrics)


def test_a_column_of_codes_keeps_its_categories_beside_a_few_odd_values():
    rows = [{"code": n % 3 if n >= 13 else 100 + n, "amount": n % 30} for n in range(300)]
    metrics = profile(stage_of({"code": "integer", "amount": "integer"}), day(1), rows)
    assert {key for key in metrics if ":" in key} == {f"content_code_share:{code}" for code in range(3)}


def test_a_handful_of_rows_has_no_profile():
    assert profile(STAGE, day(1), sales(1, 9)) == {}


def test_a_large_delivery_is_sampled_evenly_however_it_is_batched():
    rows = arrow(
        [{"n": n, "parity": "odd" if n % 2 else "even", "half": "ab"[n >= 30_000]} for n in range(60_000)]
    )
    stage = stage_of({"n": "integer", "parity": "text", "half": "text"})
    profiles = []
    for size in (60_000, 7_001, 333):
        profiler = Profiler(stage.table, list(stage.table.columns), stage.topic.calendar, day(1))
        for start in range(0, len(rows), size):
            profiler.add(rows.slice(start, size))
        profiles.append(profiler.metrics())
    assert profiles[0] == profiles[1] == profiles[2]
    assert 2_500 <= profiles[0]["content_rows"] <= 5_000
    assert profiles[0]["content_parity_share:odd"] == pytest.approx(0.5, abs=0.01)
    assert profiles[0]["content_half_share:a"] == pytest.approx(0.5, abs=0.01)


def test_extreme_values_of_each_type_are_profiled(tmp_path):
    values = {
        "numeric": ["+5", "-.5", "1e300", "9" * 400, "0.0", "7."],
        "double": ["1e-320", "1.7e308", "-0", "+1E5"],
        "bigint": ["+007", "-9223372036854775808"],
        "date": ["0001-01-01", "9999-12-31", "4.4.2022"],
        "timestamp": ["0001-01-01 00:00", "9999-12-31T23:59:59.999999"],
        "timestamptz": [
            "1850-01-01 00:00",
            "2022-04-04T10:00:00.5Z",
            "2022-04-04 10:00-09:30",
            "9999-12-31 00:00",
        ],
        "time": ["10:00", "23:59:59.5"],
        "uuid": ["0" * 32],
        "boolean": ["ja", "0"],
        "jsonb": ["[1]", "2"],
        "text": ["é" * 3000, "\x1b[2J", "", "a_share:b"],
    }
    stage = stage_of({f"a_{kind}": kind for kind in values}, {"timezone": "Europe/Berlin"})
    rows = [
        [f"a_{kind}" for kind in values],
        *([own[n % len(own)] for own in values.values()] for n in range(24)),
    ]
    (path := tmp_path / "a.csv").write_text("".join(",".join(row) + "\n" for row in rows), "utf-8")
    profiler = Profiler(stage.table, list(stage.table.columns), stage.topic.calendar, day(1))
    for batch in read(path, path.name, stage.table, day=day(1), timezone="Europe/Berlin"):
        assert not batch.rejects
        profiler.add(batch.rows)
    metrics = profiler.metrics()
    assert all(
        abs(value) < float("inf") and parse_key(stage.table, key).key == key for key, value in metrics.items()
    )
    assert (metrics["content_a_timestamptz_before"], metrics["content_a_timestamptz_after"]) == (0.25, 0.25)
    assert (metrics["content_a_date_age"], metrics["content_a_text_empty"]) == (0, 0.25)
