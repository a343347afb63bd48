"""Gathers what a plan needs: the log, the sources, past failures and the tables' shapes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from kms_pipeline.planning.gate import awaited, takes_redelivery
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.plan import Blocker, Planned, plan
from kms_pipeline.planning.request import Report
from kms_pipeline.sources.kinds import source_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow, digest
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import KILLED, RetryState, read_retry_states
from kms_pipeline.state.log import Step, last_update
from kms_pipeline.state.topics import check_calendars
from kms_pipeline.state.versions import IDLE, UNREAD, SourceState
from kms_pipeline.storage.listing import Listing, settled
from kms_pipeline.tables.renames import pending_renames
from kms_pipeline.tables.shapes import ShapeError, pending_changes

Retry = Callable[["Planner", Step, RetryState], bool]
"""Whether a step that has failed is to be tried again now."""

_LISTED_AHEAD = 30  # periods


def inputs_of(session: Session, project: Project, workflow: Workflow, day: date, etag: str) -> str:
    """Changes with the spec, the delivery or whatever the step reads, and then retries start afresh."""
    graph = project.graphs[workflow.topic.name]
    spans = {graph[name]: (day, day) for name in workflow.depends_on}
    for earlier in (project.graphs[name] for name in graph.topic.after):
        spans |= dict.fromkeys(earlier.values(), awaited(graph.topic, earlier.topic, day))
    read = None if workflow.traits.reads_source else last_update(session, spans)
    return digest([graph.fingerprint, etag, read and read.timestamp()])


def never(*_: object) -> bool:
    return False


def always(*_: object) -> bool:
    return True


def back_off(failures: int) -> timedelta:
    """The pause after so many in a row: none after the first, then 1, 4, 16 and at most 60 minutes."""
    return timedelta(minutes=min(4 ** (failures - 2), 60) if failures > 1 else 0)


def with_back_off(planner: "Planner", step: Step, retry_state: RetryState) -> bool:
    """The sensor's rule: at once if the inputs have changed, else a few times for a transient error."""
    workflow, day = step
    etag = ""
    if workflow.traits.reads_source:
        listing = planner.listing(workflow, day)
        etag = listing.etag if isinstance(listing, Listing) else ""
    if retry_state.inputs != inputs_of(planner.session, planner.project, workflow, day, etag):
        return True
    pause = back_off(retry_state.tries)
    return (
        retry_state.retryable
        and retry_state.tries <= workflow.topic.retries
        and (not pause or planner.now >= retry_state.at + pause)
    )


def mismatch_of(session: Session, project: Project, raw: Workflow) -> KmsError | None:
    """Why a table cannot take another period until it is rebuilt."""
    if raw.table.was and pending_renames(session, project.graphs[raw.topic.name]).tables.get(raw.subtopic):
        return KmsError(
            f"the next run renames {raw.table.was} to {raw.subtopic}, and its loaded days show again then"
        )
    if pending_renames(session, project.graphs[raw.topic.name]).columns.get(raw.subtopic):
        return None
    problems = pending_changes(session, raw, project.settings.undo_days).problems
    return ShapeError(raw, problems) if problems else None


