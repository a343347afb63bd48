"""Synthetic, seeded files of orders with seven columns."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

STATIONS = [
    "Berlin Hbf",
    "Frankfurt(Main)Hbf",
    "Köln Messe/Deutz",
    "München Ost",
    "Hamburg-Altona",
    "Wien Hbf",
]
JOURNEYS = pa.array([f"{start} - {end}" for start in STATIONS for end in STATIONS])
STATUSES = pa.array(["booked", "paid", "cancelled"])
CHUNK = 1_000_000


def write_day(path, day, *, rows, stored, bad=0.0):
    """Of the rows, 1% repeat a key and, if keys 1 to `stored` exist, 20% update one. Returns the new `stored`."""
    random = np.random.default_rng([day.toordinal(), rows])
    repeats = rows // 100
    updates = min(rows // 5, stored)
    new = rows - repeats - updates
    keys = np.concatenate([random.choice(stored, updates, replace=False), stored + np.arange(new)]) + 1
    keys = np.concatenate([keys, random.choice(keys, repeats, replace=False)])
    # A repeated key comes a second later, so that every contender has to keep the same row.
    seconds = np.concatenate([keys[: rows - repeats] % 80_000, keys[rows - repeats :] % 80_000 + 1])
    order = random.permutation(rows)
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            chosen = order[start : start + CHUNK]
            table = _table(random, day, keys[chosen], seconds[chosen], bad)
            csv.write_csv(table, file, csv.WriteOptions(include_header=not start, quoting_style="none"))
    return stored + new


def write_snapshot(path, number, *, rows):
    """The whole table on a day. Each day updates 0.8% of the rows, deletes 0.1% and adds as many."""
    first = number * (rows // 1000) + 1
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            keys = np.arange(first + start, first + min(start + CHUNK, rows))
            keys = keys[np.argsort(keys * 7919 % 10_007, kind="stable")]  # An export is in no key order.
            version = (number + keys) // 125
            table = _table(_Fixed(keys * 1000 + version), date(2024, 1, 1), keys, version % 80_000, 0)
            csv.write_csv(table, file, csv.WriteOptions(include_header=not start, quoting_style="none"))


class _Fixed:
    """Stands in for a random generator. A row's values depend on its seed alone."""

    def __init__(self, seeds):
        self.state = seeds.astype(np.uint64)

    def random(self, _size):
        self.state = (self.state ^ self.state >> 31) * np.uint64(0x9E3779B97F4A7C15)
        return (self.state >> 11) / 2**53

    def integers(self, low, high, size):
        return (low + self.random(size) * (high - low)).astype(np.int64)


def _table(random, day, keys, seconds, bad):
    size = len(keys)
    cents = random.integers(500, 30_000, size)
    prices = pc.binary_join_element_wise(_text(cents // 100), pc.utf8_lpad(_text(cents % 100), 2, "0"), ".")
    moments = _text(np.datetime64(day, "s") + seconds)
    return pa.table(
        {
            "order_id": keys,
            "customer_id": random.integers(1, 500_000, size),
            "travel_on": np.datetime64(day) + random.integers(0, 90, size),
            "price": pc.if_else(random.random(size) < bad, "n/a", prices),
            "status": STATUSES.take(random.integers(0, len(STATUSES), size)),
            "description": JOURNEYS.take(random.integers(0, len(JOURNEYS), size)),
            "updated_at": pc.binary_join_element_wise(moments, "+00:00", ""),
        }
    )


def _text(values):
    return pa.array(values).cast(pa.string())
