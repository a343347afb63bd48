"""A coordinator with two workers gives the tables of one PostgreSQL, and does the work on the workers."""

import re

from kms_pipeline.demo import write_example
from kms_pipeline_tests.citus import trade
from kms_pipeline_tests.feed import Feed, day, loaded
from kms_pipeline_tests.runner.test_any_sequence import Story
from kms_pipeline_tests.tables import test_star_model as star


def test_every_kind_of_table_loads_and_is_corrected_on_the_workers(cluster, feed, plans):
    trade.begin(cluster, feed)
    loaded(cluster.run()), loaded(feed.run())
    assert trade.state(cluster) == trade.state(feed)
    assert cluster.metrics("raw/orders", 3)["size_bytes"] > 0
    for one in (cluster, feed):
        trade.deliver(one, 3, seed=1)
    with_shards, without = (trade.changed_rows(loaded(one.run_days(3))) for one in (cluster, feed))
    assert with_shards == without
    assert trade.state(cluster) == trade.state(feed)
    assert cluster.rows("SELECT relname FROM pg_class WHERE relname LIKE '%scratch%'") == []

    # Also rejects: the keys that a rule names, and the bad rows that turn out to be no deletions.
    plans.pulling = [
        sql for sql in plans.pulling if not re.match(r"SELECT (json_agg|_part, _line, _column)", sql)
    ]
    plans.check()
    cluster.execute('INSERT INTO t_raw.depots (depot) SELECT order_id + 1000 FROM "t_raw"."orders"')
    assert "depots" in plans.pulling[-1]  # Such a statement does show.


def test_the_example(cluster, database_url, tmp_path, plans):
    cluster.places = {
        "stations": "copy",
        "customers": "copy",
        "newsletters": "customer_id",
        "budgets": "city",
    }
    cluster.places |= {"orders": "key", "vouchers": "key"}
    states = []
    for kind, url in ((type(cluster), cluster.url), (Feed, database_url)):
        write_example(folder := tmp_path / kind.__name__, days=3, last_day=day(3))
        example = kind(folder, url)
        example.places = cluster.places
        for path in folder.glob("topics/*.yaml"):
            example.write(f"topics/{path.name}", path.read_text())
        try:
            loaded(example.run(until=3))
            states.append({name: sorted(rows, key=str) for name, rows in example.state().items()})
        finally:
            example.close()
    assert cluster.shards()["kms_refined.orders"] == "order_id"
    assert states[0]["reporting_refined.revenue"] and states[0] == states[1]
    plans.check()


def test_the_model_of_business_time(cluster):
    cluster.places = {"customers": "copy", "sales": "key"}
    star.test_the_last_state_depends_only_on_which_changes_came(
        cluster, 4, "month", False, "{valid_from: entered_on}"
    )
    assert cluster.shards()["t_raw.sales_hist"] == "sale"


def test_the_model_of_any_sequence(cluster):
    cluster.places = {"shops": "copy", "sales": "key"}
    Story(cluster, "hour").play([("resend", 1), ("change_the_spec", 2), ("rewind", 3)])
    assert cluster.shards()["t_raw.sales"] == "sale"
