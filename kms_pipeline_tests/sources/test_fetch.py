"""Tables whose rows come from a user's function, and the manual's page about them."""

import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import psutil
import pytest

from kms_pipeline.planning.planner import with_back_off
from kms_pipeline.spec.errors import UsageError
from kms_pipeline_tests.feed import loaded, problem
from kms_pipeline_tests.test_manual import blocks

TOKEN = "shop-t0ken-value"
WITH_REQUESTS, WITH_DLT = blocks("how-to/api.md", "python")
(SPEC,) = blocks("how-to/api.md", "yaml")


class Shop(BaseHTTPRequestHandler):
    """Serves two orders on each page."""

    def do_GET(self):
        api, asked = self.server, dict(parse_qsl(urlsplit(self.path).query))
        page = int(asked.get("page", 1))
        api.pages.append(page)
        if self.headers["Authorization"] != f"Bearer {TOKEN}" or page == api.broken_page:
            self.send_error(503, f"No page {page} for {TOKEN}")
            return
        orders = [order for order in api.orders if asked["from"] <= order["updated_at"] < asked["to"]]
        following = (
            f"{api.url}/orders?{urlencode(asked | {'page': page + 1})}" if orders[2 * page :] else None
        )
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"orders": orders[2 * page - 2 : 2 * page], "next": following}).encode())


