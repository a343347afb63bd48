"""Web servers whose headers say too little, or the wrong thing."""

import itertools
import threading
import time
from base64 import b64encode
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pytest

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.storage import listing
from kms_pipeline_tests.feed import START, loaded, problem
from kms_pipeline_tests.storage.shop import Shop

LAST_YEAR = formatdate(time.time() - 365 * 86400, usegmt=True)
NODES = itertools.count()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        status, headers, body = self.server.answer(self)
        self.send_response_only(status)
        for name, value in ({"Date": formatdate(usegmt=True)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


HEADERS = {
    "no length, ETag or date": lambda request, body: {},
    "only a length": lambda request, body: {"Content-Length": len(body)},
    "HEAD says length 0": lambda request, body: {"Content-Length": len(body) * (request.command == "GET")},
    "ETags differ by node": lambda request, body: {"Content-Length": len(body), "ETag": f'"{next(NODES)}"'},
    "so do old dates": lambda request, body: {"Last-Modified": formatdate(1e9 + next(NODES), usegmt=True)},
    "the date is always now": lambda request, body: {"Last-Modified": formatdate(usegmt=True)},
    "and each answer takes a second": lambda request, body: dict.fromkeys(
        ["Date", "Last-Modified"], formatdate(time.time() + next(NODES), usegmt=True)
    ),
    "the date is 1970": lambda request, body: {"Last-Modified": formatdate(0, usegmt=True)},
}


@pytest.mark.parametrize("headers", HEADERS.values(), ids=HEADERS)
def test_whatever_the_headers_say_a_file_loads_once_and_again_when_its_bytes_change(feed, web, headers):
    body = b"id,name\n1,Ann\n"
    web.answer = lambda request: (200, headers(request, body), body)
    feed.topic(
        f"source: {web.url}\ntables: {{staff: {{file: staff.csv, columns: {{id: bigint, name: text}}}}}}"
    )
    loaded(feed.run(until=1))
    feed.run(until=2)
    assert feed.rows("SELECT name FROM t_raw.staff") == [("Ann",)]
    body = b"id,name\n2,Bob\n"
    feed.run(until=3)
    assert feed.rows("SELECT name FROM t_raw.staff ORDER BY id") == [("Ann",), ("Bob",)]


def test_a_growing_file_is_young_by_the_servers_own_clock(web, tmp_path):
    server_time = time.time() - 3600
    times = {"Date": server_time, "Last-Modified": server_time - 4}
    headers = {name: formatdate(moment, usegmt=True) for name, moment in times.items()}
    shop, before = Shop(tmp_path, source=web.url), time.time()
    web.answer = lambda request: (200, headers, b"id\n1\n2\n3\n")
    first = shop.listing()
    assert before - 5 < first.files[0].modified.timestamp() < time.time() - 3
    web.answer = lambda request: (200, headers, b"id\n1\n2\n3\n4\n5\n")
    assert shop.listing().etag != first.etag


@pytest.mark.parametrize("has_date", [True, False])
def test_a_growing_file_waits_and_then_loads_whole(feed, web, monkeypatch, has_date):
    rows, headers = [1, 2, 3], {"Last-Modified": formatdate(time.time() - 3, usegmt=True)} if has_date else {}
    web.answer = lambda request: (200, headers, "\n".join(map(str, ["id", *rows, ""])).encode())
    spec = feed.write("topics/t.yaml", f"topic: t\nstart: {START}\nsource: {web.url}\nsettle: 10m\n")
    spec.write_text(spec.read_text() + "tables: {items: {file: 'items_{date}.csv', columns: {id: bigint}}}")
    growth = [[4, 5], []]
    monkeypatch.setattr(listing, "time", Mock(time=time.time, sleep=lambda _: rows.extend(growth.pop(0))))
    assert "still being written" in problem(feed.run_days(1), "stage/items", 1)
    loaded(feed.run_days(1))
    assert feed.value("SELECT count(*) FROM t_raw.items") == 5


def test_a_file_that_is_written_to_during_its_download_is_not_archived(web, tmp_path):
    def answer(request):
        is_downloaded = ("GET", request.path) in web.requests[:-1]
        return 200, {"Last-Modified": formatdate(usegmt=True) if is_downloaded else LAST_YEAR}, b"id\n1\n"

    web.answer = answer
    with pytest.raises(TransientError, match="changed while it was read"):
        Shop(tmp_path, source=web.url).store()


@pytest.mark.parametrize(("headers", "downloads"), [({"Last-Modified": LAST_YEAR}, 0), ({"ETag": '"7"'}, 1)])
def test_a_file_with_a_validator_is_not_downloaded_for_each_listing(web, tmp_path, headers, downloads):
    web.answer = lambda request: (200, headers, b"id\n1\n")
    shop = Shop(tmp_path, source=web.url)
    assert len({shop.listing().etag for _ in range(3)}) == 1
    assert [method for method, _ in web.requests].count("GET") == downloads


def test_a_signed_link_and_its_redirect_are_sent_as_given(web, tmp_path):
    link, target = "/a%2Fb/o_2022-04-01.csv?key=x%2Fy%2b%7E%3D", "/store/c%2Fd?sig=p%2Fq%2B%7e"

    def answer(request):
        if request.command == "HEAD" or request.path not in (link, target):
            return 403, {}, b""
        return (302, {"Location": target}, b"") if request.path == link else (200, {}, b"id\n1\n")

    web.answer = answer
    shop = Shop(tmp_path, source=web.url + link.replace("/o_2022-04-01.csv", ""))
    assert [shop.bytes_of(part) for part in shop.store()] == [b"id\n1\n"]


def test_a_login_in_the_url_and_a_space_in_its_path_are_sent(web, tmp_path):
    expected = ("/my%20files/o_2022-04-01.csv", "Basic " + b64encode(b"etl:p@ssword").decode())
    web.answer = lambda request: (
        200 if (request.path, request.headers["Authorization"]) == expected else 401,
        {},
        b"",
    )
    shop = Shop(tmp_path, source=web.url.replace("//", "//etl:p%40ssword@") + "/my files")
    assert shop.names() == ["o_2022-04-01.csv"]


@pytest.mark.parametrize(
    ("code", "message", "error", "cause"),
    [
        ("AccessDenied", "Access Denied", TransientError, "probably not there yet.*s3:ListBucket"),
        ("AccessDenied", "Request has expired", KmsError, "signed link has expired"),
        ("InvalidObjectState", "Not valid for the object's storage class", KmsError, "Glacier"),
        ("SignatureDoesNotMatch", "The signature does not match", KmsError, "Check the credentials"),
    ],
)
def test_a_403_of_s3_names_its_likely_cause(web, tmp_path, code, message, error, cause):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    web.answer = lambda request: (403, {"x-amz-request-id": "1"}, body)
    with pytest.raises(KmsError, match=cause) as refusal:
        Shop(tmp_path, source=web.url).store()
    assert refusal.type is error
