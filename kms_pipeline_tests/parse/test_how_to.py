"""The how-to pages on formats do what they show."""

import json
import re
from decimal import Decimal

import pytest
import yaml

from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.parse.files import parse
from kms_pipeline_tests.test_manual import blocks


@pytest.mark.parametrize("has_line_ends", [True, False])
def test_a_mainframe_file(feed, has_line_ends):
    [spec], [text] = (blocks("how-to/mainframe-file.md", language) for language in ("yaml", "text"))
    if not has_line_ends:
        spec = spec.replace("format: {encoding: cp037}", "convert: [dd, conv=ascii, cbs=80]")
    feed.topic(spec, days=1)

    def deliver(lines):
        content = "".join(line + "\x85" if has_line_ends else line.ljust(80) for line in lines)
        feed.write(f"deliveries/PAY{day(1):%Y%m%d}.DAT", content.encode("cp037"))

    deliver(text.replace("099N", "099E").splitlines())
    assert "the sum of 'amount' is 134.95, but line 4 says 115.05" in problem(feed.run(), "stage/payments", 1)
    deliver(text.splitlines())
    loaded(feed.run())
    assert feed.rows("SELECT payee, amount FROM t_raw.payments ORDER BY payment_id") == [
        ("Ada Lovelace", Decimal("125.00")),
        ("Grace Hopper", Decimal("-9.95")),
    ]


def test_an_order_that_is_sent_again_with_two_lines_keeps_two(feed):
    page = "how-to/orders-with-lines.md"
    feed.topic(blocks(page, "yaml")[0], days=2)
    [first] = blocks(page, "json")
    again = json.loads(first)["data"]["orders"][0]
    del again["lines"][2]
    feed.write(f"deliveries/orders_{day(1)}.json", first)
    feed.write(f"deliveries/orders_{day(2)}.json", json.dumps({"data": {"orders": [again]}}))
    loaded(feed.run())
    assert feed.rows("SELECT order_id, customer FROM t_raw.orders WHERE order_id > 0 ORDER BY 1") == [
        (7, "Ada"),
        (8, "Bo"),
    ]
    assert feed.rows("SELECT order_id, line_no FROM t_raw.lines ORDER BY 1, 2") == [(7, 1), (7, 2), (8, 1)]


def test_orders_in_xml():
    page = "how-to/orders-with-lines.md"
    table = yaml.load(blocks(page, "yaml")[1], yaml.BaseLoader)["tables"]["lines"]
    result = parse(blocks(page, "xml")[0], table["columns"], records=table["records"])
    assert (result.rows, result.notes) == ([("7", "1", "Ada", "A-1", "12.50", "EUR")], [])


def test_a_change_feed(feed):
    page = "how-to/change-feed.md"
    feed.topic(blocks(page, "yaml")[0], days=2)
    feed.write(f"deliveries/customers_{day(1)}.txt", blocks(page, "text")[0])
    feed.write(f"deliveries/customers_{day(2)}.txt", "U|104|8|Bo|Rome\n")
    loaded(feed.run())
    assert feed.rows("SELECT name, city FROM t_raw.customers") == [("Ada", "Paris")]
    assert (
        feed.value("SELECT count(*) FROM etl.rejects"),
        feed.metrics("raw/customers", 2)["duplicate"],
    ) == (0, 1)


def test_the_trades_of_tpc_di_give_the_same_rows_in_either_order_of_their_days(feed, shared_data):
    batches = [(shared_data / "tpc-di" / name / "Trade.txt").read_bytes() for name in ("Batch2", "Batch3")]
    spec = blocks("how-to/change-feed.md", "yaml")[0]
    spec = re.sub(
        "(?s)customer_id: .*",
        "trade_id: {type: bigint, position: 3}\n      status: {type: text, position: 5}\n",
        spec,
    )
    for name, order in {"forward": batches, "backward": batches[::-1]}.items():
        feed.topic(spec.replace("customer_id", "trade_id").replace("customers", name), name=name, days=2)
        for number, content in enumerate(order, 1):
            feed.write(f"deliveries/{name}_{day(number)}.txt", content)
    loaded(feed.run())
    changes = sorted(
        (line.split("|") for batch in batches for line in batch.decode().splitlines()),
        key=lambda row: int(row[1]),
    )
    expected = sorted({int(row[2]): row[4] for row in changes}.items())
    for name in ("forward", "backward"):
        assert feed.rows(f"SELECT trade_id, status FROM {name}_raw.{name} ORDER BY 1") == expected
