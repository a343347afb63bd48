"""Hours, weeks, months, quarters and years through the sensor, a backfill and the command line."""

import pytest

from kms_pipeline.defs.partitions import partition_key
from kms_pipeline.spec.calendar import spell
from kms_pipeline_tests.defs.test_launch import launch

TABLE = ["stage/sales", "raw/sales"]
LAYOUT = "%Y%m%d%H%z"


@pytest.mark.parametrize(
    ("every", "start", "end"),
    [
        ("hour", "2022-10-30T00", "2022-10-30T03"),  # The clock shows 02:00 twice.
        ("hour", "2022-03-27T00", "2022-03-27T05"),  # It leaves out 02:00.
        ("week", "2022-03-16", "2022-04-13"),
        ("month", "2021-11", "2022-03"),
        ("quarter", "2021-Q3", "2022-Q3"),
        ("year", "2018", "2022"),
    ],
)
def test_five_periods_load_from_the_command_line_a_backfill_and_the_sensor(feed, site, every, start, end):
    layout = LAYOUT if every == "hour" else "%Y%m%d"
    feed.write(
        "topics/t.yaml",
        f"""
        {{topic: t, every: {every}, timezone: Europe/Berlin, start: "{start}", end: "{end}", settle: 0,
          tables: {{sales: {{file: "sales_{{date:{layout}}}.csv", columns: {{n: integer}}}}}}}}
        """,
    )
    topic = feed.graph().topic
    periods = topic.calendar.between(topic.start, topic.end)
    keys = list(map(partition_key, periods))
    for number, period in enumerate(periods):
        feed.write(f"deliveries/sales_{spell(period, layout)}.csv", f"n\n{number}\n")

    assert launch(feed, periods[0]).tags["dagster/partition"] == keys[0]
    tags = {"dagster/backfill": site.add_backfill(keys[1:3], TABLE)}
    assert site.materialize(keys[2], tags=tags).success
    assert site.colours("raw/sales") == "ggg.."

    request = site.tick()
    assert request.partition_key == keys[3]
    assert site.launch(request).success
    assert site.tick() == f"All is loaded, up to {topic.calendar.label(periods[-1])}."
    assert [site.colours(workflow) for workflow in TABLE] == ["ggggg"] * 2
    assert feed.rows("SELECT n FROM t_raw.sales ORDER BY _loaded_at") == [(number,) for number in range(5)]
