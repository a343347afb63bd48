"""All that a decision depends on, as one value."""

from collections.abc import Iterable, Mapping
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
from kms_pipeline.state.log import Log, Step
from kms_pipeline.state.topics import marked_periods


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

    def with_log(
        self, session: Session, reader: LogReader, first: date, *, around: Workflow | None = None
    ) -> "Facts":
        """Reads the log from a period on: of this topic, of those that it waits for, and of those that read it.

        With `around`, the topic's workflows that have nothing to do with that one keep what was read before.
        Only `prior_day` asks about those, and only a rewind takes a period from them, which takes it from all.
        """
        topic, graphs = self.graph.topic, self.project.graphs
        own = _related(self.graph, around) if around else list(self.graph.values())
        later = [graph for graph in graphs.values() if topic.name in graph.topic.after]
        workflows = [*own, *(workflow for graph in later for workflow in graph.values())]
        unread = set(self.graph.values()).difference(own)

        def kept(periods: Mapping[Workflow, date]) -> dict[Workflow, date]:
            return {workflow: day for workflow, day in periods.items() if workflow in unread}

        newest = kept(self.newest) | reader.newest(session, workflows)
        last = max(
            [self.request.last_day, *(day for workflow, day in newest.items() if workflow.topic is topic)]
        )
        # A rebuild also needs the periods before a `start` that has moved.
        since = date.min if self.request.rebuild else topic.calendar.previous(first)
        spans = dict.fromkeys(own, (since, date.max))
        for earlier in (graphs[name] for name in topic.after):
            span = awaited(topic, earlier.topic, first)[0], awaited(topic, earlier.topic, max(first, last))[1]
            spans |= dict.fromkeys(earlier.values(), span)
        for graph in later:
            spans |= dict.fromkeys(
                graph.values(), (graph.topic.calendar.first_after(topic.calendar, first), date.max)
            )
        log = reader.spans(session, spans)
        log.entries.update({step: entry for step, entry in self.log.entries.items() if step[0] in unread})
        pruned, baselines = marked_periods(session, workflows, "undo_from", "baseline")
        pruned, baselines = kept(self.pruned) | pruned, kept(self.baselines) | baselines
        if self.request.rebuild:
            # What lies before a baseline counts as done, also for a workflow that has joined since.
            firsts = {w: day for w in self.graph.values() if (day := baseline_of(self.graph, baselines, w))}
            done = {(w, on): e for (w, on), e in log.entries.items() if e.loaded or on >= firsts.get(w, on)}
            log = Log(done, firsts)
        return replace(self, log=log, newest=newest, pruned=pruned, baselines=baselines)


def _related(graph: Graph, workflow: Workflow) -> list[Workflow]:
    """Its group with the stages, all that those depend on, and all that read them, again with their groups."""

    def with_groups(workflows: Iterable[Workflow]) -> set[str]:
        members = (graph.layer("raw", w) if w.traits.reads_source else w for w in workflows)
        groups = {group[0]: group for w in members for group in [graph.group(w) if w.is_undoable else (w,)]}
        tied = [member for group in groups.values() for member in group]
        return {w.name for w in (*tied, *(graph.layer("stage", w) for w in tied if w.is_layer))}

    core = with_groups([workflow])
    readers = (graph[name] for name, upstream in graph.upstream.items() if not core.isdisjoint(upstream))
    names = core.union(with_groups(readers), *(graph.upstream[name] for name in core))
    return [graph[name] for name in sorted(names)]
