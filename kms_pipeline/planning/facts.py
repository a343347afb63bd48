"""All that a decision depends on, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime

from kms_pipeline.planning.baselines import Baselines, baseline_of
from kms_pipeline.planning.gate import awaited
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.request import Outcome, Request
from kms_pipeline.sources.base import Observation
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.baselines import read_baselines
from kms_pipeline.state.log import Log, Step
from kms_pipeline.state.topics import pruned_before


@dataclass(frozen=True)
class Facts:
    project: Project
    request: Request
    now: datetime
    """The warehouse's time when the run began."""
    mismatches: Mapping[str, KmsError] = field(default_factory=dict)
    """For each table that does not fit its spec, the error that says so."""
    observations: Mapping[Step, Observation] = field(default_factory=dict)
    outcomes: Mapping[Step, Outcome] = field(default_factory=dict)
    """The steps that this run has dealt with so far."""
    log: Log = field(default_factory=Log)
    newest: Mapping[Workflow, date] = field(default_factory=dict)
    """The last period that each workflow has in the warehouse."""
    pruned: Mapping[Workflow, date] = field(default_factory=dict)
    """The period before which a workflow's before-images are gone."""
    baselines: Baselines = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.request.graph

    @property
    def since(self) -> datetime:
        return self.request.since or self.now

    def with_log(self, session: Session, reader: LogReader, first: date) -> "Facts":
        """Reads the log from a period on: of this topic, of those that it waits for, and of those that read it."""
        topic, graphs = self.graph.topic, self.project.graphs
        later = [graph for graph in graphs.values() if topic.name in graph.topic.after]
        workflows = [workflow for graph in (self.graph, *later) for workflow in graph.values()]
        newest = reader.newest(session, workflows)
        last = max(
            [self.request.last_day, *(day for workflow, day in newest.items() if workflow.topic is topic)]
        )
        # A rebuild also needs the periods before a `start` that has moved.
        since = date.min if self.request.rebuild else topic.calendar.previous(first)
        spans = dict.fromkeys(self.graph.values(), (since, date.max))
        for earlier in (graphs[name] for name in topic.after):
            span = awaited(topic, earlier.topic, first)[0], awaited(topic, earlier.topic, max(first, last))[1]
            spans |= dict.fromkeys(earlier.values(), span)
        for graph in later:
            spans |= dict.fromkeys(
                graph.values(), (graph.topic.calendar.first_after(topic.calendar, first), date.max)
            )
        log, baselines = reader.spans(session, spans), read_baselines(session, workflows)
        if self.request.rebuild:
            # What lies before a baseline counts as done, also for a workflow that has joined since.
            firsts = {w: day for w in self.graph.values() if (day := baseline_of(self.graph, baselines, w))}
            kept = {(w, on): e for (w, on), e in log.entries.items() if e.loaded or on >= firsts.get(w, on)}
            log = Log(kept, firsts)
        return replace(
            self, log=log, newest=newest, pruned=pruned_before(session, workflows), baselines=baselines
        )
