"""Writes `etl.etl_log`."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from kms_pipeline.spec.calendar import hour_of
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import (
    HAS_WORKED,
    STEP_COLUMNS,
    STEP_VALUES,
    THIS_STEP,
    THIS_WORKFLOW,
    Entry,
    Step,
    period_between,
    period_is,
    step_values,
)
from kms_pipeline.state.versions import IDLE, InputVersion, SourceState

# What a day's work leaves in the logs beside its entry.
_DETAILS = ("monitoring_log", "forecasts", "rejects", "findings", "setbacks")


def write_entry(session: Session, workflow: Workflow, day: date, entry: Entry, seconds: float) -> None:
    """Logs a step as loaded, in the transaction that loaded it."""
    session.run(
        f"""
        INSERT INTO etl.etl_log AS log (
            {STEP_COLUMNS}, subtopic, execution_date, success, status, attempts, seconds,
            run_id, notes, pin, look, accepted, fingerprint, shown)
        VALUES ({STEP_VALUES}, :subtopic, :due, true, :status, 1, :seconds,
                :run_id, :notes, :version, :observed, :accepted, :fingerprint, :idle)
        ON CONFLICT (topic, workflow, data_date, hour) DO UPDATE SET
            (subtopic, execution_date, success, status, seconds, error, run_id, update_date,
             notes, pin, look, accepted, fingerprint, shown)
          = (excluded.subtopic, excluded.execution_date, true, excluded.status, excluded.seconds, NULL,
             excluded.run_id, excluded.update_date, excluded.notes, excluded.pin, excluded.look,
             excluded.accepted, excluded.fingerprint, excluded.shown),
            attempts = log.attempts + (log.status <> 'running')::int
        """,
        **step_values(workflow, day),
        subtopic=workflow.subtopic,
        due=workflow.topic.due_on(day),
        status=entry.status,
        seconds=round(seconds, 3),
        run_id=entry.run_id,
        notes=entry.notes,
        version=entry.version and entry.version.to_json(),
        observed=entry.observed and entry.observed.to_json(),
        accepted=entry.accepted,
        fingerprint=workflow.fingerprint,
        idle=entry.idle,
    )


def write_idle(session: Session, steps: Sequence[Step]) -> None:
    """Logs periods without a delivery as skipped, in bulk."""
    rows = """
        jsonb_to_recordset(:steps -> 'rows') AS (
            topic text, workflow text, day date, hour int, period_start timestamptz, subtopic text, due date)
    """
    records = [
        step_values(workflow, day)
        | {"day": day.isoformat(), "subtopic": workflow.subtopic, "due": workflow.topic.due_on(day)}
        for workflow, day in steps
    ]
    session.run(
        f"""
        WITH steps AS (SELECT * FROM {rows}), cleared AS (
            DELETE FROM etl.setbacks
            WHERE (topic, workflow, data_date, hour) IN (SELECT topic, workflow, day, hour FROM steps)
        )
        INSERT INTO etl.etl_log AS log ({STEP_COLUMNS}, subtopic, execution_date, success, status, pin)
        SELECT *, true, 'skipped', :version FROM steps
        ON CONFLICT (topic, workflow, data_date, hour) DO UPDATE
        SET (success, status, error, pin, update_date) = (true, 'skipped', NULL, excluded.pin, excluded.update_date)
        WHERE NOT log.success OR log.pin = excluded.pin
        """,
        version=IDLE.to_json(),
        steps={"rows": records},
    )


def write_version(
    session: Session, stage: Workflow, day: date, version: InputVersion, observed: SourceState | None
) -> None:
    """Stores the input version of a period that is not loaded, as a rewind leaves it. A loaded one stays as it is."""
    session.run(
        f"""
        INSERT INTO etl.etl_log AS log (
            {STEP_COLUMNS}, subtopic, execution_date, success, status, pin, look)
        VALUES ({STEP_VALUES}, :subtopic, :due, false, 'rewound', :version, :observed)
        ON CONFLICT (topic, workflow, data_date, hour) DO UPDATE
        SET (status, error, pin, look) = ('rewound', NULL, excluded.pin, excluded.look) WHERE NOT log.success;
        DELETE FROM etl.setbacks WHERE {THIS_STEP}
        """,
        **step_values(stage, day),
        subtopic=stage.subtopic,
        due=stage.topic.due_on(day),
        version=version.to_json(),
        observed=observed and observed.to_json(),
    )


def write_source_state(
    session: Session, stage: Workflow, day: date, observed: SourceState, *, replacing: SourceState | None
) -> None:
    """Does nothing if another run has changed the observed state meanwhile."""
    session.run(
        f"UPDATE etl.etl_log SET look = :observed WHERE {THIS_STEP} AND look IS NOT DISTINCT FROM :old",
        **step_values(stage, day),
        observed=observed.to_json(),
        old=replacing and replacing.to_json(),
    )


def remember_accept(session: Session, workflow: Workflow, day: date) -> None:
    session.run(f"UPDATE etl.etl_log SET accepted = true WHERE {THIS_STEP}", **step_values(workflow, day))


def mark_stale(session: Session, steps: Sequence[Step]) -> None:
    if steps:
        session.run(
            """
            UPDATE etl.etl_log SET status = 'stale'
            WHERE success AND (topic, workflow, data_date, hour) IN (
                SELECT * FROM unnest(:topics::text[], :names::text[], :days::date[], :hours::int[]))
            """,
            topics=[workflow.topic.name for workflow, _ in steps],
            names=[workflow.name for workflow, _ in steps],
            days=[day for _, day in steps],
            hours=[hour_of(day) for _, day in steps],
        )


def mark_absent_readers_stale(
    session: Session, project: Project, graph: Graph, changed: Mapping[Workflow, date]
) -> None:
    """Workflows and topics that have left the spec are not replayed. If they return, they are due again."""
    first = min(changed.values())
    session.run(
        f"""
        UPDATE etl.etl_log SET status = 'stale' FROM (
            SELECT topic AS its_topic, workflow AS its_name FROM etl.workflows
            WHERE CASE WHEN topic = :topic
                       THEN workflow <> ALL(:present)
                            AND coalesce(reads && :changed::text[], workflow ~ '^(raw|refined)/')
                       ELSE topic <> ALL(:topics) AND :topic = ANY(reads) END
        ) AS absent
        WHERE (topic, workflow) = (its_topic, its_name) AND {HAS_WORKED}
          AND CASE WHEN topic = :topic THEN {period_is(">=", first)} ELSE execution_date >= :first END
        """,
        topic=graph.topic.name,
        topics=list(project.graphs),
        present=list(graph),
        changed=[workflow.name for workflow in changed],
        first=first,
    )


def mark_rewound(session: Session, workflows: Iterable[Workflow], first: date, last: date = date.max) -> None:
    """Takes these days out of the logs. Their input versions stay, so that a repair or a skip outlives a rewind."""
    for workflow in workflows:
        since = f"{THIS_WORKFLOW} AND {period_between(first, last)}"
        session.run(
            f"""
            UPDATE etl.etl_log
            SET (success, status, error, shown, update_date) = (false, 'rewound', NULL, true, clock_timestamp())
            WHERE {since};
            {";".join(f"DELETE FROM etl.{table} WHERE {since}" for table in _DETAILS)}
            """,
            **step_values(workflow, first),
        )


def clear_details(session: Session, workflow: Workflow, day: date) -> None:
    session.run(
        ";".join(f"DELETE FROM etl.{table} WHERE {THIS_STEP}" for table in _DETAILS),
        **step_values(workflow, day),
    )
