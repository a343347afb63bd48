"""Gathers what a plan needs from outside: the log, the sources, past failures and the tables' shapes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta

from kms_pipeline.deliveries.sources import Offer, settled
from kms_pipeline.runner.gate import is_day_off, takes_redelivery
from kms_pipeline.runner.hub_offers import offers_of
from kms_pipeline.runner.plan import Hindrance, Planned, plan
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.topic import days_between
from kms_pipeline.spec.workflows import Graph, Workflow, digest
from kms_pipeline.warehouse.attempts import KILLED, Setback, read_setbacks
from kms_pipeline.warehouse.locks import topic_is_busy
from kms_pipeline.warehouse.log import Step, last_look_before, last_update_of_inputs, read_open_log
from kms_pipeline.warehouse.pins import IDLE, Pin
from kms_pipeline.warehouse.session import Session
from kms_pipeline.warehouse.shapes import ShapeError, pending_changes

Retry = Callable[["Survey", Step, Setback], bool]
"""Whether a step that has failed is to be tried again now."""

_LISTED_AHEAD = timedelta(days=30)


def inputs_of(session: Session, graph: Graph, workflow: Workflow, day: date, stamp: str) -> str:
    """Changes with the spec, the delivery or whatever the step reads, and then retries start afresh."""
    read = None if workflow.kind == "stage" else last_update_of_inputs(session, workflow, day)
    return digest([graph.fingerprint, stamp, read and read.timestamp()])


def never(*_: object) -> bool:
    return False


def back_off(failures: int) -> timedelta:
    """The pause after so many in a row: none after the first, then 1, 4, 16 and at most 60 minutes."""
    return timedelta(minutes=min(4 ** (failures - 2), 60) if failures > 1 else 0)


def with_back_off(survey: "Survey", step: Step, setback: Setback) -> bool:
    """The sensor's rule: at once if the inputs have changed, else a few times for a fault that may pass."""
    workflow, day = step
    stamp = ""
    if workflow.kind == "stage":
        offer = survey.offer(workflow, day)
        stamp = offer.stamp if isinstance(offer, Offer) else ""
    if setback.inputs != inputs_of(
        survey.session, survey.project.graphs[workflow.topic.name], workflow, day, stamp
    ):
        return True
    pause = back_off(setback.tries)
    return (
        setback.may_pass
        and setback.tries <= workflow.topic.retries
        and (not pause or survey.now >= setback.at + pause)
    )


def without_delivery(stage: Workflow, day: date, offer: Offer, now: datetime) -> Pin | Hindrance:
    """What becomes of a day whose delivery is not whole: it is skipped, awaited or late."""
    table, overdue = stage.table, now >= stage.topic.deadline_of(day)
    if not offer.files:
        if "any" in table.days and (overdue or not stage.topic.deadline):
            return IDLE
        if table.missing == "skip" and overdue:
            return Pin(skip="missed", reason="no delivery came by the deadline")
    growing = offer.files and not table.ready
    return "late" if overdue and not growing else "waiting", offer.waits_for or ""


class Survey:
    """One look at these topics. Topics that they run `after` are read too, and count as not asked for."""

    def __init__(
        self,
        session: Session,
        project: Project,
        graphs: Iterable[Graph],
        *,
        until: date | None = None,
        retry: Retry = never,
        now: datetime | None = None,
        patient: bool = False,
        met: Mapping[Step, Hindrance] | None = None,
    ) -> None:
        """A `patient` survey takes a few seconds to see whether a young file still grows.

        `met` is what runs have just met: they know best why their own steps did not load.
        """
        self.session, self.project, self.now = session, project, now or datetime.now(UTC)
        self._retry, self._patient, self._met = retry, patient, met or {}
        self.asked = {graph.topic.name for graph in graphs}
        needed = set(self.asked)
        for name, graph in reversed(project.graphs.items()):
            needed.update(graph.topic.after if name in needed else ())
        self.graphs = {name: graph for name, graph in project.graphs.items() if name in needed}
        self.last_days = {
            name: min(g.topic.last_due_day(self.now), until or date.max) for name, g in self.graphs.items()
        }
        self.log = read_open_log(session, self.graphs.values())
        self.setbacks = read_setbacks(session, self.graphs.values())
        self._offers: dict[Step, Offer | KmsError] = {}
        self._misfits: dict[Workflow, str | None] = {}

    def steps(self) -> Iterator[Planned]:
        """Lazily: a source is listed only when the plan gets to it."""
        planned = plan(self.graphs, self.log, self.last_days, self._hindrance)
        return (step for step in planned if step.workflow.topic.name in self.asked)

    def resent(self) -> list[Step]:
        """The loaded days whose source holds other bytes by now, and that wait to be asked for."""
        return sorted(
            (
                (stage, day)
                for (stage, day), entry in self.log.entries.items()
                if stage.topic.name in self.asked and entry.loaded and entry.look and entry.look.resent
                if not takes_redelivery(self.graphs[stage.topic.name], self.log, stage, day)
            ),
            key=lambda step: step[1],
        )

    def offer(self, stage: Workflow, day: date) -> Offer | KmsError:
        if (stage, day) not in self._offers:
            days = days_between(day, max(day, min(day + _LISTED_AHEAD, self.last_days[stage.topic.name])))
            try:
                offers = offers_of(self.project, stage, days)
                offers = settled(self.project, stage.topic, stage.table, offers) if self._patient else offers
                self._offers |= {(stage, found): offer for found, offer in offers.items()}
            except KmsError as error:
                self._offers |= dict.fromkeys(((stage, other) for other in days), error)
        return self._offers[stage, day]

    def _hindrance(self, workflow: Workflow, day: date) -> Hindrance | None:
        topic, setback = workflow.topic.name, self.setbacks.get((workflow, day))
        if (workflow, day) in self._met:
            return self._met[workflow, day]
        if setback and setback.error is None and topic_is_busy(self.session, topic):
            return "running", ""
        if setback and not (topic in self.asked and self._retry(self, (workflow, day), setback)):
            return "failed", setback.error or KILLED
        if workflow.kind in ("stage", "raw") and (misfit := self._misfit(workflow)):
            return "failed", misfit
        found = self._delivery(workflow, day) if workflow.kind == "stage" else None
        if topic not in self.asked and (not found or found[0] == "idle"):
            return "pending", f"run its topic with: kms run {topic}"
        return found

    def _misfit(self, workflow: Workflow) -> str | None:
        raw = self.graphs[workflow.topic.name].layer("raw", workflow)
        if raw not in self._misfits:
            problems = pending_changes(self.session, raw, self.project.settings.undo_days).problems
            self._misfits[raw] = str(ShapeError(raw, problems)) if problems else None
        return self._misfits[raw]

    def _delivery(self, stage: Workflow, day: date) -> Hindrance | None:
        entry, graph = self.log[stage, day], self.graphs[stage.topic.name]
        if entry.loaded or (entry.pin and not entry.idle):
            return None
        if is_day_off(stage, day):
            return "idle", ""
        if any(graph[name].is_due(day) and not self.log[graph[name], day].fresh for name in stage.depends_on):
            return None  # The file may be the work of a download that has yet to run.
        offer = self.offer(stage, day)
        if isinstance(offer, KmsError) or not offer.waits_for:
            return None  # The run meets the outage too, which logs it as a failure.
        if stage.table.is_reference_file and not offer.files and last_look_before(self.session, stage, day):
            return None
        fate = without_delivery(stage, day, offer, self.now)
        if isinstance(fate, Pin):
            return ("idle", "") if fate == IDLE else None
        return fate
