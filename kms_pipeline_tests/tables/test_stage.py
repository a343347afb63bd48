import tempfile
from pathlib import Path

import pytest

from kms_pipeline_tests.feed import loaded, problem

CHANGES = """
tables:
  a:
    file: "a_{date}.csv"
    key: [id]
    delivery: delta
    delete_when: "op = 'D' OR gone IS NULL"
    columns:
      op: {type: text, store: false}
      id: integer
      name: {type: text, required: true}
      born: date
      gone: {type: integer, store: false}
"""
HEADER = "op,id,name,born,gone"


def test_a_deletion_needs_only_its_key(feed):
    feed.topic(CHANGES, days=2)
    feed.deliver("a", 1, HEADER, *(f"I,{n},Ann,,0" for n in range(5, 10)))
    feed.deliver(
        "a", 2, HEADER, "D,5,,,0", 'D,6,"",0000-00-00,0', "U,7,,,0", "U,8,Bo,,x", "D,,,,0", "U,9,Cy,,0"
    )
    loaded(feed.run())
    assert feed.rows("SELECT id, name FROM t_raw.a ORDER BY 1") == [(7, "Ann"), (8, "Ann"), (9, "Cy")]
    assert feed.rows("SELECT line, column_name, record FROM etl.rejects ORDER BY 1") == [
        (4, "name", "U,7,,,0"),
        (5, "gone", "U,8,Bo,,x"),
        (6, "id", "D,,,,0"),
    ]
    stage, raw = feed.metrics("stage/a", 2), feed.metrics("raw/a", 2)
    assert (stage["download"], stage["insert"], stage["reject"], raw["tombstone"]) == (6, 3, 3, 2)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_folder_is_named_though_its_files_cannot_even_be_closed(feed, monkeypatch):
    feed.topic(CHANGES, days=1)
    feed.deliver("a", 1, HEADER, *(f"D,{n},,,0" for n in range(30_000)))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("r+b", 2 << 20))  # noqa: SIM115
    assert "No space left on device. Make room there" in problem(feed.run(), "stage/a", 1)