@pytest.fixture
def api(feed, monkeypatch):
    feed.write("shop_api.py", WITH_REQUESTS)
    feed.write("topics/shop.yaml", SPEC)
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        server.url, server.pages, server.broken_page = f"http://127.0.0.1:{server.server_port}", [], None
        server.orders = [
            {
                "order_id": n,
                "customer": {"id": 7, "name": "Ann"},
                "total": n + 0.25,
                "updated_at": f"2022-04-04T0{n}:30:00+02:00",
                "lines": [{"kg": 1.5}],
            }
            for n in range(5)
        ]
        for name, value in {"SHOP_URL": server.url, "SHOP_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def orders(feed):
    return feed.rows(
        "SELECT order_id, total, lines, coupon FROM shop_raw.orders WHERE customer_id = 7 ORDER BY 1"
    )


FIVE = [(n, n + Decimal("0.25"), [{"kg": 1.5}], None) for n in range(5)]


def test_an_error_on_the_third_page_loads_nothing_and_is_retried(feed, api):
    api.broken_page = 3
    message = problem(feed.run(until=1), "stage/orders", 1)
    assert "shop_api:orders: HTTPError at shop_api.py:13: 503" in message
    assert (api.pages, list((feed.root / "archive").rglob("*.parquet"))) == ([1, 2, 3], [])
    assert feed.rows("SELECT FROM etl.etl_log WHERE success") == []
    [(error, details)] = feed.rows("SELECT error, details FROM etl.run_log WHERE status = 'failed'")
    assert "raise_for_status" in details and TOKEN not in error + details

    api.broken_page = None
    feed.execute("UPDATE etl.setbacks SET at = at - interval '1 hour'")
    loaded(feed.run(until=1, retry=with_back_off))
    assert (api.pages[3:], orders(feed)) == ([1, 2, 3], FIVE)


def test_a_rebuild_reads_the_archive_and_a_refetch_corrects(feed, api):
    loaded(feed.run(until=2))  # The second day has no orders.
    api.orders[4]["coupon"], api.pages = "SPRING", []
    feed.rebuild("shop")
    assert (api.pages, orders(feed)) == ([], FIVE)
    loaded(feed.run_days(1, topic="shop", refetch=True))
    assert orders(feed) == [*FIVE[:4], (*FIVE[4][:3], "SPRING")]


def test_a_dlt_resource_is_yielded_from_as_it_is(feed, api, monkeypatch):
    monkeypatch.setenv("DLT_DATA_DIR", str(feed.root / "dlt"))
    feed.write("shop_dlt.py", WITH_DLT)
    feed.write("topics/shop.yaml", SPEC.replace("shop_api", "shop_dlt"))
    loaded(feed.run(until=1))
    assert (api.pages, orders(feed)) == ([1, 2, 3], FIVE)


def fetching(feed, body, columns="{id: bigint}", options="", topic=""):
    feed.write("rows.py", "def rows(context):\n" + "".join(f"    {line}\n" for line in body))
    feed.topic(f"{topic}\ntables: {{items: {{fetch: 'rows:rows', columns: {columns}, {options}}}}}")


def test_dicts_frames_and_arrow_tables_arrive_exactly(feed):
    body = [
        "import datetime, numpy, pandas, pyarrow; from decimal import Decimal",
        "yield [{'id': 1, 'kg': Decimal('1.234'), 'more': {'n': Decimal('0.12345678901234567890123')}}]",
        "yield {'kg': float('nan'), 'id': numpy.int64(2), 'note': '1,5', 'at': pandas.NaT}",
        "frame = {'id': [3, 2**53 + 1], 'parent': [1, None], 'at': pandas.to_datetime(['2022-04-04 12:00', None])}",
        "yield pandas.DataFrame(frame).set_index('id')",
        "yield pyarrow.table({'id': [5], 'more': [{'tags': ['ä']}], 'at': [datetime.datetime(2022, 4, 4, 13)]})",
    ]
    fetching(
        feed, body, "{id: bigint, kg: numeric, note: numeric, parent: bigint, at: timestamp, more: jsonb}"
    )
    loaded(feed.run(until=1))
    assert feed.rows(
        "SELECT concat_ws('|', id, kg, note, parent, at, more) FROM t_raw.items ORDER BY id"
    ) == [
        ('1|1.234|{"n": 0.12345678901234567890123}',),
        ("2|1.5",),
        ("3|1|2022-04-04 12:00:00",),
        ('5|2022-04-04 13:00:00|{"tags": ["ä"]}',),
        ("9007199254740993",),
    ]


def test_the_function_gets_its_period_and_its_writes_are_rolled_back(feed):
    body = [
        "context.connection.exec_driver_sql('CREATE TABLE public.left_behind ()')",
        "return [{'id': f'{context.day} {context.start} {context.end}'}]",
    ]
    fetching(feed, body, "{id: text}", topic="every: week\ntimezone: Europe/Berlin")
    loaded(feed.run(until=1))
    assert feed.rows("SELECT id, to_regclass('left_behind') FROM t_raw.items") == [
        ("2022-04-04 2022-04-04 00:00:00+02:00 2022-04-11 00:00:00+02:00", None)
    ]


def test_a_function_that_hangs_is_ended_at_the_timeout(feed):
    fetching(feed, ["import time", "yield {'id': 1}", "time.sleep(3600)"], options="timeout: 1s")
    assert "its timeout of 1 s" in problem(feed.run(until=1), "stage/items", 1)
    assert not [child for child in psutil.Process().children() if "rows:rows" in child.cmdline()]


@pytest.mark.parametrize(
    ("body", "cause", "is_retried"),
    [
        (["yield (1, 'Ann')"], "rows:rows: got a value of the type int in place of a row", False),
        (["yield {'id': 1"], "cannot load rows:rows: SyntaxError", False),
        (["yield {n: 0 for n in range(2001)}"], "more than 2,000 different keys", False),
        (["yield {'id': 1}", "exit(0)"], "rows:rows: SystemExit at rows.py:3", True),
        (["yield {'id': 1}", "import os; os._exit(0)"], "rows:rows: its process ended before", True),
    ],
)
def test_a_function_that_goes_wrong_loads_nothing(feed, body, cause, is_retried):
    fetching(feed, body)
    assert cause in problem(feed.run(until=1), "stage/items", 1)
    assert feed.rows("SELECT may_pass FROM etl.setbacks") == [(is_retried,)]


def test_a_table_has_one_kind_of_delivery(feed):
    fetching(feed, ["pass"], options="file: items.csv")
    with pytest.raises(UsageError, match="'fetch' takes the place of 'file' or 'query'"):
        feed.graph()
