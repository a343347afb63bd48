import uuid

import fsspec
import pytest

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
