"""What a warehouse that is fed by a hub reads from its own logs."""

from datetime import date

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import period_is
from kms_pipeline.state.versions import PULLED_ENDING


def pulled_rejects(session: Session, stage: Workflow, day: date, *, loaded: bool) -> dict[int, str]:
    """The reasons by `_hub_id`. While a period has not loaded, the rejects of its failed attempt count."""
    return dict(
        session.rows(
            f"""
            SELECT line, concat_ws(': ', column_name, reason) FROM etl.rejects
            WHERE (topic, table_name) = (:topic, :table) AND {period_is("=", day)}
              AND file LIKE '%' || :ending AND (loaded OR NOT :loaded)
            """,
            topic=stage.topic.name,
            table=stage.subtopic,
            ending=PULLED_ENDING,
            loaded=loaded,
        )
    )
