"""`was` renames in place."""

from kms_pipeline_tests.feed import day, loaded
from kms_pipeline_tests.runner.test_baselines import SHOP, deliver
from kms_pipeline_tests.runner.test_corrections import TREES, three_days

RENAMED = (
    TREES.replace("id: integer, name: text", "no: {type: integer, was: id}, kind: {type: text, was: name}")
    .replace("upper(name)", "upper(kind)")
    .replace("[id]", "[no]")
)


def test_a_renamed_column_keeps_its_values_opens_no_version_and_old_days_replay(feed, clean_load):
    three_days(feed)
    versions = feed.rows("SELECT id, name, valid_from, valid_to FROM t_raw.trees_hist ORDER BY 1, 3")
    feed.topic(RENAMED, days=4)
    feed.deliver("trees", 4, "no,kind", "1,ash")
    assert 'RENAME COLUMN "name" TO "kind"' in feed.kms("plan").stdout
    loaded(feed.run())
    assert feed.rows("SELECT no, kind, valid_from, valid_to FROM t_raw.trees_hist ORDER BY 1, 3") == versions
    assert "earlier spec" not in feed.kms("status").output
    loaded(feed.run_days(1, force=True))
    assert feed.state() == clean_load()


def test_a_renamed_table_keeps_its_rows_numbers_logs_and_archive(feed):
    feed.topic(SHOP, days=2)
    deliver(feed, (1, 2, 3))
    loaded(feed.run())
    numbers = feed.rows("SELECT shop, shop_sk FROM t_raw.shops ORDER BY 1")
    renamed = SHOP.replace("shops", "stores").replace('{file: "stores_', '{was: shops, file: "shops_')
    feed.topic(renamed, days=3)
    assert "renames shops to stores" in feed.plan()[0].reason
    assert {on for _, on in loaded(feed.run()).outcomes} == {day(3)}
    loaded(feed.rebuild())
    assert set(numbers) <= set(feed.rows("SELECT shop, shop_sk FROM t_raw.stores"))
    assert feed.statuses("raw/stores") == ["success"] * 3
    assert feed.rows("SELECT * FROM etl.monitoring_log WHERE subtopic = 'shops'") == []
    assert feed.rows("SELECT tablename FROM pg_tables WHERE tablename ~ '^shops'") == []
    assert feed.kms("deliveries", "t/stores").stdout.count("pinned") == 3