class Planner:
    """The plan of these topics at one moment. Topics that they run `after` are read too, and count as not asked for."""

    def __init__(
        self,
        session: Session,
        project: Project,
        graphs: Iterable[Graph],
        *,
        until: date | None = None,
        retry: Retry = never,
        now: datetime | None = None,
        sleep: bool | None = None,
        met: Mapping[Step, Blocker] | None = None,
        reader: LogReader | None = None,
    ) -> None:
        """With `sleep` it takes the time to see whether a young file still grows. If that is False, such a file waits.

        `met` is what runs have just met: they know best why their own steps did not load.
        """
        self.session, self.project, self.now = session, project, now or datetime.now(UTC)
        self._retry, self._sleep, self._met, self._reader = retry, sleep, met or {}, reader or LogReader()
        self.asked = {graph.topic.name for graph in graphs}
        needed = set(self.asked)
        for name, graph in reversed(project.graphs.items()):
            needed.update(graph.topic.after if name in needed else ())
        self.graphs = {name: graph for name, graph in project.graphs.items() if name in needed}
        self.last_days = {
            name: min(g.topic.last_due_day(self.now), g.topic.calendar.last_on(until) if until else date.max)
            for name, g in self.graphs.items()
        }
        check_calendars(session, self.graphs.values())
        self.log = self._reader.open_periods(session, self.graphs.values())
        self.retry_states = read_retry_states(session, self.graphs.values())
        self._listings: dict[Step, Listing | KmsError] = {}
        self._mismatches: dict[Workflow, KmsError | None] = {}
        self._states: dict[Workflow, SourceState] = {}
        """Each source's state after the periods that have been planned so far."""

    def steps(self) -> Iterator[Planned]:
        """Lazily: a source is listed only when the plan gets to it."""
        self._states = {}
        planned = plan(self.graphs, self.log, self.last_days, self._blocker)
        return (step for step in planned if step.workflow.topic.name in self.asked)

    def resent(self) -> list[Step]:
        """The loaded days whose source holds other bytes by now, and that wait to be asked for."""
        return sorted(
            (
                (stage, day)
                for (stage, day), entry in self.log.entries.items()
                if stage.topic.name in self.asked and entry.loaded and entry.is_resent
                if not takes_redelivery(self.graphs[stage.topic.name], self.log, stage, day)
            ),
            key=lambda step: step[1],
        )

    def listing(self, stage: Workflow, day: date) -> Listing | KmsError:
        if (stage, day) not in self._listings:
            calendar, last = stage.topic.calendar, self.last_days[stage.topic.name]
            days = calendar.between(day, max(day, min(calendar.next(day, _LISTED_AHEAD), last)))
            try:
                listings = source_of(self.project, stage).listings(days)
                if self._sleep is not None:
                    listings = settled(self.project, stage.topic, stage.table, listings, sleep=self._sleep)
                self._listings |= {(stage, found): listing for found, listing in listings.items()}
            except KmsError as error:
                self._listings |= dict.fromkeys(((stage, other) for other in days), error)
        return self._listings[stage, day]

    def _blocker(self, workflow: Workflow, day: date) -> Blocker | None:
        topic, retry_state = workflow.topic.name, self.retry_states.get((workflow, day))
        if (workflow, day) in self._met:
            return self._met[workflow, day]
        if retry_state and retry_state.error is None and topic_is_busy(self.session, topic):
            return "running", ""
        if retry_state and not (topic in self.asked and self._retry(self, (workflow, day), retry_state)):
            return "failed", retry_state.error or KILLED
        reads_source = workflow.traits.reads_source
        if (reads_source or workflow.traits.loads_delivery) and (mismatch := self._mismatch(workflow)):
            return "failed", str(mismatch)
        found = self._delivery(workflow, day) if reads_source else None
        if topic not in self.asked and (not found or found[0] == "idle"):
            return "pending", f"run its topic with: kms run {topic}"
        return found

    def _mismatch(self, workflow: Workflow) -> KmsError | None:
        raw = self.graphs[workflow.topic.name].layer("raw", workflow)
        if raw not in self._mismatches:
            self._mismatches[raw] = mismatch_of(self.session, self.project, raw)
        return self._mismatches[raw]

    def _delivery(self, stage: Workflow, day: date) -> Blocker | None:
        entry, graph = self.log[stage, day], self.graphs[stage.topic.name]
        if entry.loaded or (entry.version and not entry.idle):
            return None
        if stage.is_day_off(day):
            return "idle", ""
        if any(graph[name].is_due(day) and not self.log[graph[name], day].fresh for name in stage.depends_on):
            return None  # The file may be the work of a download that has yet to run.
        listing = self.listing(stage, day)
        if isinstance(listing, KmsError):
            return None  # The run meets the outage too, which logs it as a failure.
        history = self._reader.history(self.session, (stage, day), entry, self.now)
        if stage in self._states:
            history = replace(history, earlier_state=lambda: self._states[stage])
        seen = source_of(self.project, stage).observe(history, listing, lambda _: UNREAD)
        if seen.state:
            self._states[stage] = seen.state
        if seen.version is None:
            return "late" if seen.is_late else "waiting", seen.waits_for
        return ("idle", "") if seen.version == IDLE else None


def name_first_causes(
    session: Session, project: Project, report: Report, day: date, reader: LogReader
) -> Report:
    """Gives each blocked step its first cause, since the nearest one is of little use: "raw has not loaded"."""
    blocked = [outcome for outcome in report.outcomes.values() if outcome.unmet]
    if not blocked:
        return report
    until, planned = blocked[0].workflow.topic.calendar.last_day(day), {}
    if any(o.unmet not in report.outcomes or report.outcomes[o.unmet].unmet for o in blocked if o.unmet):
        planner = Planner(session, project, project.graphs.values(), until=until, reader=reader)
        planned = {step.step: step for step in planner.steps()}
    outcomes = dict(report.outcomes)
    for outcome in blocked:
        assert outcome.unmet
        nearest, step = report.outcomes.get(outcome.unmet), planned.get(outcome.unmet)
        if nearest and nearest.result != "blocked":
            message = f"{nearest.workflow.name} of {nearest.day} did not load: {nearest.message}"
        elif step and step.can_run:
            first = next(other for other in planned.values() if other.workflow.topic is step.workflow.topic)
            first = first if step.state == "due" and first.day < step.day and first.can_run else step
            message = f"{first.sentence}, and has to run first: kms run {step.workflow.topic.name}"
        else:
            message = (step.cause or step).sentence if step else outcome.message
        outcomes[outcome.step] = replace(outcome, message=message)
    return replace(report, outcomes=outcomes)
