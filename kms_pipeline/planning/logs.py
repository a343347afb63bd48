"""Where planning reads the log: in the warehouse, or in a copy that a dry run carries forward."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from functools import partial

from kms_pipeline.sources.base import History
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state import log as stored
from kms_pipeline.state.log import Entry, Log, Spans, Step
from kms_pipeline.state.versions import SourceState


class LogReader:
    """Reads the warehouse's log."""

    def spans(self, session: Session, spans: Spans) -> Log:
        return stored.read_spans(session, spans)

    def etags(self, session: Session, spans: Spans) -> dict[Workflow, dict[date, str | None]]:
        return stored.read_etags(session, spans)

    def open_periods(self, session: Session, graphs: Iterable[Graph]) -> Log:
        return stored.read_open_log(session, graphs)

    def newest(self, session: Session, workflows: Iterable[Workflow]) -> dict[Workflow, date]:
        return stored.newest_loaded(session, workflows)

    def state_before(self, session: Session, stage: Workflow, day: date) -> SourceState | None:
        return stored.last_source_state_before(session, stage, day)

    def checksums_before(self, session: Session, stage: Workflow, day: date) -> set[str]:
        earlier = self.spans(session, {stage: (stage.start, stage.topic.calendar.previous(day))}).entries
        return {sha256 for e in earlier.values() if e.loaded and e.version for sha256 in e.version.checksums}

    def history(self, session: Session, step: Step, entry: Entry, now: datetime) -> History:
        state = partial(self.state_before, session, *step)
        return History(step[1], entry, now, state, partial(self.checksums_before, session, *step))


class LogCopy(LogReader):
    """The whole log in memory, where a dry run records what would have happened."""

    def __init__(self, session: Session, graphs: Iterable[Graph]) -> None:
        known = list(graphs)
        workflows = [workflow for graph in known for workflow in graph.values()]
        self._entries = stored.read_log(session, workflows, date.min).entries
        self._done_before = {workflow: workflow.start for workflow in workflows if workflow.enabled}
        self._ends: dict[Workflow, date] = {}
        self._resent: set[Step] = set()
        self.record(self._entries)

    def record(self, entries: Mapping[Step, Entry]) -> None:
        for (workflow, day), entry in entries.items():
            self._entries[workflow, day] = entry
            self._ends[workflow] = max(day, self._ends.get(workflow, day))
            (self._resent.add if entry.is_resent else self._resent.discard)((workflow, day))
            if not entry.fresh and workflow.is_due(day):
                self._done_before[workflow] = min(day, self._done_before[workflow])

    def spans(self, session: Session, spans: Spans) -> Log:
        return Log(
            {
                step: entry
                for workflow, span in spans.items()
                for step, entry in self._backwards(workflow, *span)
            }
        )

    def etags(self, session: Session, spans: Spans) -> dict[Workflow, dict[date, str | None]]:
        return {
            workflow: {
                day: entry.etag for (_, day), entry in self._backwards(workflow, *span) if entry.loaded
            }
            for workflow, span in spans.items()
        }

    def open_periods(self, session: Session, graphs: Iterable[Graph]) -> Log:
        log = Log()
        for graph in graphs:
            for workflow in (workflow for workflow in graph.values() if workflow.enabled):
                while (
                    entry := self._entries.get((workflow, day := self._done_before[workflow]))
                ) and entry.fresh:
                    self._done_before[workflow] = graph.topic.calendar.next(day)
                log.done_before[workflow] = day
            firsts = [
                log.done_before[w] for w in graph.values() if w.enabled and w.is_due(log.done_before[w])
            ]
            log.entries.update(
                self.spans(
                    session, dict.fromkeys(graph.values(), (min(firsts), date.max)) if firsts else {}
                ).entries
            )
            log.entries.update(
                {step: self._entries[step] for step in self._resent if step[0].topic is graph.topic}
            )
        return log

    def newest(self, session: Session, workflows: Iterable[Workflow]) -> dict[Workflow, date]:
        found = (
            next((step for step, entry in self._backwards(workflow) if entry.loaded and not entry.idle), None)
            for workflow in workflows
        )
        return dict(step for step in found if step)

    def state_before(self, session: Session, stage: Workflow, day: date) -> SourceState | None:
        earlier = self._backwards(stage, last=stage.topic.calendar.previous(day))
        return next((entry.observed for _, entry in earlier if entry.loaded and entry.observed), None)

    def _backwards(
        self, workflow: Workflow, first: date = date.min, last: date = date.max
    ) -> Iterable[tuple[Step, Entry]]:
        day = min(last, self._ends.get(workflow, date.min))
        while day >= max(first, workflow.topic.start):
            if entry := self._entries.get((workflow, day)):
                yield (workflow, day), entry
            day = workflow.topic.calendar.previous(day)
