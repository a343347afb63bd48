"""Gives a renamed table or column its new name in the logs."""

from collections.abc import Mapping

from kms_pipeline.spec.relations import quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import THIS_WORKFLOW

_LAYERS = ("stage", "raw", "refined")


def read_shapes(session: Session, topic: str) -> dict[str, dict[str, object]]:
    return dict(session.rows("SELECT table_name, shape FROM etl.shapes WHERE topic = :topic", topic=topic))


def rename_table(session: Session, topic: str, old: str, new: str) -> None:
    """In each log that names a topic together with a table, a subtopic or a workflow."""
    session.run(
        "DELETE FROM etl.workflows WHERE topic = :topic AND workflow = ANY(:names)",
        topic=topic,
        names=[f"{layer}/{new}" for layer in _LAYERS],
    )
    for log, column in session.rows(
        """
        SELECT relname, named.attname FROM pg_class, pg_attribute AS named, pg_attribute AS topic
        WHERE relnamespace = 'etl'::regnamespace AND relkind = 'r' AND named.attrelid = pg_class.oid
          AND named.attname IN ('table_name', 'subtopic', 'workflow')
          AND topic.attrelid = pg_class.oid AND topic.attname = 'topic'
        """
    ):
        prefixes = [f"{layer}/" for layer in _LAYERS] if column == "workflow" else [""]
        for prefix in prefixes:
            session.run(
                f"UPDATE etl.{quote(log)} SET {column} = :new WHERE topic = :topic AND {column} = :old",
                topic=topic,
                old=prefix + old,
                new=prefix + new,
            )


def rename_column(session: Session, stage: Workflow, old: str, new: str, metrics: Mapping[str, str]) -> None:
    """`metrics` has the new key for each metric of the column's contents."""
    values = {"topic": stage.topic.name, "workflow": stage.name, "table": stage.subtopic}
    session.run(
        "UPDATE etl.rejects SET column_name = :new WHERE (topic, table_name, column_name) = (:topic, :table, :old)",
        **values,
        old=old,
        new=new,
    )
    for log in ("monitoring_log", "forecasts"):
        session.run(
            f"UPDATE etl.{log} SET key = :keys ->> key WHERE {THIS_WORKFLOW} AND :keys ? key",
            **values,
            keys=dict(metrics),
        )


def metric_keys(session: Session, stage: Workflow) -> list[str]:
    query = f"SELECT DISTINCT key FROM etl.monitoring_log WHERE {THIS_WORKFLOW}"
    return [key for (key,) in session.rows(query, topic=stage.topic.name, workflow=stage.name)]


def replace_fingerprint(session: Session, workflow: Workflow, former: str) -> None:
    session.run(
        f"UPDATE etl.etl_log SET fingerprint = :fingerprint WHERE {THIS_WORKFLOW} AND fingerprint = :former",
        topic=workflow.topic.name,
        workflow=workflow.name,
        fingerprint=workflow.fingerprint,
        former=former,
    )
