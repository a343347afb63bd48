"""What the warehouse keeps per topic: its schemas, its workflows, a pause, and how far undo reaches."""

from collections.abc import Sequence
from datetime import date, timedelta

from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import create_schema


def register(session: Session, graph: Graph) -> None:
    """Tells `etl.process_log` which workflows make a day complete."""
    topic = graph.topic
    with session.transaction():
        for layer in ("stage", "raw", "refined", "state"):
            create_schema(session, f"{topic.name}_{layer}")
        session.run(
            """
            INSERT INTO etl.topics (topic) VALUES (:topic) ON CONFLICT DO NOTHING;

            UPDATE etl.workflows SET days = 'empty'
            WHERE topic = :topic AND workflow <> ALL(:names) AND days <> 'empty';

            INSERT INTO etl.workflows AS old (topic, workflow, days)
            SELECT :topic, name, CASE WHEN enabled THEN daterange(start, :end, '[]') ELSE 'empty' END
            FROM unnest(:names::text[], :starts::date[], :enabled::boolean[]) AS spec (name, start, enabled)
            ON CONFLICT (topic, workflow) DO UPDATE SET days = excluded.days WHERE old.days <> excluded.days
            """,
            topic=topic.name,
            end=topic.end,
            names=list(graph),
            starts=[workflow.start for workflow in graph.values()],
            enabled=[workflow.is_due(workflow.start) for workflow in graph.values()],
        )


def paused_topics(session: Session) -> set[str]:
    return {topic for (topic,) in session.rows("SELECT topic FROM etl.topics WHERE paused")}


def set_paused(session: Session, topic: str, paused: bool) -> None:
    session.run(
        "UPDATE etl.topics SET paused = :paused WHERE topic = :t AND paused <> :paused",
        t=topic,
        paused=paused,
    )


def undo_reach(session: Session, group: Sequence[Workflow], newest: date, undo_days: int) -> date:
    """The oldest day of a group that can be corrected. Raising `undo_days` brings no before-images back."""
    pruned = session.value(
        "SELECT max(undo_from) FROM etl.workflows WHERE topic = :topic AND workflow = ANY(:names)",
        topic=group[0].topic.name,
        names=[workflow.name for workflow in group],
    )
    return max(pruned or date.min, newest - timedelta(days=undo_days))


def set_undo_reach(session: Session, group: Sequence[Workflow], day: date | None) -> None:
    session.run(
        "UPDATE etl.workflows SET undo_from = :day WHERE topic = :topic AND workflow = ANY(:names)",
        topic=group[0].topic.name,
        names=[workflow.name for workflow in group],
        day=day,
    )


def prune_rejects(session: Session, topic: str, before: date) -> None:
    for table in ("rejects", "findings"):
        session.run(
            f"DELETE FROM etl.{table} WHERE topic = :topic AND data_date < :day", topic=topic, day=before
        )
