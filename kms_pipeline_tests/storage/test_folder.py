import time
from unittest.mock import Mock

from kms_pipeline.storage import listing
from kms_pipeline_tests.storage.shop import D1, Shop


def test_a_copy_that_keeps_its_old_time_counts_as_just_arrived(tmp_path):
    shop, before = Shop(tmp_path), time.time()
    shop.send("o_2022-04-01.csv", modified=1000)  # as `cp -p` and `rsync -t` do
    (file,) = shop.listing().files
    assert file.modified.timestamp() > before - 1
    assert file.mtime.timestamp() == 1000


def test_an_archived_file_can_be_removed(tmp_path):
    assert Shop(tmp_path, archive="archive").archives_two_and_removes_one() == [b"kept"]
    assert len(list(tmp_path.glob("archive/shop/orders/*/*"))) == 1


def test_the_first_of_two_such_copies_waits_for_the_second(tmp_path, monkeypatch):
    shop = Shop(tmp_path, file="o_{date}_*.csv", topic={"settle": "1h"})
    shop.send("o_2022-04-01_1.csv", modified=1000)
    clock = Mock(time=time.time, sleep=lambda _: shop.send("o_2022-04-01_2.csv", modified=1000))
    monkeypatch.setattr(listing, "time", clock)
    settled = listing.settled(shop.project, shop.topic, shop.table, shop.find([D1]))
    assert settled[D1].waits_for == "o_2022-04-01_2.csv is still being written"
