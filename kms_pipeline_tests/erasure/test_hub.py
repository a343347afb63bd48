"""A person is erased from a hub, and from an instance that has pulled their rows."""

from kms_pipeline_tests.erasure.people import COLUMNS, MARKER, erase, others, places_of
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.hub.conftest import team  # noqa: F401

TOPIC = 'tables: {people: {file: "people_{date}.csv", key: id, delivery: delta, '
TOPIC += f"history: true, columns: {COLUMNS}}}}}"


def test_the_hub_and_an_instance_each_erase_their_own_copy(team):  # noqa: F811
    team.apply(TOPIC)
    rows = ["1,Anna,30", f"7,{MARKER},40", f"7,{MARKER},old", f"7,{MARKER},1,too long", "2,Bo,x", "3,Cy,1"]
    team.push("people", 1, "id,name,age", *rows)
    prod = team.instance("prod", days=1)
    loaded(prod.run())
    before, lines = others(prod), prod.rows("SELECT line FROM etl.rejects WHERE record LIKE '2,%'")

    assert any("hub's project" in line for line in erase(prod, 7).out_of_reach)

    assert (places_of(prod), others(prod)) == ([], before)
    assert prod.rows("SELECT line FROM etl.rejects") == lines
    assert prod.metrics("stage/people", 1)["erased"] == 3

    erased = erase(team.hub, 7)

    assert erased.rows["hub.t_people"] == 3
    assert any("instances have pulled" in line for line in erased.out_of_reach)
    assert team.admin(
        f"SELECT count(*), count(*) FILTER (WHERE r::text ~ '{MARKER}') FROM hub.t_people r"
    ) == [(3, 0)]
    loaded(prod.rebuild())
    assert others(prod) == before
