"""The function behind the workflow `report` in topics/reporting.yaml."""

import csv
from pathlib import Path

from sqlalchemy import text

from kms_pipeline import Context

REPORTS = Path(__file__).parent / "reports"
REVENUE = text(
    """
    select journey, orders, airport_orders, revenue,
           round(revenue / nullif(sum(revenue) over (), 0), 3) as share
    from reporting_refined.revenue
    where _data_date = :day
    order by revenue desc
    """
)


def write_revenue_report(context: Context) -> dict[str, float]:
    """The context has the `day`, a `logger`, and a SQLAlchemy `connection` inside a transaction.

    A function may run twice for one day, after a crash or a correction, so this one overwrites its file.
    """
    result = context.connection.execute(REVENUE, {"day": context.day})
    rows = result.all()

    REPORTS.mkdir(exist_ok=True)
    path = REPORTS / f"revenue_{context.day}.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(result.keys()), *rows])
    context.logger.info("Wrote %s", path.name)

    # What it returns goes to etl.monitoring_log, and so to Dagster and the dashboard.
    return {
        "international_share": sum(float(row.share or 0) for row in rows if row.journey == "international")
    }
