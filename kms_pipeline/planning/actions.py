"""What one step would load, and whether that is any work. Pure functions."""

from dataclasses import dataclass, field, replace
from datetime import date

from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.gate import has_reached_raw, is_idle, takes_redelivery
from kms_pipeline.sources.base import Observation
from kms_pipeline.sources.kinds import source_of
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.log import Entry, Log, Status, Step
from kms_pipeline.state.versions import IDLE, InputVersion, SourceState


@dataclass(frozen=True)
class Action:
    """A step that is to run, with what it will log."""

    workflow: Workflow
    day: date
    version: InputVersion | None = None
    accepted: bool = False
    staging: "Action | None" = None
    """For raw, the stage action that shares its transaction."""
    observed: SourceState | None = field(default=None, compare=False)
    stays_stale: bool = field(default=False, compare=False)

    @property
    def step(self) -> Step:
        return self.workflow, self.day

    @property
    def with_staging(self) -> list["Action"]:
        return [self.staging, self] if self.staging else [self]

    @property
    def entry(self) -> Entry:
        """What the log says once it has run."""
        skipped = self.version is not None and self.version.skip is not None
        status: Status = "stale" if self.stays_stale else "skipped" if skipped else "success"
        return Entry(status, self.version, self.observed, self.accepted, self.workflow.fingerprint)


def is_asked(facts: Facts, step: Step) -> bool:
    """To ask for raw is to ask for the delivery as it is now, and so also for a stage that has run."""
    request, (workflow, day) = facts.request, step
    if workflow.traits.reads_source and not request.unattended and facts.log[step].loaded:
        return step in request.steps or (facts.graph.layer("raw", workflow), day) in request.steps
    return step in request.steps


def action_for(facts: Facts, log: Log, step: Step, version: InputVersion | None = None) -> Action:
    """Raw takes its input version from stage, unless one is given, and refined from raw."""
    graph, (workflow, day), entry = facts.graph, step, log[step]
    if version is None and workflow.traits.prior_layer:
        source = log[graph.layer(workflow.traits.prior_layer, workflow), day]
        version = IDLE if is_idle(graph, log, workflow, day) else None if source.idle else source.version
    accepted = (facts.request.accept and is_asked(facts, step)) or (
        entry.accepted and entry.version == version
    )
    staging = None
    if workflow.traits.loads_delivery and version != IDLE:
        stage = graph.layer("stage", workflow)
        if log[stage, day].version == version and log[stage, day].fingerprint != stage.fingerprint:
            staging = action_for(facts, log, (stage, day), version)
    return Action(workflow, day, version, accepted, staging, entry.observed)


def stage_action(facts: Facts, log: Log, step: Step, observation: Observation) -> Action:
    return replace(action_for(facts, log, step, observation.version), observed=observation.state)


def has_work(facts: Facts, entry: Entry, action: Action) -> bool:
    if entry.version != action.version or not entry.fresh:
        return True
    if entry.idle:
        return False
    forced = (facts.request.force or facts.request.picks_custom_code) and _is_from_before(facts, entry)
    return forced or entry.fingerprint != action.workflow.fingerprint


def observation_of(facts: Facts, step: Step) -> Observation | None:
    """What a stage step would load. None if its source has to be observed first."""
    request, (stage, day), entry = facts.request, step, facts.log[step]
    if step in facts.observations or request.overrules_source:
        return facts.observations.get(step)
    if stage.is_day_off(day):
        return Observation(entry.version or IDLE, entry.observed)
    return (
        Observation(entry.version, entry.observed)
        if entry.version and not _reads_again(facts, step)
        else None
    )


def _reads_again(facts: Facts, step: Step) -> bool:
    """Whether a period that has an input version asks its source again."""
    request, (stage, day), entry = facts.request, step, facts.log[step]
    source = source_of(facts.project, stage)
    if source.reads_again == "never":
        return False
    if source.reads_again == "on refetch":
        # The earlier periods of a series have been fetched by their own runs.
        return entry.idle or (request.refetch and day >= request.day and _is_from_before(facts, entry))
    if request.unattended and entry.loaded and not entry.idle:
        return takes_redelivery(facts.graph, facts.log, stage, day)
    if not source.is_overwritten(day):
        return True
    # Today's reference file says nothing about an earlier period.
    return entry.loaded and (
        not has_reached_raw(facts.graph, facts.log, stage, day) or facts.newest.get(stage) == day
    )


def _is_from_before(facts: Facts, entry: Entry) -> bool:
    """Whether the step last ran before this series of runs began."""
    return entry.updated is None or entry.updated < facts.since
