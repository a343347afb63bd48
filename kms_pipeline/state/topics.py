"""What the warehouse keeps per topic: its schemas, its workflows, a pause, and how far undo reaches."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from kms_pipeline.spec.calendar import first_day, hour_of
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import create_schema


def register(session: Session, graph: Graph) -> None:
    """Tells `etl.process_log` which workflows make a day complete."""
    topic = graph.topic
    check_calendars(session, [graph])
    with session.transaction():
        for layer in ("stage", "raw", "refined", "state"):
            create_schema(session, f"{topic.name}_{layer}")
        session.run(
            """
            INSERT INTO etl.topics AS old (topic, calendar) VALUES (:topic, :calendar)
            ON CONFLICT (topic) DO UPDATE SET calendar = :calendar WHERE old.calendar <> :calendar;

            UPDATE etl.workflows SET days = 'empty'
            WHERE topic = :topic AND workflow <> ALL(:names) AND days <> 'empty';

            INSERT INTO etl.workflows AS old (topic, workflow, days, hours, reads)
            SELECT :topic, name, CASE WHEN enabled THEN daterange(first, last, '[]') ELSE 'empty' END,
                   CASE WHEN enabled AND :hourly THEN tstzrange(since, until) END, reads
            FROM jsonb_to_recordset(:workflows -> 'rows') AS (
                name text, enabled boolean, first date, last date, since timestamptz, until timestamptz, reads text[])
            ON CONFLICT (topic, workflow) DO UPDATE
            SET (days, hours, reads) = (excluded.days, excluded.hours, excluded.reads)
            WHERE (old.days, old.hours, old.reads) IS DISTINCT FROM (excluded.days, excluded.hours, excluded.reads)
            """,
            topic=topic.name,
            calendar=topic.calendar.identity,
            hourly=topic.every == "hour",
            names=list(graph),
            workflows={"rows": [_registered(graph, workflow) for workflow in graph.values()]},
        )


def _registered(graph: Graph, workflow: Workflow) -> dict[str, object]:
    window, end = graph.topic.calendar.window, workflow.end
    return {
        "name": workflow.name,
        "enabled": workflow.is_due(workflow.start),
        "first": first_day(workflow.start),
        "last": end and first_day(end),
        "since": window(workflow.start)[0],
        "until": end and window(end)[1],
        "reads": sorted({*graph.upstream[workflow.name], *graph.topic.after}) if workflow.repeats else [],
    }


def check_calendars(session: Session, graphs: Iterable[Graph]) -> None:
    """Refuses a topic that has loaded other periods than its spec has now."""
    calendars = {graph.topic.name: graph.topic.calendar.identity for graph in graphs}
    for topic, stored in session.rows(
        """
        SELECT topic, topics.calendar FROM etl.topics
        WHERE calendar <> (:calendars ->> topic) AND EXISTS (SELECT FROM etl.etl_log WHERE topic = topics.topic)
        """,
        calendars=calendars,
    ):
        raise UsageError(
            f"The topic {topic} was loaded every {stored}, and its spec now says every {calendars[topic]}. "
            "Change the spec back, or give the topic a new name, which loads into new tables."
        )


def paused_topics(session: Session) -> set[str]:
    return {topic for (topic,) in session.rows("SELECT topic FROM etl.topics WHERE paused")}


def set_paused(session: Session, topic: str, paused: bool) -> None:
    session.run(
        "UPDATE etl.topics SET paused = :paused WHERE topic = :t AND paused <> :paused",
        t=topic,
        paused=paused,
    )


def take_turn_to_watch(session: Session, topic: str, every: timedelta) -> bool:
    """Says whether this much time has passed since it last said so."""
    return bool(
        session.run(
            """
            UPDATE etl.topics SET watched_at = now()
            WHERE topic = :topic AND (watched_at > now() - :seconds * interval '1 second') IS NOT TRUE
            """,
            topic=topic,
            seconds=every.total_seconds(),
        )
    )


def pruned_before(session: Session, workflows: Iterable[Workflow]) -> dict[Workflow, date]:
    """For each workflow, the period before which its before-images have been removed."""
    return marked_periods(session, workflows, "undo_from")[0]


def marked_periods(
    session: Session, workflows: Iterable[Workflow], *columns: str
) -> list[dict[Workflow, date]]:
    """For each of these columns of `etl.workflows`, the period that it holds for each workflow that has one."""
    known = {(workflow.topic.name, workflow.name): workflow for workflow in workflows}
    rows = session.rows(
        f"""
        SELECT topic, workflow, {", ".join(f"{column}, {column}_hour" for column in columns)} FROM etl.workflows
        WHERE topic = ANY(:topics) AND workflow = ANY(:names)
        """,
        topics={topic for topic, _ in known},
        names={name for _, name in known},
    )
    return [
        {
            workflow: workflow.topic.calendar.period(marks[at], marks[at + 1])
            for topic, name, *marks in rows
            if marks[at] and (workflow := known.get((topic, name)))
        }
        for at in range(0, 2 * len(columns), 2)
    ]


def set_undo_reach(session: Session, group: Sequence[Workflow], day: date | None) -> None:
    session.run(
        """
        UPDATE etl.workflows SET (undo_from, undo_from_hour) = (:day, :hour)
        WHERE topic = :topic AND workflow = ANY(:names)
        """,
        topic=group[0].topic.name,
        names=[workflow.name for workflow in group],
        day=day,
        hour=hour_of(day) if day else 0,
    )


def prune_rejects(session: Session, topic: str, before: date) -> None:
    for table in ("rejects", "findings"):
        session.run(
            f"DELETE FROM etl.{table} WHERE topic = :topic AND data_date < :day", topic=topic, day=before
        )
