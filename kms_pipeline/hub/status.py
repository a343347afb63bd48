"""How many rows each instance has had, per table and day. Rows that were cleaned up still count."""

from typing import Any

from kms_pipeline.sql.session import Session


def read_status(session: Session) -> list[dict[str, Any]]:
    """`received` counts all rows, and is the sum of the other five."""
    return session.records(
        """
        SELECT instance, table_name AS "table", data_date AS day, sum(row_count)::bigint AS received,
               coalesce(sum(row_count) FILTER (WHERE status = 'delivered'), 0)::bigint AS delivered,
               coalesce(sum(row_count) FILTER (WHERE status = 'faulty'), 0)::bigint AS faulty,
               coalesce(sum(row_count) FILTER (WHERE status = 'suppressed'), 0)::bigint AS suppressed,
               coalesce(sum(row_count) FILTER (WHERE status = 'received'), 0)::bigint AS waiting,
               coalesce(sum(row_count) FILTER (WHERE status = 'missed'), 0)::bigint AS missed
        FROM hub.feeds AS f, LATERAL (
            SELECT data_date, status, count(*) AS row_count FROM hub.statuses(f.feed)
            WHERE NOT kept GROUP BY 1, 2
            UNION ALL
            SELECT data_date, status, row_count FROM hub.tallies WHERE feed = f.feed
        ) AS counts
        WHERE active GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
        """
    )
