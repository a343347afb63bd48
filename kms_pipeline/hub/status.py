"""How many rows each instance has had, per table and period. Rows that were cleaned up still count."""

from typing import Any

from kms_pipeline.hub.definition import HubDefinition
from kms_pipeline.sql.session import Session


def read_status(session: Session, hub: HubDefinition) -> list[dict[str, Any]]:
    """`received` counts all rows, and is the sum of the other five. Only a hub with hours has `period_start`."""
    start = """
        CASE WHEN calendar LIKE 'hour%' THEN hub.midnight(data_date, zone) + hour * interval '1 hour' END
            AS period_start,
    """
    return session.records(
        f"""
        SELECT instance, table_name AS "table", data_date AS day,
               {start if any(store.is_hourly for store in hub.stores.values()) else ""}
               sum(row_count)::bigint AS received,
               coalesce(sum(row_count) FILTER (WHERE status = 'delivered'), 0)::bigint AS delivered,
               coalesce(sum(row_count) FILTER (WHERE status = 'faulty'), 0)::bigint AS faulty,
               coalesce(sum(row_count) FILTER (WHERE status = 'suppressed'), 0)::bigint AS suppressed,
               coalesce(sum(row_count) FILTER (WHERE status = 'received'), 0)::bigint AS waiting,
               coalesce(sum(row_count) FILTER (WHERE status = 'missed'), 0)::bigint AS missed
        FROM hub.feeds AS f JOIN hub.tables USING (table_name), LATERAL (
            SELECT data_date, hour, status, count(*) AS row_count FROM hub.statuses(f.feed)
            WHERE NOT kept GROUP BY 1, 2, 3
            UNION ALL
            SELECT data_date, hour, status, row_count FROM hub.tallies WHERE feed = f.feed
        ) AS counts
        WHERE active GROUP BY instance, table_name, data_date, hour, calendar, zone ORDER BY 1, 2, 3, hour
        """
    )
