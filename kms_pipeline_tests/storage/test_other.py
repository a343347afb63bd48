import uuid
from datetime import UTC, datetime

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from kms_pipeline.spec.errors import UsageError
from kms_pipeline_tests.storage.shop import D1, Shop


def test_any_file_system_of_fsspec_serves_as_source_and_archive(tmp_path):
    root, memory = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    memory.pipe(f"{root}/in/o_2022-04-01_1.csv", b"id\n1\n")
    shop = Shop(tmp_path, source=f"{root}/in", archive=f"{root}/archive", file="o_{date}*.csv")
    (part,) = shop.store()
    assert shop.bytes_of(part) == b"id\n1\n"
    assert shop.archive.versions("shop", "orders") == [(D1, part)]


def test_an_unknown_scheme_is_a_wrong_spec(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot use s4://bucket.*Protocol not known"):
        Shop(tmp_path, source="s4://bucket").listing()


@pytest.mark.parametrize(
    "facts",
    [
        {"modify": "20220401120000"},
        {"updated": "2022-04-01T12:00:00Z"},
        {"modified": "Fri, 01 Apr 2022 12:00:00 GMT"},
    ],
)
def test_each_file_systems_way_to_write_a_time_is_read(tmp_path, monkeypatch, facts):
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *_: {"type": "file", "size": 5, **facts})
    (file,) = Shop(tmp_path, source="memory://in").listing().files
    assert file.modified == datetime(2022, 4, 1, 12, tzinfo=UTC)


def test_where_a_file_system_gives_only_the_size_the_bytes_decide(tmp_path, monkeypatch):
    root, memory = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *_: {"type": "file", "size": 5})
    shop, etags = Shop(tmp_path, source=root), []
    for content in (b"id\n1\n", b"id\n1\n", b"id\n2\n"):
        memory.pipe(f"{root}/o_2022-04-01.csv", content)
        etags.append(shop.listing().etag)
    assert etags[0] == etags[1] != etags[2]


def test_an_archived_file_can_be_removed(tmp_path):
    assert Shop(tmp_path, archive=f"memory://{uuid.uuid4().hex}").archives_two_and_removes_one() == [b"kept"]
