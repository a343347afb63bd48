"""A replay parses the next delivery while it writes the one before."""

import threading
import weakref
from itertools import repeat

import pytest

from kms_pipeline.storage.archive import Archive
from kms_pipeline.storage.folder import Folder
from kms_pipeline.tables.raw import RawWriter
from kms_pipeline.tables.stage import Staging
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.runner.test_corrections import TREES, three_days


@pytest.fixture(autouse=True)
def _with_shortcuts(monkeypatch):
    monkeypatch.delenv("KMS_TEST_SHORTCUTS", raising=False)


def test_each_delivery_is_opened_once_and_before_the_day_before_is_written(feed, monkeypatch):
    three_days(feed)
    opened, coming, open_, write = [], threading.Condition(), Archive.open, RawWriter.write
    later = iter([f"trees_{day(2)}.csv", f"trees_{day(3)}.csv"])

    def opening(archive, part, check):
        with coming:
            opened.append(part.name)
            coming.notify()
        return open_(archive, part, check)

    def writing(*given):
        with coming:
            if name := next(later, None):
                assert coming.wait_for(lambda: name in opened, 60)
        return write(*given)

    feed.deliver("trees", 1, "id,name", "1,ash", "4,box")
    with monkeypatch.context() as patched:
        patched.setattr(Archive, "open", opening)
        patched.setattr(RawWriter, "write", writing)
        loaded(feed.run_days(1))
    assert opened == [f"trees_{day(number)}.csv" for number in (1, 2, 3)]
    assert feed.state() == feed.clean_load()


def test_a_damaged_file_fails_its_own_day_and_not_the_day_before(feed):
    three_days(feed)
    before = feed.state()
    [archived] = (feed.root / "archive").rglob(f"trees_{day(3)}.csv")
    archived.write_text(archived.read_text().replace("yew", "elm"))
    feed.deliver("trees", 1, "id,name", "1,ash")
    message = problem(feed.run_days(1), "raw/trees", 1)
    assert f"raw/trees of {day(3)} failed" in message
    assert "is damaged" in message
    assert feed.state() == before


def test_a_day_that_fails_ends_the_reading_of_the_next(feed, monkeypatch):
    three_days(feed, TREES + "    expect: {raw_insert_count: {max: 2, severity: error}}\n")
    read, endless = Folder.read, repeat(b"")
    monkeypatch.setattr(Folder, "read", lambda one, name: endless if str(day(2)) in name else read(one, name))
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm", "7,box")
    assert "raw_insert_count" in problem(feed.run_days(1), "raw/trees", 1)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ahead")]


def test_a_converter_does_not_run_twice_at_once(feed):
    three_days(feed, TREES + "    convert: [sh, -c, 'mkdir busy && sleep 0.2 && cat && rmdir busy']\n")
    before = feed.state()
    loaded(feed.rebuild())
    assert feed.state() == before


def test_a_replay_keeps_no_delivery_that_it_has_loaded(feed, monkeypatch):
    three_days(feed)
    loads, alive, load = weakref.WeakSet(), [], Staging.load

    def loading(staging):
        loads.add(staging)
        alive.append(len(loads))
        return load(staging)

    monkeypatch.setattr(Staging, "load", loading)
    loaded(feed.rebuild())
    assert alive == [1, 1, 1]
