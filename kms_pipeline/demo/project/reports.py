"""The function behind the workflow `report` in topics/reporting.yaml."""

from pathlib import Path
from typing import Any

import pandas as pd
from sqlalchemy import text

REPORTS = Path(__file__).parent / "reports"
REVENUE = text(
    """
    select journey, orders, airport_orders, revenue
    from reporting_refined.revenue
    where _data_date = :day
    order by revenue desc
    """
)


def write_revenue_report(context: Any) -> dict[str, float]:
    """The context has the `day`, a `logger`, and a `connection` inside the workflow's transaction.

    A function may run twice for one day, after a crash or a correction, so this one overwrites its file.
    """
    revenue = pd.read_sql(REVENUE, context.connection, params={"day": context.day})
    revenue["share"] = (revenue["revenue"] / revenue["revenue"].sum()).round(3)

    REPORTS.mkdir(exist_ok=True)
    path = REPORTS / f"revenue_{context.day}.csv"
    revenue.to_csv(path, index=False)
    context.logger.info("Wrote %s", path.name)

    # What it returns goes to etl.monitoring_log, and so to Dagster and the dashboard.
    abroad = revenue.loc[revenue["journey"] == "international", "share"]
    return {"international_share": float(abroad.sum())}
