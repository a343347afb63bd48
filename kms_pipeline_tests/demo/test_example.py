"""Writing the example's folder."""

from datetime import UTC, date, datetime, timedelta

import pytest

from kms_pipeline.demo import DEFAULT_DAYS, write_example
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import load_project

LAST = date(2023, 3, 21)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_example_is_a_project_that_ends_on_its_last_due_day(tmp_path):
    before = datetime.now(UTC)
    example = write_example(tmp_path / "new folder")
    graphs = load_project(tmp_path / "new folder").graphs
    monthly = graphs.pop("planning").topic
    assert monthly.start <= monthly.last_due_day(before)
    assert list(graphs) == ["kms", "reporting"]
    assert [workflow.kind for workflow in graphs["reporting"].values()] == ["sql", "python", "command"]
    for graph in graphs.values():
        assert graph.topic.start == example.first_day == example.last_day - timedelta(days=DEFAULT_DAYS - 1)
        assert (
            graph.topic.last_due_day(before)
            <= example.last_day
            <= graph.topic.last_due_day(datetime.now(UTC))
        )


def test_the_files_are_seeded_and_german(tmp_path):
    for name in ("one", "other"):
        write_example(tmp_path / name, days=3, last_day=LAST)
    files = contents(tmp_path / "one")
    assert files == contents(tmp_path / "other")
    vouchers = files["deliveries/gutscheine_20230321.csv"].decode("cp1252")
    assert vouchers.startswith("Gutscheincode;Anlass;Restwert €;Gültig bis\n")
    assert ",00;21.03.2023\n" in vouchers


def test_a_later_call_adds_the_missing_days_and_keeps_edits(tmp_path):
    first = write_example(tmp_path, days=2, last_day=LAST)
    for name in ("topics/kms.yaml", "deliveries/kunden_20230321.csv"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)

    later = write_example(tmp_path, days=40, last_day=LAST + timedelta(days=1))
    after = contents(tmp_path)
    assert (later.first_day, later.last_day) == (first.first_day, date(2023, 3, 22))
    assert before.items() <= after.items()
    assert set(after) - set(before) == {
        f"deliveries/{name}_20230322.csv" for name in ("auftraege", "gutscheine", "kunden", "newsletter")
    }


def test_a_short_example_gets_its_surge_once_a_forecast_is_possible(tmp_path):
    short = write_example(tmp_path, days=1, last_day=LAST)
    assert {event.day for event in short.events} == {LAST}
    longer = write_example(tmp_path, last_day=LAST + timedelta(days=9))
    [surge] = set(longer.events) - set(short.events)
    assert "surge" in surge.text
    assert surge.day == LAST + timedelta(days=8)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(UsageError, match="is not empty"):
        write_example(tmp_path)
    with pytest.raises(UsageError, match=r"Cannot write the example to .*thesis\.tex"):
        write_example(tmp_path / "thesis.tex")
    assert contents(tmp_path) == {"thesis.tex": b"mine"}


@pytest.mark.parametrize("days", [0, -1, 10**9])
def test_an_impossible_number_of_days(tmp_path, days):
    with pytest.raises(UsageError, match="takes 1 to"):
        write_example(tmp_path, days=days)
