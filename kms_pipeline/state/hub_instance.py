"""What a warehouse that a hub feeds remembers of that, and reads from its own logs."""

from dataclasses import dataclass
from datetime import date

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import NEWEST, THIS_WORKFLOW, period_is, step_values
from kms_pipeline.state.versions import PULLED_ENDING, InputVersion

_IS_PULLED = f"pin #>> '{{parts,0,name}}' LIKE '%{PULLED_ENDING}'"


@dataclass(frozen=True)
class Membership:
    instance: str
    masked: bool


def memberships(session: Session) -> dict[tuple[str, str], Membership]:
    """The instance that has filled each table, by topic and table."""
    rows = session.rows("SELECT topic, table_name, instance, masked FROM etl.hub_instances")
    return {(topic, table): Membership(*rest) for topic, table, *rest in rows}


def remember(session: Session, stage: Workflow, membership: Membership) -> None:
    session.run(
        """
        INSERT INTO etl.hub_instances VALUES (:topic, :table, :instance, :masked)
        ON CONFLICT (topic, table_name) DO UPDATE SET (instance, masked) = (:instance, :masked)
        """,
        topic=stage.topic.name,
        table=stage.subtopic,
        **vars(membership),
    )


def forget_instances(session: Session) -> list[str]:
    """Returns the names that the warehouse had."""
    return sorted({name for (name,) in session.rows("DELETE FROM etl.hub_instances RETURNING instance")})


def pulled_versions(session: Session, stage: Workflow, newest: int | None = None) -> dict[date, InputVersion]:
    """The input versions that a hub has given, oldest first: all, or so many of the newest."""
    rows = session.rows(
        f"""
        SELECT data_date, hour, pin FROM etl.etl_log WHERE {THIS_WORKFLOW} AND {_IS_PULLED}
        ORDER BY data_date DESC, hour DESC LIMIT :newest
        """,
        **step_values(stage, stage.start),
        newest=newest,
    )
    calendar = stage.topic.calendar
    return {calendar.period(day, hour): InputVersion.from_json(pin) for day, hour, pin in reversed(rows)}


def replace_version(session: Session, stage: Workflow, day: date, version: InputVersion) -> None:
    """Gives a period other pulled files. It is stale until they are loaded, and its rejects and findings go."""
    period = f"topic = :topic AND {period_is('=', day)}"
    session.run(
        f"""
        UPDATE etl.etl_log SET pin = :version, status = CASE WHEN success THEN 'stale' ELSE status END
        WHERE {period} AND workflow IN (:workflow, 'raw/' || :table, 'refined/' || :table) AND {_IS_PULLED};
        DELETE FROM etl.rejects WHERE {period} AND table_name = :table;
        DELETE FROM etl.findings WHERE {period} AND table_name = :table
        """,
        **step_values(stage, day),
        table=stage.subtopic,
        version=version.to_json(),
    )


def forget_named_values(session: Session, stage: Workflow) -> None:
    """The keys of content metrics name frequent values. Drops the forecasts of those that no period has any more."""
    session.run(
        f"""
        DELETE FROM etl.forecasts WHERE {THIS_WORKFLOW} AND key LIKE 'content%share:%'
           AND key NOT IN (SELECT key FROM etl.monitoring_log WHERE {THIS_WORKFLOW})
        """,
        **step_values(stage, stage.start),
    )


def periods_without_pull(session: Session, stage: Workflow, day: date) -> tuple[list[date], list[date]]:
    """The earlier periods that wait for their own pull, and those that a skip or `--file` has replaced."""
    calendar, values = stage.topic.calendar, step_values(stage, day)
    decided = f"""
        FROM etl.etl_log
        WHERE {THIS_WORKFLOW} AND {period_is(">=", stage.start)} AND {period_is("<", day)} AND pin IS NOT NULL
    """

    def periods(condition: str) -> list[date]:
        rows = session.rows(f"SELECT data_date, hour {decided} AND {condition}", **values)
        return [calendar.period(*row) for row in rows]

    waiting = []
    if session.value(f"SELECT count(*) {decided}", **values) < calendar.distance(stage.start, day):
        earlier = set(calendar.between(stage.start, day)[:-1]).difference(periods("true"))
        waiting = [period for period in earlier if not stage.is_day_off(period)]
    return waiting, periods(f"(pin ->> 'skip' = 'asked' OR NOT {_IS_PULLED})")


def newest_complete(session: Session, raw: Workflow) -> date | None:
    """The newest period that a table has loaded. None if there is none, or if a loaded one is stale."""
    loaded = f"FROM etl.etl_log WHERE {THIS_WORKFLOW} AND success"
    rows = session.rows(
        f"SELECT data_date, hour {loaded} AND NOT EXISTS (SELECT {loaded} AND status = 'stale') {NEWEST}",
        **step_values(raw, raw.start),
    )
    return raw.topic.calendar.period(*rows[0]) if rows else None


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
