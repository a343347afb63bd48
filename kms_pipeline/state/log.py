"""Reads `etl.etl_log`: what has run, and with what."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, Literal

from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import InputVersion, SourceState

Status = Literal["success", "skipped", "stale", "failed", "running", "rewound"]
Step = tuple[Workflow, date]

# The condition that picks one step's rows in any log table, for the values of `step_values`.
THIS_STEP = "topic = :topic AND workflow = :workflow AND data_date = :day"
HAS_WORKED = "success AND pin ->> 'skip' IS DISTINCT FROM 'idle'"


def step_values(workflow: Workflow, day: date) -> dict[str, object]:
    return {"topic": workflow.topic.name, "workflow": workflow.name, "day": day}


@dataclass(frozen=True)
class Entry:
    status: Status
    version: InputVersion | None = None
    observed: SourceState | None = None
    accepted: bool = False
    fingerprint: str | None = None
    updated: datetime | None = None
    error: str | None = None
    run_id: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def loaded(self) -> bool:
        """Its work is in the warehouse."""
        return self.status in ("success", "skipped", "stale")

    @property
    def fresh(self) -> bool:
        return self.status in ("success", "skipped")

    @property
    def idle(self) -> bool:
        return self.version is not None and self.version.skip == "idle"


NEVER_RUN = Entry("rewound")


@dataclass
class Log:
    """A stretch of the log. A step that has never run reads as one that was rewound."""

    entries: dict[Step, Entry] = field(default_factory=dict)
    done_before: dict[Workflow, date] = field(default_factory=dict)
    """All of a workflow's days before this one are done, whether or not their entries were read."""

    def __getitem__(self, step: Step) -> Entry:
        if entry := self.entries.get(step):
            return entry
        return Entry("success") if step[1] < self.done_before.get(step[0], date.min) else NEVER_RUN

    def copy(self) -> "Log":
        return Log(dict(self.entries), self.done_before)


def read_log(session: Session, workflows: Iterable[Workflow], first: date, last: date = date.max) -> Log:
    """The entries of these workflows for these days, both inclusive."""
    known = {(workflow.topic.name, workflow.name): workflow for workflow in workflows}
    rows = session.rows(
        """
        SELECT topic, workflow, data_date, status, pin, look, notes,
               accepted, fingerprint, update_date, error, run_id
        FROM etl.etl_log
        WHERE topic = ANY(:topics) AND workflow = ANY(:names) AND data_date BETWEEN :first AND :last
        """,
        topics={topic for topic, _ in known},
        names={name for _, name in known},
        first=first,
        last=last,
    )
    return Log(
        {
            (known[topic, name], day): _entry(*rest)
            for topic, name, day, *rest in rows
            if (topic, name) in known
        }
    )


def _entry(status: Status, version: Any, observed: Any, notes: list[str], *rest: Any) -> Entry:
    version, observed = (
        version and InputVersion.from_json(version),
        observed and SourceState.from_json(observed),
    )
    accepted, fingerprint, updated, error, run_id = rest
    return Entry(status, version, observed, accepted, fingerprint, updated, error, run_id, tuple(notes))


def read_open_log(session: Session, graphs: Iterable[Graph]) -> Log:
    """Only the days that a plan needs, so that years of finished days cost next to nothing."""
    log = Log()
    for graph in graphs:
        settled = _done_before(session, graph)
        log.done_before |= settled
        first_resent = session.value(
            "SELECT min(data_date) FROM etl.etl_log WHERE topic = :topic AND (look -> 'resent')::boolean",
            topic=graph.topic.name,
        )
        if first_resent:
            stages = [workflow for workflow in graph.values() if workflow.kind == "stage"]
            log.entries |= read_log(session, stages, first_resent).entries
        if settled:
            log.entries |= read_log(session, graph.values(), min(settled.values())).entries
    return log


