"""What cannot work on shards is refused with a remedy. These tests need no Citus."""

import pytest

from kms_pipeline.spec.errors import SpecError
from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.requirements import server_defects
from kms_pipeline_tests.citus.trade import PLACES, TRADE, Distributing
from kms_pipeline_tests.feed import problem


def project(tmp_path, places, spec=TRADE):
    feed = Distributing(tmp_path, "postgresql://unused")
    feed.places = {table: place for table, place in places.items() if place}
    feed.topic(spec)
    return load_project(tmp_path)


@pytest.mark.parametrize(
    ("places", "edit", "message"),
    [
        ({"orders": "price"}, None, "'price' is not in the key. Write 'key', 'copy' or one of order_id."),
        ({"visits": "key"}, None, "The table has no key, so name a column."),
        ({"visits": "order"}, None, "no column 'order'. Did you mean 'order_id'?"),
        ({}, ("required: true, ", ""), "such a row has no shard. Give it 'required: true' or a 'default'."),
        (
            {"regions": None},
            None,
            "'regions' is on the coordinator alone. Give 'regions' 'distribute: copy'.",
        ),
        ({"regions": "key"}, None, "the row that 'region' names may lie on another node"),
        ({"lines": "key"}, None, "Give 'quotes' 'distribute: copy', or give 'lines' 'distribute: order_id'."),
        ({"visits": None}, None, "or give 'visits' 'distribute: order_id'."),
        (
            {},
            ("{type: integer, required", "{type: smallint, required"),
            "their shards differ. Give both one type.",
        ),
    ],
)
def test_a_placement_that_cannot_work_is_a_spec_error(tmp_path, places, edit, message):
    with pytest.raises(SpecError) as error:
        project(tmp_path, PLACES | places, TRADE.replace(*edit) if edit else TRADE)
    assert message in str(error.value)


def test_distributing_a_table_makes_no_loaded_day_stale(tmp_path):
    before, after = (project(tmp_path, places).graph("t") for places in ({}, PLACES))
    assert [w.fingerprint for w in after.values()] == [w.fingerprint for w in before.values()]


def test_without_citus_the_table_says_so_and_the_others_load(feed):
    table = "{{file: 'a_{{date}}.csv', key: id, delivery: delta, columns: {{id: integer}}{}}}"
    feed.topic(f"tables:\n  far: {table.format(', distribute: key')}\n  near: {table.format('')}", days=1)
    feed.deliver("a", 1, "id", "1")
    assert "t/far cannot load: 'distribute' needs Citus" in problem(feed.run_days(1), "stage/far", 1)
    assert feed.rows("SELECT id FROM t_raw.near") == [(1,)]
    with feed.warehouse.session() as session:
        defects = [one.message for one in server_defects(session, feed.warehouse.project) if one.is_fatal]
    assert ["CREATE EXTENSION citus" in message for message in defects] == [True]
