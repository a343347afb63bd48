"""Whether a step that is asked for has anything to do, and with which delivery."""

from datetime import UTC, date, datetime

from kms_pipeline.hub.pull import pull
from kms_pipeline.planning.gate import has_reached_raw, is_idle, takes_redelivery
from kms_pipeline.planning.planner import without_delivery
from kms_pipeline.planning.request import Request
from kms_pipeline.runner.load import Load
from kms_pipeline.sources.hub import listings_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import write_source_state
from kms_pipeline.state.log import Entry, Log, last_source_state_before, newest_loaded
from kms_pipeline.state.versions import IDLE, UNCHANGED, UNSEEN, InputVersion, SourceState
from kms_pipeline.steps.base import Task
from kms_pipeline.storage.listing import Listing, find, settled


class NotThere(Exception):
    """The delivery is awaited or late, which is no failure."""

    def __init__(self, reason: str, *, late: bool) -> None:
        super().__init__(reason)
        self.late = late


def is_asked(load: Load, log: Log, workflow: Workflow, day: date) -> bool:
    """Whoever asks for raw means the delivery as it is now, and so asks for a stage that has run."""
    request = load.request
    if workflow.kind == "stage" and not request.unattended and log[workflow, day].loaded:
        return not request.steps.isdisjoint([(workflow, day), (load.graph.layer("raw", workflow), day)])
    return (workflow, day) in request.steps


def task_for(
    load: Load, log: Log, workflow: Workflow, day: date, version: InputVersion | None = None
) -> Task:
    """Raw takes its pin from stage, unless one is given, and refined from raw."""
    graph, entry = load.graph, log[workflow, day]
    if version is None and workflow.is_layer:
        source = log[graph.layer("stage" if workflow.kind == "raw" else "raw", workflow), day]
        version = IDLE if is_idle(graph, log, workflow, day) else None if source.idle else source.version
    asked = load.request.accept and is_asked(load, log, workflow, day)
    task = Task(
        workflow,
        day,
        version,
        entry.observed,
        accepted=asked or (entry.accepted and entry.version == version),
    )
    if workflow.kind == "raw" and version != IDLE:
        stage = graph.layer("stage", workflow)
        if log[stage, day].version == version and log[stage, day].fingerprint != stage.fingerprint:
            task.staging = task_for(load, log, stage, day, version)
    return task


def has_work(load: Load, entry: Entry, task: Task) -> bool:
    return entry.version != task.version or runs_again(load.request, load.since, entry, task.workflow)


def runs_again(request: Request, since: datetime, entry: Entry, workflow: Workflow) -> bool:
    """Whether a step has work although its delivery is the same."""
    if not entry.fresh:
        return True
    if entry.idle:
        return False
    forced = (request.force or request.picks_custom_code) and (entry.updated is None or entry.updated < since)
    return forced or entry.fingerprint != workflow.fingerprint


def stage_task(load: Load, session: Session, log: Log, stage: Workflow, day: date) -> Task:
    """Looks at the source, and archives what is new there. Raises NotThere."""
    if (stage, day) not in load.chosen:
        load.chosen[stage, day] = _choose(load, session, log, stage, day)
    version, observed = load.chosen[stage, day]
    entry = log[stage, day]
    task = task_for(load, log, stage, day, version)
    task.observed = observed
    if observed and observed != entry.observed and not has_work(load, entry, task):
        write_source_state(session, stage, day, observed, replacing=entry.observed)
    return task


def _choose(
    load: Load, session: Session, log: Log, stage: Workflow, day: date
) -> tuple[InputVersion, SourceState | None]:
    request, entry = load.request, log[stage, day]
    pinned = None if entry.idle else entry.version
    if request.skip is not None:
        return InputVersion(skip="asked", reason=request.skip), glance(load, stage, day)
    if request.file:
        part = load.archive.store_file(stage.topic.name, stage.subtopic, day, request.file)
        return InputVersion((part,), full=request.full), glance(load, stage, day)
    if stage.is_day_off(day):
        return pinned or IDLE, entry.observed
    if stage.topic.hub_of(stage.table):
        return entry.version or _pull(load, session, stage, day), None
    if stage.table.query:
        return _fetch(load, session, log, stage, day), None
    if entry.version and not looks_again(request, session, log, stage, day):
        return entry.version, entry.observed
    return _look(load, session, log, stage, day)


