import hashlib
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline.storage import archive
from kms_pipeline.storage.folder import Folder
from kms_pipeline_tests.storage.shop import D1, D2, Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path, file="o_{date}*.csv")


def archived(shop):
    return [path for path in (shop.root / "archive").rglob("*") if path.is_file()]


def test_a_load_reads_the_archived_bytes_whatever_becomes_of_the_source(shop):
    source = shop.send("o_2022-04-01.csv", b"id\n1\n")
    (part,) = shop.store()
    source.unlink()
    assert (part.name, part.size) == ("o_2022-04-01.csv", 5)
    assert part.sha256 == hashlib.sha256(b"id\n1\n").hexdigest()
    assert shop.bytes_of(part) == b"id\n1\n"


def test_parts_with_the_same_bytes_count_once(shop):
    shop.send("o_2022-04-01_1.csv", b"a")
    shop.send("o_2022-04-01_1_retry.csv", b"a")
    shop.send("o_2022-04-01_2.csv", b"b")
    assert [part.name for part in shop.store()] == ["o_2022-04-01_1.csv", "o_2022-04-01_2.csv"]
    assert len(archived(shop)) == 2


def test_parts_from_several_folders_keep_names_that_tell_them_apart(tmp_path):
    shop = Shop(tmp_path, file="{date}/*/o.csv")
    shop.send("2022-04-01/de/o.csv", b"a")
    shop.send("2022-04-01/fr/o.csv", b"b")
    assert {part.name: shop.bytes_of(part) for part in shop.store()} == {"de/o.csv": b"a", "fr/o.csv": b"b"}


def test_a_resent_file_lies_beside_the_old_one_and_versions_come_oldest_first(shop):
    parts = []
    for arrival, (day, content) in enumerate([(D2, b"c"), (D1, b"a"), (D1, b"b")]):
        shop.send(f"o_{day}.csv", content)
        parts += shop.store(day)
        os.utime(shop.archive.locate(parts[-1]), (arrival, arrival))
    assert shop.archive.versions("shop", "orders") == [(D1, parts[1]), (D1, parts[2]), (D2, parts[0])]
    assert shop.archive.versions("shop", "orders", D2) == [(D2, parts[0])]
    assert shop.archive.versions("shop", "returns") == []


def test_the_same_bytes_again_leave_a_sound_copy_alone_and_heal_a_damaged_one(shop):
    shop.send("o_2022-04-01.csv", b"id\n1\n")
    (part,) = shop.store()
    copy = Path(shop.archive.locate(part))
    inode = copy.stat().st_ino
    assert (shop.store(), copy.stat().st_ino) == ((part,), inode)

    copy.write_bytes(b"id\n7\n")
    with pytest.raises(KmsError, match=f"{copy} is damaged.*kms run shop --day 2022-04-01 --only orders"):
        shop.bytes_of(part)
    with pytest.raises(KmsError, match="is damaged"):
        shop.archive.store_file("shop", "orders", D1, str(copy))
    assert shop.store() == (part,)
    assert shop.bytes_of(part) == b"id\n1\n"


def test_a_large_copy_is_spared_its_check_only_once_and_only_as_it_was_written(shop, monkeypatch):
    monkeypatch.setattr(archive, "_LARGE_BYTES", 0)
    read, reads = Folder.read, []
    monkeypatch.setattr(Folder, "read", lambda folder, name: reads.append(name) or read(folder, name))
    shop.send("o_2022-04-01.csv", b"id\n1\n")
    (part,) = shop.store()
    for checks in (0, 1):
        assert (shop.bytes_of(part), reads.count(part.path)) == (b"id\n1\n", checks)

    shop.send("o_2022-04-01.csv", b"id\n2\n")
    (part,) = shop.store()
    copy = Path(shop.archive.locate(part))
    written = copy.stat()
    while copy.stat().st_ctime_ns == written.st_ctime_ns:  # The kernel's clock may move in steps.
        copy.write_bytes(b"id\n7\n")
        os.utime(copy, ns=(written.st_atime_ns, written.st_mtime_ns))
    with pytest.raises(KmsError, match="is damaged"):
        shop.bytes_of(part)


def test_a_copy_that_is_gone_is_named(shop):
    shop.send("o_2022-04-01.csv")
    (part,) = shop.store()
    assert shop.archive.has(part)
    Path(shop.archive.locate(part)).unlink()
    assert not shop.archive.has(part)
    with pytest.raises(KmsError, match=f"{part.path} is gone. Restore it"):
        shop.bytes_of(part)


@pytest.mark.parametrize("change", [lambda path: path.write_bytes(b"id\n1\n2\n"), Path.unlink])
def test_a_source_that_changes_while_it_is_read_archives_nothing(shop, monkeypatch, change):
    path = shop.send("o_2022-04-01.csv")
    read = Folder.read

    def read_and_change(folder, name):
        yield from read(folder, name)
        change(path)

    monkeypatch.setattr(Folder, "read", read_and_change)
    with pytest.raises(TransientError, match=r"o_2022-04-01\.csv changed while it was read"):
        shop.store()
    assert archived(shop) == []


def test_an_archive_that_takes_no_more_bytes_keeps_no_half_file(shop):
    shop.send("o_2022-04-01.csv", bytes(3_000_000))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, usual[1]))
    try:
        with pytest.raises(TransientError, match=r"Cannot write .*archive: File too large\. Make room"):
            shop.store()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert archived(shop) == []
    assert shop.store()[0].size == 3_000_000


def test_an_archive_that_cannot_be_written_to_is_worth_a_retry(shop):
    shop.send("o_2022-04-01.csv")
    (shop.root / "archive").touch()
    with pytest.raises(TransientError, match="make it writable"):
        shop.store()


def test_the_draft_of_a_killed_run_is_cleared_later(shop):
    shop.send("o_2022-04-01.csv")
    (part,) = shop.store()
    draft = shop.root / "archive/.incoming/killed"
    draft.write_bytes(b"id\n")
    os.utime(draft, (0, 0))
    shop.store()
    assert archived(shop) == [Path(shop.archive.locate(part))]


def test_runs_that_store_one_delivery_at_once_agree(shop):
    shop.send("o_2022-04-01.csv", bytes(2_000_000))
    with ThreadPoolExecutor(4) as pool:
        (parts,) = set(pool.map(lambda _: shop.store(), range(4)))
    assert archived(shop) == [Path(shop.archive.locate(parts[0]))]


def test_a_file_can_be_given_by_hand_or_by_its_path_in_the_archive(shop, tmp_path, monkeypatch):
    (tmp_path / "desk").mkdir()
    (tmp_path / "desk/repaired [1]*.csv").write_bytes(b"id\n2\n")
    monkeypatch.chdir(tmp_path / "desk")
    part = shop.archive.store_file("shop", "orders", D1, "repaired [1]*.csv")
    assert shop.bytes_of(part) == b"id\n2\n"
    assert shop.archive.store_file("shop", "orders", D1, shop.archive.locate(part)) == part
    assert shop.archive.store_file("shop", "orders", D1, f"archive/{part.path}") == part
    with pytest.raises(UsageError, match=r"There is no file .*desk/other\.csv"):
        shop.archive.store_file("shop", "orders", D1, "other.csv")


def test_an_archive_can_move(shop):
    shop.send("o_2022-04-01.csv", b"id\n1\n")
    (part,) = shop.store()
    (shop.root / "archive").rename(shop.root / "cellar")
    assert Shop(shop.root, archive=(shop.root / "cellar").as_uri()).bytes_of(part) == b"id\n1\n"
