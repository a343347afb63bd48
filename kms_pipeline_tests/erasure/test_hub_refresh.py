"""An instance that has erased a person gives up what it may no longer see."""

import pytest

from kms_pipeline.runner import hub_refresh
from kms_pipeline.steps.base import Listener
from kms_pipeline_tests.erasure.people import MARKER, assert_counts_add_up, erase, places_of
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.hub.conftest import team  # noqa: F401
from kms_pipeline_tests.hub.team import in_days

TOPIC = """
tables:
  people:
    file: "people_{date}.csv"
    key: id
    delivery: delta
    history: true
    columns: {id: integer, name: text, city: text}
"""
INSTANCES = "instances: {dev: {role: $dev, access: masked, tables: {t/people: {clear: [%s]}}}}"


@pytest.mark.parametrize("cleaned_up", [False, True])
def test_a_refresh_neither_brings_an_erased_person_back_nor_keeps_what_is_now_hidden(team, cleaned_up):  # noqa: F811
    team.apply(TOPIC, INSTANCES % "id, name, city")
    team.push("people", 1, "id,name,city", "1,Anna,Timbuktu", f"7,{MARKER},Oslo", "2,Bo,Oslo")
    team.push("people", 2, "id,name,city", f"7,{MARKER},Rome", "3,Cy,Rome")
    dev = team.instance("dev", days=2)
    loaded(dev.run())
    erase(dev, 7)
    if cleaned_up:
        team.cleanup(in_days(400))
    team.apply(TOPIC, INSTANCES % "id, name")

    for _, _, report in hub_refresh.refresh(dev.warehouse, Listener()):
        loaded(report)

    assert (places_of(dev), places_of(dev, "Timbuktu")) == ([], [])
    assert dev.rows("SELECT id, name, city FROM t_raw.people ORDER BY 1") == [
        (1, "Anna", None),
        (2, "Bo", None),
        (3, "Cy", None),
    ]
    assert_counts_add_up(dev, "people", 1, 2)
    erase(dev, 1)
    assert places_of(dev, "Anna") == []
