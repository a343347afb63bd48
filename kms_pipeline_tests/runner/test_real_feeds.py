"""Public deliveries as they were really published, against figures that were computed independently."""

import csv
import shutil
from datetime import date

from kms_pipeline_tests.feed import START, loaded

JHU = """
topic: jhu
start: 2020-01-22
end: 2020-04-10
settle: 0
tables:
  cases:
    file: "{date:%m-%d-%Y}.csv"
    key: [country_region, province_state, admin2]
    delivery: delta
    columns:
      country_region: text
      province_state: {type: text, default: ""}
      admin2: {type: text, default: "", optional: true}
      confirmed: integer
      deaths: integer
      recovered: integer
    refined:
      columns: {death_rate: "deaths::numeric / nullif(confirmed, 0)"}
workflows:
  totals: {sql: "SELECT sum(confirmed) AS confirmed FROM jhu_refined.cases", depends_on: [refined/cases]}
"""


def expected(path):
    with path.open() as file:
        return [(date.fromisoformat(day), *map(int, rest)) for day, *rest in list(csv.reader(file))[1:]]


def figures(feed, *counts):
    sums = ", ".join(f"sum(value) FILTER (WHERE key ~ '^{count}_count$')" for count in counts)
    return feed.rows(f"SELECT data_date, {sums} FROM etl.monitoring_log GROUP BY 1 ORDER BY 1")


def jhu_figures(feed):
    counts = figures(
        feed,
        "stage_download",
        "(stage|raw)_duplicate",
        "raw_insert",
        "raw_update",
        "raw_unchanged",
        "raw_after",
    )
    totals = dict(feed.rows("SELECT _data_date, confirmed FROM jhu_refined.totals"))
    return [(*row, totals[row[0]]) for row in counts]


def test_covid_reports_as_first_sent_and_as_corrected(feed, shared_data):
    jhu = shared_data / "jhu"
    feed.settings("undo_days: 90")
    feed.write("topics/jhu.yaml", JHU)
    for file in (jhu / "deliveries").iterdir():
        shutil.copyfile(file, feed.root / "deliveries" / file.name)
    loaded(feed.run())
    assert jhu_figures(feed) == expected(jhu / "expected_as_first_sent.csv")

    days = []
    for file in (jhu / "redeliveries").iterdir():
        shutil.copyfile(file, feed.root / "deliveries" / file.name)
        month, day, year = map(int, file.stem.split("-"))
        days.append((date(year, month, day) - START).days + 1)
    report = loaded(feed.run_days(*sorted(days), topic="jhu"))
    assert len(report.corrections) == 1
    assert jhu_figures(feed) == expected(jhu / "expected_as_corrected.csv")


def test_index_snapshots_at_irregular_dates_give_their_history(feed, shared_data):
    feed.write(
        "topics/sp.yaml",
        f"""
        topic: sp
        start: 2023-04-13
        source: {shared_data / "sp500"}
        tables:
          members:
            file: "constituents_{{date}}.csv"
            days: any
            key: [symbol]
            delivery: full
            history: true
            columns:
              symbol: text
              security: {{type: text, from: [Company]}}
              gics_sector: text
              gics_sub_industry: text
              headquarters_location: text
              date_added: text
              cik: text
              founded: text
        """,
    )
    loaded(feed.run())
    versions = "SELECT count(*), count(*) FILTER (WHERE valid_to IS NULL) FROM sp_raw.members_hist"
    assert feed.rows(versions) == [(814, 503)]
    counts = figures(feed, "stage_download", "raw_insert", "raw_update", "raw_delete")
    assert counts == expected(shared_data / "sp500" / "expected.csv")
    assert feed.value("SELECT count(*) FROM etl.run_log") == 2 * 126
