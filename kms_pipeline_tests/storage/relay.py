"""Stands between a client and a server on loopback, to cut the line or to count what crosses it."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _Line)
        self.server_port, self.port = server_port, self.server_address[1]
        self.allowance = float("inf")
        """How many more of the server's bytes get through."""
        self.requests = b""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Line(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with socket.create_connection(("127.0.0.1", relay.server_port)) as server, suppress(OSError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for sender in select.select([client, server], [], [])[0]:
                    data = sender.recv(65536)
                    if sender is client:
                        relay.requests += data
                    else:
                        relay.allowance -= len(data)
                    if not data or relay.allowance < 0:
                        return
                    (server if sender is client else client).sendall(data)
