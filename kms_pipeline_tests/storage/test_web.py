import os
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline_tests.storage.relay import Relay
from kms_pipeline_tests.storage.shop import D1, Shop


class SignedFiles(SimpleHTTPRequestHandler):
    def send_head(self):
        return super().send_head() if self.path.endswith("key=opensesame") else self.send_error(403)


@pytest.fixture
def relay(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SignedFiles, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with closing(Relay(server.server_port)) as relay:
            yield relay
        server.shutdown()


def test_a_missing_file_a_refusal_and_an_outage_are_told_apart(relay, tmp_path):
    folder = f"http://127.0.0.1:{relay.port}/deliveries"
    shop = Shop(tmp_path, source=f"{folder}?key=opensesame")
    assert shop.listing().waits_for == f"no file {folder}/o_2022-04-01.csv"
    content = os.urandom(6_000_000)
    shop.send("o_2022-04-01.csv", content)
    (part,) = shop.store()
    assert shop.bytes_of(part) == content
    assert shop.archive.store_file("shop", "orders", D1, f"{folder}/o_2022-04-01.csv?key=opensesame") == part

    with pytest.raises(KmsError, match="answers 403") as refusal:
        Shop(tmp_path, source=f"{folder}?key=barley").listing()
    assert refusal.type is KmsError
    assert "barley" not in str(refusal.value)

    listing = shop.listing()
    relay.allowance = 3_000_000
    with pytest.raises(TransientError, match="Cannot read"):
        shop.store(listing=listing)
    with pytest.raises(TransientError, match="no answer from the server"):
        shop.listing()


def test_a_download_that_fails_does_not_show_its_signed_link(relay, tmp_path, monkeypatch):
    monkeypatch.setattr(SignedFiles, "do_GET", lambda request: request.send_error(500))
    shop = Shop(tmp_path, source=f"http://127.0.0.1:{relay.port}/deliveries?user=a%2Fb%2B&key=opensesame")
    shop.send("o_2022-04-01.csv")
    with pytest.raises(TransientError, match="500") as outage:
        shop.store()
    assert "opensesame" not in str(outage.value)
