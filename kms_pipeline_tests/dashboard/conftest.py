from contextlib import ExitStack

import pytest

from kms_pipeline.dashboard import offline_report
from kms_pipeline_tests.dashboard.visitor import DAGSTER, Visitor, serving


@pytest.fixture
def visit(browser_page, tmp_path):
    """Gives a visitor of a project's dashboard, `live` or `offline`."""
    with ExitStack() as stack:

        def start(feed, how="live", days=731, **options):
            if how == "live":
                return Visitor(browser_page, stack.enter_context(serving(feed.warehouse, **options)))
            report = tmp_path / "report.html"
            report.write_text(offline_report(feed.warehouse, days, DAGSTER), "utf-8")
            return Visitor(browser_page, report.as_uri())

        yield start
