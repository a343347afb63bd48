"""Reads `etl.etl_log`: what has run, and with what."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

from kms_pipeline.spec.calendar import Hour, hour_of
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.versions import InputVersion, SourceState

Status = Literal["success", "skipped", "stale", "failed", "running", "rewound"]
Step = tuple[Workflow, date]
Spans = Mapping[Workflow, tuple[date, date]]
_LOADED = ("success", "skipped", "stale")

# The conditions that pick one workflow's or one step's rows in any log table, for the values of `step_values`.
THIS_WORKFLOW = "topic = :topic AND workflow = :workflow"
THIS_STEP = f"{THIS_WORKFLOW} AND data_date = :day AND hour = :hour"
NEWEST = "ORDER BY data_date DESC, hour DESC LIMIT 1"
STEP_COLUMNS = "topic, workflow, data_date, hour, period_start"
STEP_VALUES = ":topic, :workflow, :day, :hour, :period_start"
HAS_WORKED = "success AND pin ->> 'skip' IS DISTINCT FROM 'idle'"


def step_values(workflow: Workflow, day: date) -> dict[str, object]:
    start = day.start if isinstance(day, Hour) else None
    step = {"topic": workflow.topic.name, "workflow": workflow.name}
    return {**step, "day": day, "hour": hour_of(day), "period_start": start}


def period_is(comparison: str, period: date) -> str:
    """The condition that a log row's period is, say, `>=` this one."""
    return f"(data_date, hour) {comparison} ({literal(period)}, {hour_of(period)})"


def period_between(first: date, last: date) -> str:
    """Both ends are inclusive. A plain date as the last one includes all its hours."""
    until = period_is("<=", last) if isinstance(last, Hour) else f"data_date <= {literal(last)}"
    return f"{period_is('>=', first)} AND {until}"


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
        return self.status in _LOADED

    @property
    def fresh(self) -> bool:
        return self.status in ("success", "skipped")

    @property
    def is_resent(self) -> bool:
        """The source has been seen to hold other bytes than were loaded."""
        return self.observed is not None and self.observed.resent

    @property
    def etag(self) -> str | None:
        return self.observed.etag if self.observed else None

    @property
    def idle(self) -> bool:
        return self.version is not None and self.version.skip == "idle"


NEVER_RUN = Entry("rewound")


@dataclass
class Log:
    """A stretch of the log. A step that has never run reads as one that was rewound."""

    entries: MutableMapping[Step, Entry] = field(default_factory=dict)
    done_before: dict[Workflow, date] = field(default_factory=dict)
    """All of a workflow's days before this one are done, whether or not their entries were read."""

    def __getitem__(self, step: Step) -> Entry:
        if entry := self.entries.get(step):
            return entry
        return Entry("success") if step[1] < self.done_before.get(step[0], date.min) else NEVER_RUN

    def not_loaded(self, workflows: Iterable[Workflow], day: date) -> list[Step]:
        """Each step of a topic asks this about all the others, so it makes no call for one that has an entry."""
        get = self.entries.get
        return [
            (workflow, day)
            for workflow in workflows
            if (get((workflow, day)) or self[workflow, day]).status not in _LOADED
        ]

    def copy(self) -> "Log":
        return Log(dict(self.entries), self.done_before)


def read_log(session: Session, workflows: Iterable[Workflow], first: date, last: date = date.max) -> Log:
    """The entries of these workflows for these periods, both inclusive."""
    return read_spans(session, dict.fromkeys(workflows, (first, last)))


def _within(spans: Spans) -> str:
    names: dict[tuple[str, str], list[str]] = {}
    for workflow, span in spans.items():
        names.setdefault((workflow.topic.name, period_between(*span)), []).append(workflow.name)
    conditions = (
        f"topic = {literal(topic)} AND workflow = ANY({literal(own)}) AND {periods}"
        for (topic, periods), own in names.items()
    )
    return f"({' OR '.join(conditions) or 'false'})"


def read_etags(session: Session, spans: Spans) -> dict[Workflow, dict[date, str | None]]:
    """For each loaded period, the `etag` of its entry. That costs a fraction of reading the entry."""
    known = {(workflow.topic.name, workflow.name): workflow for workflow in spans}
    etags: dict[Workflow, dict[date, str | None]] = {workflow: {} for workflow in spans}
    for topic, name, day, hour, etag in session.rows(
        f"""
        SELECT topic, workflow, data_date, hour, look ->> 'stamp' FROM etl.etl_log
        WHERE {_within(spans)} AND status = ANY(:loaded)
        """,
        loaded=list(_LOADED),
    ):
        workflow = known[topic, name]
        etags[workflow][workflow.topic.calendar.period(day, hour)] = etag
    return etags


def read_spans(session: Session, spans: Spans) -> Log:
    """The entries of each workflow from its first period to its last, in one statement."""
    known = {(workflow.topic.name, workflow.name): workflow for workflow in spans}
    log = Log()
    for topic, name, day, hour, *rest in session.rows(
        f"""
        SELECT topic, workflow, data_date, hour, status, pin, look, notes,
               accepted, fingerprint, update_date, error, run_id
        FROM etl.etl_log WHERE {_within(spans)}
        """
    ):
        workflow = known[topic, name]
        log.entries[workflow, workflow.topic.calendar.period(day, hour)] = _entry(*rest)
    return log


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
        done_before = _done_before(session, graph)
        log.done_before |= done_before
        first_resent = session.value(
            "SELECT min(data_date) FROM etl.etl_log WHERE topic = :topic AND (look -> 'resent')::boolean",
            topic=graph.topic.name,
        )
        if first_resent:
            stages = [workflow for workflow in graph.values() if workflow.traits.reads_source]
            log.entries.update(read_log(session, stages, first_resent).entries)
        if firsts := [day for workflow, day in done_before.items() if day <= (workflow.end or day)]:
            log.entries.update(read_log(session, graph.values(), min(firsts)).entries)
    return log


