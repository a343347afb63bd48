import os
import re
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.storage import listing as sources
from kms_pipeline.storage.patterns import NameIndex
from kms_pipeline_tests.storage.shop import D1, D2, D3, Shop


@pytest.mark.parametrize(
    ("pattern", "right", "wrong"),
    [
        ("o_{date}.csv", ["o_2022-04-01.csv"], ["o_2022-04-02.csv", "o_2022-04-01.csv.bak"]),
        ("./{date:%Y}//{date:%m}/o_{date:%d.%m.%y}.csv", ["2022/04/o_01.04.22.csv"], ["o_01.04.22.csv"]),
        ("[eu] 5%d? {date:%Y%m%d}*.csv", ["[eu] 5%d? 20220401.csv"], ["e 501x 20220401.csv"]),
        ("*_{date}.csv", ["a_2022-04-01.csv", "b_2022-04-01.csv"], ["old/a_2022-04-01.csv"]),
        ("*/{date}/*.csv", ["de/2022-04-01/1.csv", "fr/2022-04-01/1.csv"], [".trash/2022-04-01/1.csv", "x"]),
        ("{date}/*", ["2022-04-01/a"], [f"2022-04-01/{n}" for n in ("b.part", "c.TMP", "~$d", ".e", "f/g")]),
        ("o_{date}*.tmp", ["o_2022-04-01_1.tmp"], []),
    ],
)
def test_a_pattern_finds_its_days_files_in_name_order(tmp_path, pattern, right, wrong):
    shop = Shop(tmp_path, file=pattern)
    for name in [*wrong, *reversed(right)]:
        shop.send(name)
    assert shop.names() == right
    assert shop.listing().waits_for is None


@given(st.text("ab/*", max_size=6), st.lists(st.text("ab/", max_size=6)), st.sampled_from([1, 60]))
def test_a_star_matches_any_text_within_one_name(glob, names, times):
    names = names * times
    expected = [name for name in sorted(names) if re.fullmatch(glob.replace("*", "[^/]*"), name)]
    assert NameIndex(names).matching(glob) == expected


def test_every_day_gets_an_offer_and_a_missing_one_names_its_file(tmp_path):
    shop = Shop(tmp_path)
    shop.send("o_2022-04-02.csv")
    assert [listing.waits_for for listing in shop.find([D1, D2, D3]).values()] == [
        "no file deliveries/o_2022-04-01.csv",
        None,
        "no file deliveries/o_2022-04-03.csv",
    ]


@pytest.mark.parametrize("sent", ["o_2022-04-01.xlsx", "o_2022-04-01.csv.gz", "o_2022-04-01.csv.part"])
@pytest.mark.parametrize("pattern", ["o_{date}.csv", "o_{date}*.csv"])
def test_a_near_miss_is_mentioned(tmp_path, pattern, sent):
    shop = Shop(tmp_path, file=pattern)
    shop.send(sent)
    assert shop.listing().waits_for.endswith(f"(but there is {sent})")


def test_a_marker_is_awaited_and_is_no_part(tmp_path):
    shop = Shop(tmp_path, file="o_{date}*", ready="o_{date}.ok")
    shop.send("o_2022-04-01.csv")
    assert shop.listing().waits_for == "the marker deliveries/o_2022-04-01.ok is not there"
    shop.send("o_2022-04-01.ok", b"")
    assert (shop.names(), shop.listing().waits_for) == (["o_2022-04-01.csv"], None)


def test_a_reference_file_is_offered_for_each_day(tmp_path):
    shop = Shop(tmp_path, file="stations.csv")
    shop.send("stations.csv")
    (listing,) = set(shop.find([D1, D2]).values())
    assert [file.name for file in listing.files] == ["stations.csv"]


def test_the_stamp_changes_with_the_bytes_even_if_size_and_time_are_kept(tmp_path):
    shop = Shop(tmp_path)
    path = shop.send("o_2022-04-01.csv", b"id\n1\n", modified=1000)
    before, changed = shop.listing().etag, path.stat().st_ctime_ns
    assert shop.listing().etag == before
    while path.stat().st_ctime_ns == changed:  # The file system's clock is coarse.
        shop.send("o_2022-04-01.csv", b"id\n2\n", modified=1000)
    assert shop.listing().etag != before


def test_a_source_that_is_not_mounted_is_an_outage_and_not_a_missing_file(tmp_path):
    with pytest.raises(TransientError, match=r"The source .*/mount is not there"):
        Shop(tmp_path, source="mount").listing()


def test_a_pattern_with_no_star_lists_no_folder(tmp_path, monkeypatch):
    shop = Shop(tmp_path)
    shop.send("o_2022-04-01.csv")
    with monkeypatch.context() as patch:
        patch.delattr(os, "listdir")
        assert [len(listing.files) for listing in shop.find([D1, D2]).values()] == [1, 0]


def test_a_plain_folder_needs_no_heavy_import():
    heavy = {"fsspec", "sqlalchemy", "pyarrow", "paramiko"}
    code = f"import sys, kms_pipeline.storage.archive; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def settle(shop, monkeypatch, meanwhile=lambda: None):
    """The reasons to wait for D1 and D2, and the pauses that were made."""
    pauses = []
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda seconds: (pauses.append(seconds), meanwhile()))
        listings = sources.settled(shop.project, shop.topic, shop.table, shop.find([D1, D2]))
    return [listing.waits_for for listing in listings.values()], pauses


def test_a_file_that_still_grows_waits_and_its_neighbour_does_not(tmp_path, monkeypatch):
    shop = Shop(tmp_path, topic={"settle": "1h"})
    shop.send("o_2022-04-01.csv", b"id\n1\n2\n")
    shop.send("o_2022-04-02.csv")
    reasons, pauses = settle(shop, monkeypatch, lambda: shop.send("o_2022-04-01.csv", b"id\n1\n2\n3\n4\n"))
    assert (reasons, len(pauses)) == (["o_2022-04-01.csv is still being written", None], 1)


def test_a_part_that_joins_meanwhile_makes_the_day_wait(tmp_path, monkeypatch):
    shop = Shop(tmp_path, file="o_{date}*.csv", topic={"settle": "1h"})
    shop.send("o_2022-04-01_1.csv")
    reasons, _ = settle(shop, monkeypatch, lambda: shop.send("o_2022-04-01_2.csv"))
    assert reasons[0] == "o_2022-04-01_2.csv is still being written"


@pytest.mark.parametrize(("modified", "pauses"), [(1000, []), (2**32, [3])])
def test_old_files_cost_no_pause_and_files_from_the_future_one(tmp_path, monkeypatch, modified, pauses):
    shop = Shop(tmp_path)
    shop.send("o_2022-04-01.csv", modified=modified)
    shop.send("o_2022-04-02.csv", modified=modified)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 60)  # They arrived a minute ago.
    assert settle(shop, monkeypatch) == ([None, None], pauses)


def test_a_marker_replaces_the_pause(tmp_path, monkeypatch):
    shop = Shop(tmp_path, ready=".done")
    for name in ("o_2022-04-01.csv", "o_2022-04-02.csv", ".done"):
        shop.send(name)
    assert settle(shop, monkeypatch) == ([None, None], [])
