"""Whether a step that is asked for has anything to do, and with which delivery."""

from datetime import UTC, date, datetime

from kms_pipeline.deliveries.sources import Offer, find, settled
from kms_pipeline.runner.gate import has_reached_raw, is_day_off, is_idle, takes_redelivery
from kms_pipeline.runner.hub_offers import offers_of
from kms_pipeline.runner.hub_pull import pull
from kms_pipeline.runner.load import Load, Task
from kms_pipeline.runner.request import Request
from kms_pipeline.runner.survey import without_delivery
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.warehouse.entries import write_look
from kms_pipeline.warehouse.log import Entry, Log, last_look_before, newest_loaded
from kms_pipeline.warehouse.pins import IDLE, UNCHANGED, UNSEEN, Look, Pin
from kms_pipeline.warehouse.session import Session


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


def task_for(load: Load, log: Log, workflow: Workflow, day: date, pin: Pin | None = None) -> Task:
    """Raw takes its pin from stage, unless one is given, and refined from raw."""
    graph, entry = load.graph, log[workflow, day]
    if pin is None and workflow.is_layer:
        source = log[graph.layer("stage" if workflow.kind == "raw" else "raw", workflow), day]
        pin = IDLE if is_idle(graph, log, workflow, day) else None if source.idle else source.pin
    asked = load.request.accept and is_asked(load, log, workflow, day)
    task = Task(workflow, day, pin, entry.look, accepted=asked or (entry.accepted and entry.pin == pin))
    if workflow.kind == "raw" and pin != IDLE:
        stage = graph.layer("stage", workflow)
        if log[stage, day].pin == pin and log[stage, day].fingerprint != stage.fingerprint:
            task.staging = task_for(load, log, stage, day, pin)
    return task


def has_work(load: Load, entry: Entry, task: Task) -> bool:
    return entry.pin != task.pin or runs_again(load.request, load.since, entry, task.workflow)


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
    pin, look = load.chosen[stage, day]
    entry = log[stage, day]
    task = task_for(load, log, stage, day, pin)
    task.look = look
    if look and look != entry.look and not has_work(load, entry, task):
        write_look(session, stage, day, look, replacing=entry.look)
    return task


def _choose(load: Load, session: Session, log: Log, stage: Workflow, day: date) -> tuple[Pin, Look | None]:
    request, entry = load.request, log[stage, day]
    pinned = None if entry.idle else entry.pin
    if request.skip is not None:
        return Pin(skip="asked", reason=request.skip), glance(load, stage, day)
    if request.file:
        part = load.archive.store_file(stage.topic.name, stage.subtopic, day, request.file)
        return Pin((part,), full=request.full), glance(load, stage, day)
    if is_day_off(stage, day):
        return pinned or IDLE, entry.look
    if stage.topic.hub_of(stage.table):
        return entry.pin or _pull(load, session, stage, day), None
    if stage.table.query:
        return _fetch(load, session, log, stage, day), None
    if entry.pin and not looks_again(request, session, log, stage, day):
        return entry.pin, entry.look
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


def _look(load: Load, session: Session, log: Log, stage: Workflow, day: date) -> tuple[Pin, Look | None]:
    entry = log[stage, day]
    pinned = None if entry.idle else entry.pin
    earlier = last_look_before(session, stage, day) if stage.table.is_reference_file else None
    offer = _offer(load, stage, day)
    if offer.waits_for:
        if pinned and (not offer.files or stage.table.ready):
            withdrawn = entry.look and entry.look.resent
            return pinned, entry.look and Look(entry.look.checksums) if withdrawn else entry.look
        if earlier and not offer.files:
            return UNCHANGED, earlier
        return _without(stage, day, offer), None
    last = entry.look
    if pinned and last and day != load.request.day and last.stamp == offer.stamp and not last.resent:
        return pinned, last
    if not pinned and earlier and earlier.stamp == offer.stamp and not earlier.resent:
        return UNCHANGED, earlier
    if not entry.loaded:
        load.begin(session, stage, day, offer.stamp)
    parts = load.archive.store(stage.topic.name, stage.subtopic, day, offer)
    look = Look(Pin(parts).checksums, offer.stamp)
    if pinned and last and (last.checksums == look.checksums or last == UNSEEN):
        return pinned, look
    return UNCHANGED if earlier and earlier.checksums == look.checksums else Pin(parts), look


def _fetch(load: Load, session: Session, log: Log, stage: Workflow, day: date) -> Pin:
    from kms_pipeline.deliveries.query import fetch

    request, entry = load.request, log[stage, day]
    refetch = request.refetch and day >= request.day  # A series has fetched its earlier days already.
    if entry.pin and not entry.idle and not (refetch and (entry.updated or load.since) <= load.since):
        return entry.pin
    load.begin(session, stage, day, stamp_of(load, stage, day))
    return Pin((fetch(load.project, stage.topic, stage.subtopic, day, stage.timeout),))


def _pull(load: Load, session: Session, stage: Workflow, day: date) -> Pin:
    offer = offers_of(load.project, stage, [day])[day]
    if offer.waits_for:
        return _without(stage, day, offer)
    load.begin(session, stage, day, offer.stamp)
    return pull(load.project, session, stage, day)


def _without(stage: Workflow, day: date, offer: Offer) -> Pin:
    fate = without_delivery(stage, day, offer, datetime.now(UTC))
    if not isinstance(fate, Pin):
        raise NotThere(fate[1], late=fate[0] == "late")
    return fate


def glance(load: Load, stage: Workflow, day: date) -> Look:
    """What the source holds while it is overruled, so that a later look can tell whether that has changed."""
    try:
        offer = find(load.project, stage.topic, stage.table, [day])[day]
        parts = load.archive.store(stage.topic.name, stage.subtopic, day, offer) if offer.files else ()
    except KmsError:
        return UNSEEN  # A repair must work while the source is down.
    return Look(Pin(parts).checksums, offer.stamp)


def _offer(load: Load, stage: Workflow, day: date) -> Offer:
    offers = find(load.project, stage.topic, stage.table, [day])
    return settled(load.project, stage.topic, stage.table, offers)[day]


def stamp_of(load: Load, stage: Workflow, day: date) -> str:
    """As the sensor will see it when it asks whether the delivery has changed since a failure."""
    if stage.kind != "stage":
        return ""
    try:
        return offers_of(load.project, stage, [day])[day].stamp
    except KmsError:
        return ""
