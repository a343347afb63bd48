"""Synthetic, seeded sales of a shop, and what the profiles find in them."""

import csv
import io
from datetime import datetime, time, timedelta
from random import Random

import pyarrow as pa

from kms_pipeline.quality.findings import explain
from kms_pipeline.quality.profile import Profiler
from kms_pipeline.quality.rescoring import rescore
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.state.forecasts import Past
from kms_pipeline_tests.feed import START, day

COLUMNS = {
    "id": "bigint",
    "receipt": "text",
    "sold_at": "timestamp",
    "price": "numeric",
    "weight": "double",
    "region": "text",
    "channel": "text",
    "customer": "text",
    "note": "text",
}
REGIONS = ["North"] * 8 + ["South"] * 6 + ["West"] * 6 + ["East"] * 5
WORDS = ["Grüße", "from", "the", "coast", "gift", "wrap", "please", "second", "floor"]


def sales(number, count=200, start=None, seconds=86_400):
    """The ids and receipts grow from day to day."""
    random = Random(number)
    start = start or datetime.combine(day(number), time())
    return [
        {
            "id": number * count + n,
            "receipt": f"R{number * count + n}",
            "sold_at": start + timedelta(seconds=random.randrange(seconds)),
            "price": round(random.lognormvariate(3, 0.5), 2),
            "weight": round(random.uniform(500, 900), 1),
            "region": REGIONS[n % len(REGIONS)] if count >= 100 else random.choice(REGIONS),
            "channel": random.choice(["web", "web", "app"]),
            "customer": f"Person {random.randrange(10**6)}",
            "note": " ".join(random.choices(WORDS, k=random.randint(3, 8)))
            if random.random() < 0.8
            else None,
        }
        for n in range(count)
    ]


def changed(rows, **changes):
    """Each change is a function of the row."""
    return [row | {name: change(row) for name, change in changes.items()} for row in rows]


def in_cents(rows):
    return changed(rows, price=lambda row: round(row["price"] * 100))


def lines(rows):
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue().splitlines()


def stage_of(columns=COLUMNS, topic=None, **options):
    table = {"file": "{date}.csv", "columns": columns, **options}
    return Graph(
        Topic.model_validate({"topic": "t", "start": START, "tables": {"sales": table}, **(topic or {})})
    )["stage/sales"]


def arrow(rows):
    return pa.table(
        {
            name: pa.array([None if r[name] is None else str(r[name]) for r in rows], pa.string())
            for name in rows[0]
        }
    )


def profile(stage, period, rows):
    profiler = Profiler(stage.table, list(stage.table.columns), stage.topic.calendar, period)
    profiler.add(arrow(rows))
    return profiler.metrics()


def findings(stage, profiles, accepted=()):
    """The findings by the period's number, from 1, for consecutive periods with these profiles."""
    calendar = stage.topic.calendar
    deliveries = [
        Past(calendar.next(calendar.period(START), n), values, accepted=n + 1 in accepted)
        for n, values in enumerate(profiles)
    ]
    found = [explain(stage, delivery.period, scores) for delivery, scores in rescore(stage, deliveries)]
    return {number: [finding.text for finding in own] for number, own in enumerate(found, 1) if own}
