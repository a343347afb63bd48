"""The connection breaks just before a commit reaches the server, or just before its answer comes back."""

import itertools
import multiprocessing
import select
import socket
import socketserver
from contextlib import suppress

import pytest
from sqlalchemy import make_url

from kms_pipeline.spec.errors import TransientError
from kms_pipeline_tests.feed import Feed, loaded

SPEC = """
redelivery: apply
tables:
  trees: {file: "trees_{date}.csv", history: true, key: [id], delivery: full, columns: {id: integer, name: text}}
"""
# With the shortcuts, refined is written beside raw, and a correction puts its undo off.
PLAIN = SPEC.replace("history: true", "refined: {}").replace("full", "delta")
FORKING = multiprocessing.get_context("fork")
ATTEMPT = b"INSERT INTO etl.setbacks"  # The statements that begin an attempt commit by themselves.


class Relay(socketserver.ThreadingTCPServer):
    """Stands between the product and the tests' server, and hangs up at the chosen commit."""

    daemon_threads = True

    def __init__(self, url, delivered):
        super().__init__(("127.0.0.1", 0), Connection)
        url = make_url(url)
        self.path = f"{url.query['host']}/.s.PGSQL.{url.port or url.query.get('port', 5432)}"
        self.url = (
            f"postgresql://{url.username}@127.0.0.1:{self.server_address[1]}/{url.database}?sslmode=disable"
        )
        self.delivered, self.commits_left = delivered, FORKING.RawValue("i", -1)

    def __enter__(self):
        """psycopg2 keeps the interpreter lock while it cancels a statement, so a thread could never answer that."""
        self.process = FORKING.Process(target=self.serve_forever, daemon=True)
        self.process.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()
        self.server_close()


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(relay.path)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if source is client and (data.endswith(b"COMMIT\0") or ATTEMPT in data):
                    relay.commits_left.value -= 1
                    if relay.commits_left.value == 0:
                        if relay.delivered:
                            server.sendall(data)
                            server.recv(1 << 16)
                        return
                (server if source is client else client).sendall(data)


@pytest.mark.parametrize("delivered", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("work", ["load", "correction"])
@pytest.mark.parametrize("spec", [SPEC, PLAIN], ids=["history", "plain"])
def test_a_connection_lost_at_each_commit_needs_no_repair(feed, monkeypatch, delivered, work, spec):
    if spec is PLAIN:
        monkeypatch.setenv("KMS_TEST_SHORTCUTS", "always")
    feed.topic(spec, days=2)
    feed.deliver("trees", 1, "id,name", "1,oak", "2,elm")
    feed.deliver("trees", 2, "id,name", "2,elm")
    loaded(feed.run())
    with Relay(feed.url, delivered) as relay:
        shaky = Feed(feed.root, relay.url)
        for commit in itertools.count(1):
            if work == "load":
                shaky.rewind(1)
            else:
                shaky.deliver("trees", 1, "id,name", f"1,oak {commit}", "2,elm")
            relay.commits_left.value = commit
            with suppress(TransientError):
                for outcome in shaky.run().problems:
                    # What is reported as failed has really not been loaded.
                    assert "connection" in outcome.message or outcome.result == "blocked"
                    assert shaky.plan()
            struck, relay.commits_left.value = relay.commits_left.value <= 0, -1
            loaded(shaky.run())
            assert shaky.state() == shaky.clean_load()
            assert shaky.rows("SELECT * FROM etl.setbacks") == []
            if not struck:
                break
        shaky.close()
    assert commit > 4
