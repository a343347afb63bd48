"""Someone who looks at the dashboard in a real browser."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from kms_pipeline.dashboard import create_app

DAGSTER = "http://localhost:3000"


@contextmanager
def serving(warehouse):
    """Yields the address. Requests wait in the socket's queue until the server has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(warehouse, DAGSTER), log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


class Visitor:
    """Each action returns when the view is drawn, and fails on a script's error or a request elsewhere."""

    def __init__(self, page, address):
        self.page, self.address, self._faults = page, address, []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self._faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and self._faults.append(line.text))
        page.on("request", lambda r: r.url.startswith((address, "blob:")) or self._faults.append(r.url))

    def open(self, view=""):
        self.page.goto(self.address + view)
        return self._drawn()

    def click(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()
        return self._drawn()

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).select_option(label=option)
        return self._drawn()

    def _drawn(self):
        self.page.wait_for_function(
            "() => { const main = document.querySelector('main');"
            " return main.ariaBusy === 'false' && main.dataset.address === location.hash; }"
        )
        assert not self._faults
        return self.page.inner_text("main")

    @property
    def verdict(self):
        return self.page.inner_text(".verdict h1")

    def traces(self, chart=0):
        found = self.page.locator(".chart").nth(chart).evaluate("frame => frame.data")
        return {trace.get("name"): trace for trace in found}