def _done_before(session: Session, graph: Graph) -> dict[Workflow, date]:
    """Each enabled workflow's first period that is not done. Without a gap, a count is enough to find it."""
    enabled, calendar = [workflow for workflow in graph.values() if workflow.enabled], graph.topic.calendar
    done = """
        FROM etl.etl_log WHERE topic = :topic AND workflow = w.name AND status IN ('success', 'skipped')
                           AND (data_date, hour) >= (w.start, w.start_hour)
    """
    rows = session.rows(
        f"""
        SELECT (SELECT count(*) {done}), newest.*
        FROM unnest(:names::text[], :starts::date[], :hours::int[])
             WITH ORDINALITY AS w (name, start, start_hour, position)
        LEFT JOIN LATERAL (SELECT data_date, hour {done} {NEWEST}) AS newest ON true
        ORDER BY position
        """,
        topic=graph.topic.name,
        names=[workflow.name for workflow in enabled],
        starts=[workflow.start for workflow in enabled],
        hours=[hour_of(workflow.start) for workflow in enabled],
    )
    firsts = {}
    for workflow, (count, *newest) in zip(enabled, rows, strict=True):
        if count and calendar.next(workflow.start, count - 1) != calendar.period(*newest):
            count = _periods_before_gap(session, workflow)
        firsts[workflow] = calendar.next(workflow.start, count)
    return firsts


def _periods_before_gap(session: Session, workflow: Workflow) -> int:
    calendar = workflow.topic.calendar
    done = session.rows(
        f"""
        SELECT data_date, hour FROM etl.etl_log
        WHERE {THIS_WORKFLOW} AND status IN ('success', 'skipped') AND {period_is(">=", workflow.start)}
        ORDER BY data_date, hour
        """,
        **step_values(workflow, workflow.start),
    )
    return bisect_left(
        range(len(done)), True, key=lambda n: calendar.period(*done[n]) != calendar.next(workflow.start, n)
    )


def newest_loaded(session: Session, workflows: Iterable[Workflow]) -> dict[Workflow, date]:
    """The last period that each workflow has in the warehouse. Idle ones leave nothing there."""
    known = list(workflows)
    if not known:
        return {}
    rows = session.rows(
        f"""
        SELECT position::int - 1, newest.*
        FROM unnest(:topics::text[], :names::text[]) WITH ORDINALITY AS w (topic, name, position),
             LATERAL (SELECT data_date, hour FROM etl.etl_log
                      WHERE topic = w.topic AND workflow = w.name AND {HAS_WORKED} {NEWEST}) AS newest
        """,
        topics=[workflow.topic.name for workflow in known],
        names=[workflow.name for workflow in known],
    )
    return {known[index]: known[index].topic.calendar.period(day, hour) for index, day, hour in rows}


def last_source_state_before(session: Session, stage: Workflow, day: date) -> SourceState | None:
    observed = session.value(
        f"""
        SELECT look FROM etl.etl_log
        WHERE {THIS_WORKFLOW} AND {period_is("<", day)} AND success AND look IS NOT NULL {NEWEST}
        """,
        **step_values(stage, day),
    )
    return SourceState.from_json(observed) if observed else None


def last_update(session: Session, spans: Spans) -> datetime | None:
    """When one of these workflows last loaded one of its periods."""
    entries = read_spans(session, spans).entries.values() if spans else ()
    return max((entry.updated for entry in entries if entry.loaded and entry.updated), default=None)


def first_under_another_spec(session: Session, workflows: Sequence[Workflow]) -> dict[Workflow, date]:
    """For each workflow that has one, the first period that today's spec would load differently or not at all."""
    done = f"""
        SELECT data_date, hour FROM etl.etl_log
        WHERE topic = w.topic AND workflow = w.name AND {HAS_WORKED} AND status <> 'stale'
    """
    # Each condition is a range of an index, so that a long log with no such period costs nothing.
    conditions = (
        "fingerprint < w.fingerprint",
        "fingerprint > w.fingerprint",
        "(data_date, hour) < (w.first, w.first_hour)",
        "(data_date, hour) > (w.last, w.last_hour)",
    )
    rows = session.rows(
        f"""
        SELECT position::int - 1, other.*
        FROM unnest(:topics::text[], :names::text[], :fingerprints::text[],
                    :firsts::date[], :first_hours::int[], :lasts::date[], :last_hours::int[])
             WITH ORDINALITY AS w (topic, name, fingerprint, first, first_hour, last, last_hour, position),
             LATERAL ({" UNION ALL ".join(f"({done} AND {one} OFFSET 0)" for one in conditions)}
                      ORDER BY 1, 2 LIMIT 1) AS other
        """,
        topics=[workflow.topic.name for workflow in workflows],
        names=[workflow.name for workflow in workflows],
        fingerprints=[workflow.fingerprint for workflow in workflows],
        firsts=[workflow.start for workflow in workflows],
        first_hours=[hour_of(workflow.start) for workflow in workflows],
        lasts=[workflow.end or date.max for workflow in workflows],
        last_hours=[hour_of(workflow.end or date.max) for workflow in workflows],
    )
    return {workflows[n]: workflows[n].topic.calendar.period(day, hour) for n, day, hour in rows}
