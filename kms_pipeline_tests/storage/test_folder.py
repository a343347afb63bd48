import time

from kms_pipeline_tests.storage.shop import Shop


def test_a_copy_that_keeps_its_old_time_counts_as_just_arrived(tmp_path):
    shop, before = Shop(tmp_path), time.time()
    shop.send("o_2022-04-01.csv", modified=1000)  # as `cp -p` and `rsync -t` do
    (file,) = shop.listing().files
    assert file.modified.timestamp() > before - 1
    assert file.mtime.timestamp() == 1000


def test_an_archived_file_can_be_removed(tmp_path):
    assert Shop(tmp_path, archive="archive").archives_two_and_removes_one() == [b"kept"]
    assert len(list(tmp_path.glob("archive/shop/orders/*/*"))) == 1
