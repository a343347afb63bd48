"""Someone who looks at the dashboard in a real browser."""

import socket
import threading
from contextlib import contextmanager
from itertools import combinations

import uvicorn
from axe_playwright_python.sync_playwright import Axe

from kms_pipeline.dashboard import create_app

DAGSTER = "http://localhost:3000"
PHONE, DESK = {"width": 390, "height": 844}, {"width": 1280, "height": 800}


@contextmanager
def serving(warehouse, **options):
    """Yields the address. Requests wait in the socket's queue until the server has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app = create_app(warehouse, DAGSTER, **options)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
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
        self.page, self.address, self._errors = page, address, []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self._errors.append(error))
        page.on("console", lambda line: "Content Security" in line.text and self._errors.append(line.text))
        page.on("request", lambda r: r.url.startswith((address, "blob:")) or self._errors.append(r.url))

    def open(self, view=""):
        self.page.goto(self.address + view)
        return self._drawn()

    def click(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()
        return self._drawn()

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).select_option(label=option)
        return self._drawn()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        return self._drawn()

    def resize(self, size):
        self.page.set_viewport_size(size)
        self.page.reload()
        return self._drawn()

    @property
    def focused(self):
        return self.page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")

    def overlaps(self, selector):
        """The pairs of these elements that are printed over each other."""
        boxes = self.page.locator(selector).evaluate_all(
            "all => all.map(one => ({text: one.textContent, ...one.getBoundingClientRect().toJSON()}))"
        )
        assert boxes
        return [
            (a["text"], b["text"])
            for a, b in combinations(boxes, 2)
            if min(a["right"], b["right"]) > max(a["left"], b["left"]) + 1
            and min(a["bottom"], b["bottom"]) > max(a["top"], b["top"]) + 1
        ]

    def barriers(self):
        """What axe-core finds, and whether the page is wider than the window."""
        violations = Axe().run(self.page).response["violations"]
        found = [(one["id"], one["impact"], one["nodes"][0]["html"]) for one in violations]
        return found + ["too wide"] * self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def _drawn(self):
        self.page.wait_for_function(
            "() => { const main = document.querySelector('main');"
            " return main.ariaBusy === 'false' && main.dataset.address === location.hash; }"
        )
        assert not self._errors
        return self.page.inner_text("main")

    @property
    def verdict(self):
        return self.page.inner_text(".verdict h1")

    def traces(self, chart=0):
        found = self.page.locator(".chart").nth(chart).evaluate("frame => frame.data")
        return {trace.get("name"): trace for trace in found}
