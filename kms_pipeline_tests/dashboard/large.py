"""Two years of synthetic log rows for 60 workflows. Run it to time the dashboard on them:

python -m kms_pipeline_tests.dashboard.large [FOLDER FOR SCREENSHOTS]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from kms_pipeline import cluster
from kms_pipeline.dashboard import offline_report
from kms_pipeline.state.migrations import migrate
from kms_pipeline_tests.dashboard.visitor import Visitor, serving
from kms_pipeline_tests.feed import Feed, day

DAYS = 730
TOPICS = ("billing", "crm", "fleet", "shop", "web")
TABLES = ("accounts", "events", "items", "orders")
_TABLE = '{file: "x_{date}.csv", columns: {id: integer}, refined: {columns: {n: id}}}'
_ROWS = """
    INSERT INTO etl.etl_log (topic, workflow, data_date, subtopic, execution_date, success, status, attempts,
                             seconds, run_id, update_date)
    SELECT :topic, :workflow, :first + n, :table, :first + n + 1, true, 'success', 1,
           round((:scale * (1 + n / 700.0 + random() / 4))::numeric, 3), md5(:topic || n)::uuid,
           :first + n + 1
    FROM generate_series(0, :days - 1) AS n;

    WITH days AS (
        SELECT :first + n AS day, n, :scale * (900 + n) * CASE WHEN n % 7 > 4 THEN 0.6 ELSE 1 END AS usual,
               random() < 0.002 AS odd
        FROM generate_series(0, :days - 1) AS n
    ), metrics AS (
        INSERT INTO etl.monitoring_log (topic, workflow, data_date, key, subtopic, execution_date, value)
        SELECT :topic, :workflow, day, key, :table, day + 1, round(CASE
            WHEN key ~ 'size' THEN :scale * (n + 1) * 170000 WHEN key ~ 'before' THEN n * 1000
            WHEN key ~ 'after' THEN (n + 1) * 1000 WHEN key ~ '(raw|refined)_insert' THEN 1000
            WHEN key ~ 'download|insert|update' THEN usual * (0.95 + random() / 10) * (1 + odd::int)
            WHEN key ~ 'duplicate|filter' THEN random() * 9 ELSE 0 END)
        FROM days, unnest(:keys) AS key
        RETURNING data_date AS day, key, value
    )
    INSERT INTO etl.forecasts
    SELECT :topic, :workflow, day, key, value, expected, expected * 0.8, expected * 1.25,
           value > expected * 1.25
    FROM metrics JOIN days USING (day),
         LATERAL (SELECT (0.99 + random() / 50) * CASE WHEN key ~ 'download|update|stage_insert' THEN usual
                                                       ELSE value END AS expected) AS band
    WHERE n > 7 AND key ~ 'download|insert|update|delete|duplicate|reject';

    INSERT INTO etl.rejects (topic, table_name, data_date, file, line, column_name, reason, record, workflow)
    SELECT :topic, :table, :first + n, 'x.csv', line, 'id', 'it is no integer',
           md5(random()::text), :workflow
    FROM generate_series(0, :days - 1) AS n, generate_series(2, 51) AS line
    WHERE :workflow ^@ 'stage' AND abs(hashtext(:topic || :workflow || n)) % 60 = 0
"""


def fill(feed, days=DAYS):
    for topic in TOPICS:
        feed.topic("tables:\n" + "".join(f"  {name}: {_TABLE}\n" for name in TABLES), name=topic, days=days)
    with feed.warehouse.session() as session:
        migrate(session)
        session.run("SELECT setseed(0.5)")
        workflows = [w for graph in feed.warehouse.project.graphs.values() for w in graph.values()]
        for number, workflow in enumerate(workflows):
            names = {"topic": workflow.topic.name, "workflow": workflow.name, "table": workflow.subtopic}
            session.run(
                _ROWS, **names, first=day(1), days=days, keys=workflow.metric_keys, scale=2 + number // 5
            )
        session.run("VACUUM ANALYZE")


def _time_views(browser, address, label, pictures):
    visitor = Visitor(browser.new_page(viewport={"width": 1280, "height": 900}), address)
    views = ["overview", "day", "workflow?period=all", "subtopic?period=all", "growth", "growth?period=all"]
    for view in views:
        started = time.perf_counter()
        visitor.open(f"#{view}")
        print(f"{label} {view}: {time.perf_counter() - started:.2f} s")
        if pictures:
            visitor.page.screenshot(path=pictures / f"{label}-{view.partition('?')[0]}.png", full_page=True)


def _measure(feed, pictures):
    from playwright.sync_api import sync_playwright

    fill(feed)
    report, started = feed.root / "report.html", time.perf_counter()
    report.write_text(offline_report(feed.warehouse, DAYS), "utf-8")
    print(f"report: {time.perf_counter() - started:.1f} s, {report.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright, serving(feed.warehouse) as address:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        _time_views(browser, address, "live", pictures)
        _time_views(browser, report.as_uri(), "offline", pictures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="kms-large-") as folder:
        try:
            large = Feed(Path(folder, "synthetic"), cluster.start(Path(folder)))
            _measure(large, Path(sys.argv[1]) if sys.argv[1:] else None)
        finally:
            cluster.stop(Path(folder))