def looks_again(request: Request, session: Session, log: Log, stage: Workflow, day: date) -> bool:
    """For a day that has a pin. Today's reference file says nothing about an earlier day."""
    entry = log[stage, day]
    if request.unattended and entry.loaded and not entry.idle:
        return takes_redelivery(request.graph, log, stage, day)
    if not stage.table.is_reference_file:
        return True
    if not entry.loaded:
        return False
    return (
        not has_reached_raw(request.graph, log, stage, day)
        or newest_loaded(session, [stage]).get(stage) == day
    )


def _look(
    load: Load, session: Session, log: Log, stage: Workflow, day: date
) -> tuple[InputVersion, SourceState | None]:
    entry = log[stage, day]
    pinned = None if entry.idle else entry.version
    earlier = last_source_state_before(session, stage, day) if stage.table.is_reference_file else None
    listing = _listing(load, stage, day)
    if listing.waits_for:
        if pinned and (not listing.files or stage.table.ready):
            withdrawn = entry.observed and entry.observed.resent
            return pinned, entry.observed and SourceState(
                entry.observed.checksums
            ) if withdrawn else entry.observed
        if earlier and not listing.files:
            return UNCHANGED, earlier
        return _without(stage, day, listing), None
    last = entry.observed
    if pinned and last and day != load.request.day and last.etag == listing.etag and not last.resent:
        return pinned, last
    if not pinned and earlier and earlier.etag == listing.etag and not earlier.resent:
        return UNCHANGED, earlier
    if not entry.loaded:
        load.begin(session, stage, day, listing.etag)
    parts = load.archive.store(stage.topic.name, stage.subtopic, day, listing)
    observed = SourceState(InputVersion(parts).checksums, listing.etag)
    if pinned and last and (last.checksums == observed.checksums or last == UNSEEN):
        return pinned, observed
    return UNCHANGED if earlier and earlier.checksums == observed.checksums else InputVersion(parts), observed


def _fetch(load: Load, session: Session, log: Log, stage: Workflow, day: date) -> InputVersion:
    from kms_pipeline.sources.database import fetch

    request, entry = load.request, log[stage, day]
    refetch = request.refetch and day >= request.day  # A series has fetched its earlier days already.
    if entry.version and not entry.idle and not (refetch and (entry.updated or load.since) <= load.since):
        return entry.version
    load.begin(session, stage, day, etag_of(load, stage, day))
    return InputVersion((fetch(load.project, stage.topic, stage.subtopic, day, stage.timeout),))


def _pull(load: Load, session: Session, stage: Workflow, day: date) -> InputVersion:
    listing = listings_of(load.project, stage, [day])[day]
    if listing.waits_for:
        return _without(stage, day, listing)
    load.begin(session, stage, day, listing.etag)
    return pull(load.project, session, stage, day)


def _without(stage: Workflow, day: date, listing: Listing) -> InputVersion:
    disposition = without_delivery(stage, day, listing, datetime.now(UTC))
    if not isinstance(disposition, InputVersion):
        raise NotThere(disposition[1], late=disposition[0] == "late")
    return disposition


def glance(load: Load, stage: Workflow, day: date) -> SourceState:
    """What the source holds while it is overruled, so that a later look can tell whether that has changed."""
    try:
        listing = find(load.project, stage.topic, stage.table, [day])[day]
        parts = load.archive.store(stage.topic.name, stage.subtopic, day, listing) if listing.files else ()
    except KmsError:
        return UNSEEN  # A repair must work while the source is down.
    return SourceState(InputVersion(parts).checksums, listing.etag)


def _listing(load: Load, stage: Workflow, day: date) -> Listing:
    listings = find(load.project, stage.topic, stage.table, [day])
    return settled(load.project, stage.topic, stage.table, listings)[day]


def etag_of(load: Load, stage: Workflow, day: date) -> str:
    """As the sensor will see it when it asks whether the delivery has changed since a failure."""
    if stage.kind != "stage":
        return ""
    try:
        return listings_of(load.project, stage, [day])[day].etag
    except KmsError:
        return ""
