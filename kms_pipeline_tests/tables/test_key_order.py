"""The client's sort loses and doubles no row, and says truly whether the result is in order."""

import errno
import io
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from kms_pipeline.parse import limits
from kms_pipeline.tables import key_order
from kms_pipeline_tests.feed import loaded

SALES = """
tables:
  sales: {file: "sales_{date}.csv", key: id, delivery: delta, columns: {id: integer, line: integer}}
"""


@pytest.fixture(autouse=True)
def _small_runs(monkeypatch):
    monkeypatch.setattr(key_order, "_RUN_BYTES", 2000)
    monkeypatch.setattr(key_order, "_BLOCKS_PER_RUN", 8)


def sort(keys, luck):
    """The keys as they come back, whether that is said to be their order, and the bytes that were spilled."""
    order, given = key_order.KeyOrder(file := io.BytesIO()), []
    rows = [f"{key} {index}".encode() for index, key in enumerate(keys)]
    cuts = sorted({0, len(keys), *luck.integers(len(keys), size=len(keys) // 30)})
    for start, end in pairwise(cuts):
        given += order.add(keys[start:end], pa.array(rows[start:end]))
    given = [row for batch in [*given, *order.rest()] for row in batch.to_pylist()]
    assert sorted(given) == sorted(rows)
    return [int(row.split()[0]) for row in given], order.is_whole, len(file.getvalue())


@pytest.mark.parametrize("distinct", [1, 3, 1000, 2**62])
@pytest.mark.parametrize("count", [1, 50, 5000])
def test_rows_come_back_in_the_order_of_their_keys(distinct, count):
    luck = np.random.default_rng([distinct, count])
    keys, is_whole, _ = sort(luck.integers(-distinct, distinct, count), luck)
    assert keys == sorted(keys)
    assert is_whole


def test_rows_that_are_in_order_do_not_go_through_the_file():
    assert sort(np.arange(5000), np.random.default_rng(0)) == (list(range(5000)), True, 0)


def test_a_low_key_after_rows_that_have_passed_breaks_the_order():
    assert not sort(np.append(np.arange(5000), 7), np.random.default_rng(0))[1]


@pytest.mark.parametrize("free", [0, 100_000])
def test_it_leaves_most_of_a_nearly_full_disk_free(monkeypatch, free):
    monkeypatch.setattr(key_order.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    luck = np.random.default_rng(0)
    _, is_whole, spilled = sort(luck.permutation(5000), luck)
    assert not is_whole
    assert spilled <= free / 2


def test_a_folder_that_fills_up_is_named(feed, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(key_order.KeyOrder, "_spill", refuse)
    feed.topic(SALES, days=1)
    feed.deliver("sales", 1, "id,line", *(f"{-key},0" for key in range(1000)))
    [failure] = [one for one in feed.run().problems if one.result == "failed"]
    assert failure.message.endswith(
        "No space left on device. Make room there, or name another folder in TMPDIR."
    )


def test_a_delta_is_staged_and_stored_in_key_order_with_each_rows_own_line(feed, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 40)
    feed.topic(SALES, days=1)
    keys = np.random.default_rng(0).integers(-500, 500, 1000).tolist()
    feed.deliver("sales", 1, "id,line", *(f"{key},{line}" for line, key in enumerate(keys, 2)))
    loaded(feed.run())
    staged = feed.rows("SELECT id, _line - line FROM t_stage.sales ORDER BY ctid")
    assert staged == [(key, 0) for key in sorted(keys)]
    last = {key: line for line, key in enumerate(keys, 2)}
    assert feed.rows("SELECT id, line FROM t_raw.sales ORDER BY ctid") == sorted(last.items())
