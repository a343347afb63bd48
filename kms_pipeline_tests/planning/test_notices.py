"""No file goes unnoticed, and no table rests in silence."""

import json
import shutil

from kms_pipeline_tests.feed import Feed, day, loaded, with_database
from kms_pipeline_tests.runner.test_corrections import TREES, three_days, trees


def status(feed):
    return " ".join(feed.kms("status").output.split())


def test_a_file_on_a_day_off_is_mentioned_until_it_is_loaded(feed):
    feed.topic(TREES + "    days: [mon, tue, wed, thu, fri]\n", days=7)
    for number in range(1, 7):
        feed.deliver("trees", number, "id,name", f"1,oak {number}")
    loaded(feed.run())
    file = f"deliveries/trees_{day(6)}.csv"
    assert f"is not loaded. To load it: kms run t --day {day(6)} --only trees --file {file}" in status(feed)
    loaded(feed.run_days(6, only="trees", file=file))
    assert (trees(feed), "not loaded" in status(feed)) == ([(1, "OAK 6")], False)


def test_a_disabled_table_is_shown_until_it_has_an_end(feed):
    three_days(feed)
    feed.topic(TREES + "    enabled: false\n", days=7)
    assert f"t/stage/trees of {day(4)}: it is disabled" in status(feed)
    feed.topic(TREES + f"    end: {day(3)}\n", days=7)
    assert "disabled" not in status(feed)
    assert feed.plan() == []


def test_a_file_that_nearly_fits_is_named_whether_or_not_the_day_waits(feed):
    spec = TREES.replace("trees_{date}.csv", "{date}_11-50-46_stmt.csv")
    feed.write(f"deliveries/{day(1)}_11-50-46_stmt.csv", "id,name\n1,oak\n")
    feed.write(f"deliveries/{day(2)}_09-12-03_stmt.csv", "id,name\n1,elm\n")
    feed.topic(spec, days=2)
    feed.run()
    assert feed.plan()[0].reason.endswith(f"(but there is {day(2)}_09-12-03_stmt.csv)")
    feed.topic(spec + "    days: any\n", days=2)
    loaded(feed.run())
    assert f"{day(2)}_09-12-03_stmt.csv nearly fits the pattern" in status(feed)


def test_a_restored_dump_is_told_that_the_archive_has_a_newer_version(feed, server_url):
    three_days(feed)
    name, server = feed.value("SELECT current_database()"), Feed(feed.root.with_name("server"), server_url)
    feed.close()
    server.execute(f"CREATE DATABASE {name}_dump TEMPLATE {name}")
    file = feed.deliver("trees", 2, "id,name", "1,box")
    loaded(feed.run_days(2))
    file.unlink()
    assert "newer version" not in status(feed)

    restored = Feed(feed.root, with_database(feed.url, f"{name}_dump"))
    loaded(restored.run())
    versions = json.loads(restored.kms("deliveries", "t/trees", "--day", day(2), "--json").stdout)
    assert [version["pinned"] for version in versions] == [True, False]
    assert versions[0]["archived_at"] <= versions[1]["archived_at"]
    assert "the archive has a newer version" in status(restored) and versions[1]["path"] in status(restored)
    loaded(restored.run_days(2, only="trees", file=versions[1]["path"]))
    assert (trees(restored)[0], "newer version" in status(restored)) == ((1, "BOX"), False)
    restored.close()
    server.execute(f"DROP DATABASE {name}_dump WITH (FORCE)")
    server.close()


def test_a_copied_archive_is_no_reason_for_a_notice(feed):
    three_days(feed)
    feed.deliver("trees", 2, "id,name", "1,box")
    loaded(feed.run_days(2))
    feed.execute(
        "UPDATE etl.etl_log SET update_date = update_date - interval '1 day'; DELETE FROM etl.run_log"
    )
    shutil.copytree(feed.root / "archive", feed.root / "moved", copy_function=shutil.copy)
    feed.settings("archive: moved")
    assert "newer version" not in status(feed)


def test_days_that_were_loaded_under_an_earlier_spec_are_mentioned_until_a_rebuild(feed):
    three_days(feed)
    for change in ("    filter: id > 1\n", f"    filter: id > 1\n    start: {day(2)}\n"):
        feed.topic(TREES + change, days=3)
        assert "under an earlier spec. To load them under today's: kms rebuild t/trees --yes" in status(feed)
        loaded(feed.rebuild())
        assert "earlier spec" not in status(feed)
