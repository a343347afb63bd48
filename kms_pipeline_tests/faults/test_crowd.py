import json
from contextlib import ExitStack, closing

import dagster as dg

from kms_pipeline_tests.defs.site import ALL, ORDERS, Site, deliver_orders
from kms_pipeline_tests.defs.stack import graphql, held_at, holding_up, kms_up
from kms_pipeline_tests.feed import day


def test_the_sensor_a_backfill_and_the_command_line_on_one_topic_at_once(feed):
    feed.topic(holding_up(ORDERS), days=3)
    deliver_orders(feed, 1, 2, 3)
    assets = ", ".join(f"{{path: {json.dumps(['t', *name.split('/')])}}}" for name in ALL)
    days = json.dumps([str(day(1)), str(day(2))])
    with ExitStack() as holding, closing(Site(feed)) as site:
        is_held = holding.enter_context(held_at(feed, price=2))
        with kms_up(feed) as up:
            up.until(is_held)  # The sensor's run is in the middle of D2.
            feed.deliver("orders", 1, "id,price", "0,1", "7,25")
            command = feed.start("run", "t", "--day", f"{day(1)}..{day(3)}")
            launch = f"launchPartitionBackfill(backfillParams: {{assetSelection: [{assets}], partitionNames: {days}}})"
            graphql(up.url, f"mutation {{ {launch} {{ __typename }} }}")
            assert "Waiting for another run" in command.stderr.readline()
            up.until(lambda: any("dagster/backfill" in run.tags for run in site.runs()))
            holding.close()
            errors = command.communicate()[1]
            assert command.returncode == 0, errors
            up.until(
                lambda: len([r for r in site.runs() if "dagster/backfill" in r.tags and r.is_finished]) == 2
            )
            assert {run.status for run in site.runs() if run.is_finished} == {dg.DagsterRunStatus.SUCCESS}
    assert feed.state() == feed.clean_load()
    assert feed.rows("SELECT * FROM etl.run_log WHERE NOT success") == []