def _done_before(session: Session, graph: Graph) -> dict[Workflow, date]:
    enabled = [workflow for workflow in graph.values() if workflow.enabled]
    done = """
        FROM etl.etl_log
        WHERE topic = :topic AND workflow = w.name AND data_date >= w.start AND status IN ('success', 'skipped')
    """
    rows = session.rows(
        f"""
        SELECT CASE WHEN total.days = 0 OR total.newest = w.start + total.days - 1 THEN total.days
                    ELSE (SELECT count(*)::int FROM (
                              SELECT data_date - w.start + 1 = row_number() OVER (ORDER BY data_date) AS gapless
                              {done}
                          ) AS days WHERE gapless)
               END
        FROM unnest(:names::text[], :starts::date[]) WITH ORDINALITY AS w (name, start, position),
             LATERAL (SELECT count(*)::int AS days, max(data_date) AS newest {done}) AS total
        ORDER BY position
        """,
        topic=graph.topic.name,
        names=[workflow.name for workflow in enabled],
        starts=[workflow.start for workflow in enabled],
    )
    return {w: w.start + timedelta(days=days) for w, (days,) in zip(enabled, rows, strict=True)}


def newest_loaded(session: Session, workflows: Iterable[Workflow]) -> dict[Workflow, date]:
    """The last day that each of one topic's workflows has in the warehouse. Idle days leave nothing there."""
    known = {workflow.name: workflow for workflow in workflows}
    if not known:
        return {}
    rows = session.rows(
        f"""
        SELECT name, newest.data_date
        FROM unnest(:names::text[]) AS name,
             LATERAL (SELECT data_date FROM etl.etl_log WHERE topic = :topic AND workflow = name AND {HAS_WORKED}
                      ORDER BY data_date DESC LIMIT 1) AS newest
        """,
        topic=next(iter(known.values())).topic.name,
        names=list(known),
    )
    return {known[name]: day for name, day in rows}


def last_source_state_before(session: Session, stage: Workflow, day: date) -> SourceState | None:
    observed = session.value(
        """
        SELECT look FROM etl.etl_log
        WHERE topic = :topic AND workflow = :workflow AND data_date < :day AND success AND look IS NOT NULL
        ORDER BY data_date DESC LIMIT 1
        """,
        **step_values(stage, day),
    )
    return SourceState.from_json(observed) if observed else None


def last_update_of_inputs(session: Session, workflow: Workflow, day: date) -> datetime | None:
    """When a workflow that it depends on, or one of a topic that it runs after, last loaded this day."""
    updated: datetime | None = session.value(
        """
        SELECT max(update_date) FROM etl.etl_log
        WHERE data_date = :day AND success AND (topic = :topic AND workflow = ANY(:names) OR topic = ANY(:after))
        """,
        **step_values(workflow, day),
        names=workflow.depends_on,
        after=workflow.topic.after,
    )
    return updated


def unshown_steps(session: Session, graph: Graph) -> list[Step]:
    """The loaded steps that Dagster has not recorded since they last ran, in order."""
    rows = session.rows(
        "SELECT workflow, data_date FROM etl.etl_log WHERE topic = :topic AND NOT shown AND success",
        topic=graph.topic.name,
    )
    steps = [(graph[name], day) for name, day in rows if name in graph]
    return sorted(steps, key=lambda step: (step[1], graph.position[step[0].name]))


def recent_etags(session: Session, stage: Workflow, span: timedelta) -> dict[date, str | None]:
    """The source's stamp at the last look, for the staged days within this span of the newest."""
    staged = "FROM etl.etl_log WHERE topic = :topic AND workflow = :workflow AND success"
    rows = session.rows(
        f"""
        SELECT data_date, look ->> 'stamp' {staged}
        AND data_date >= (SELECT max(data_date) {staged}) - :days ORDER BY 1
        """,
        topic=stage.topic.name,
        workflow=stage.name,
        days=span.days,
    )
    return dict(rows)
