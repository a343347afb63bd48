"""The state of whole topics at one moment: what is open, what holds it up, and the state of each period."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property

from kms_pipeline.alerts.alert import Alert, mark
from kms_pipeline.alerts.diagnosis import (
    Diagnosis,
    Remedy,
    by_first_cause,
    diagnose,
    diagnose_not_repeated,
    link_failures,
    rerun_command,
)
from kms_pipeline.planning.notices import notices
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.planner import Planner
from kms_pipeline.spec.calendar import Calendar, first_day
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import KILLED
from kms_pipeline.state.loaded_steps import LoadedSteps
from kms_pipeline.state.log import Step, read_log
from kms_pipeline.state.ticks import read_ticks
from kms_pipeline.state.topics import paused_topics

_MOST_NAMED = 12
_CORRECTION_FAILED = "a correction failed, and the day stays as it was loaded: "
_LOST = ", because the only change is that some of its files are gone"
RESENT = "the delivery has changed since it was loaded. The new one is archived, and not loaded"


class Situation:
    """It covers the topics that the planner was asked about."""

    def __init__(self, planner: Planner, *, sensors_are_starting: bool = False) -> None:
        self.planner, self.planned = planner, list(planner.steps())
        self.paused = paused_topics(planner.session) & planner.asked
        self.ticks = read_ticks(planner.session)
        self.ticking = {
            name
            for name in planner.asked
            if sensors_are_starting or (name in self.ticks and self.ticks[name].is_recent)
        }
        self.steps = self._diagnose()
        """Each step that has not loaded, is stale, or whose correction has failed."""
        self.causes = by_first_cause(self.steps)

    def _diagnose(self) -> list[Diagnosis]:
        log, automatic = self.planner.log, self.ticking - self.paused
        corrections = {step.step: step for step in self._failed_corrections()}
        steps = link_failures(
            diagnose(step, loaded=log[step.step].loaded, automatic=step.workflow.topic.name in automatic)
            for step in [*self.planned, *corrections.values()]
        )
        # A culprit that was only replayed has no retry state. The first step that names it stands for it.
        firsts: dict[tuple[str, str], Diagnosis] = {}
        for index, step in enumerate(steps):
            if step.step in corrections and not step.cause:
                own = replace(step, reason=_CORRECTION_FAILED + step.reason)
                first = firsts.setdefault((step.workflow.topic.name, step.reason), own)
                steps[index] = own if first is own else replace(step, remedies=(), cause=first)
        return steps

    def _failed_corrections(self) -> list[Planned]:
        """Their periods stay loaded, so the plan does not have them."""
        planner, planned = self.planner, {step.step for step in self.planned}
        return [
            Planned(workflow, day, "failed", retry_state.error or KILLED)
            for (workflow, day), retry_state in sorted(planner.retry_states.items(), key=lambda s: s[1].at)
            if workflow.topic.name in planner.asked
            and (workflow, day) not in planned
            and workflow.is_due(day)
            if retry_state.error or not topic_is_busy(planner.session, workflow.topic.name)
        ]

    def grid(self, graph: Graph, first: date, last: date) -> dict[Step, Diagnosis]:
        """The state of each of the topic's steps in these periods. A step that is not due has none."""
        session, project = self.planner.session, self.planner.project
        cells = {
            step: Diagnosis(*step, entry.status, (entry.version and entry.version.reason) or "")
            for step, entry in read_log(session, graph.values(), first, last).entries.items()
            if entry.loaded
        }
        cells |= {
            step: diagnose_not_repeated(*step) for step in not_repeated(session, project, graph, first, last)
        }
        return cells | {
            s.step: s for s in self.steps if s.workflow.topic is graph.topic and first <= s.day <= last
        }

    def alert_for(self, cause: Diagnosis) -> Alert:
        """Turns one of `causes` into an alert. If it lies in a topic that was not asked about, this one is blocked."""
        held_up = [step for step in self.causes[cause] if step.state == "blocked"]
        topic = cause.workflow.topic
        if topic.name not in self.planner.asked:
            marks: tuple[str, ...] = (mark(*cause.step, topic.name),)
            blocks = _named(held_up[1:], held_up[0].day, [])
            return Alert(*held_up[0].step, "blocked", cause.sentence, cause.remedies, marks, blocks)
        marks = (mark(*cause.step, "late"),) if cause.state == "late" else ()
        if cause.state == "failed":
            # It is sent again only if both the error text and the inputs have changed.
            marks = (mark(*cause.step, "failed", re.sub(r"\d+", "", cause.reason)),)
            if retry_state := self.planner.retry_states.get(cause.step):
                marks += (mark(*cause.step, "failed", retry_state.inputs, retry_state.retryable),)
        later = [
            name for name, graph in self.planner.project.graphs.items() if topic.name in graph.topic.after
        ]
        blocks = _named([step for step in held_up if step.workflow.topic is topic], cause.day, later)
        return Alert(*cause.step, cause.state, cause.reason, cause.remedies, marks, blocks)

    @cached_property
    def open_alerts(self) -> list[Alert]:
        """What has failed, is late or is awaited in these topics, and their notices."""
        causes = [c for c in self.causes if c.workflow.topic.name in self.planner.asked]
        return [*(self.alert_for(c) for c in causes if c.needs_attention or c.remedies), *self.notices()]

    def notices(self) -> list[Alert]:
        """What will not load unless someone acts, although nothing has failed. It lists sources and archive."""
        alerts = self.changed_deliveries()
        for one in notices(self.planner):
            remedy, marks = (
                Remedy(one.advice, one.command),
                (mark(one.workflow, one.day, one.kind, one.text),),
            )
            alerts.append(Alert(one.workflow, one.day, one.kind, one.text, (remedy,), marks))
        return alerts

    def changed_deliveries(self) -> list[Alert]:
        alerts = []
        for stage, day in self.planner.resent():
            observed = self.planner.log[stage, day].observed
            text = RESENT + _LOST * bool(observed and observed.change == "lost parts")
            marks = (mark(stage, day, "resent", observed and observed.etag),)
            remedy = Remedy("To load it", rerun_command(stage, day))
            alerts.append(Alert(stage, day, "resent", text, (remedy,), marks))
        return alerts


def first_shown(calendar: Calendar, start: date, last: date, count: int) -> date:
    """The first of so many periods that end with `last`. Hours are shown and counted by whole days."""
    if calendar.every == "hour":
        days = Calendar("day", calendar.zone)
        return max(start, calendar.period(first_shown(days, first_day(start), first_day(last), count)))
    return start if calendar.distance(start, last) < count else calendar.previous(last, count - 1)


def not_repeated(session: Session, project: Project, graph: Graph, first: date, last: date) -> list[Step]:
    """The loaded steps that do not run again by themselves, and whose input has been loaded again since."""
    readers = [w for w in graph.values() if w.enabled and w.traits.is_external and not w.repeats]
    ran = LoadedSteps(session, graph, first=first, last=last).write_times(readers)
    if not ran:
        return []
    calendar, since = graph.topic.calendar, min(ran.values())
    rewrites: list[tuple[date, datetime, Workflow]] = []
    for source in (graph, *(project.graphs[name] for name in graph.topic.after)):
        theirs = source.topic.calendar
        span = LoadedSteps(session, source, since=since, last=theirs.ended_by(calendar, last))
        inputs = [w for w in source.values() if not w.traits.reads_source and not w.traits.only_checks]
        times = span.write_times(inputs, rewritten=True)
        rewrites += [(calendar.first_after(theirs, day), at, w) for (w, day), at in times.items()]
    rewrites.sort(key=lambda rewrite: rewrite[0])
    found = []
    for reader in readers:
        upstream = graph.upstream[reader.name]
        read = deque(one for one in rewrites if one[2].topic is not graph.topic or one[2].name in upstream)
        tables_changed_at = since  # A table's correction also changes what all later periods have read.
        for day in sorted(day for workflow, day in ran if workflow is reader):
            changed_at = tables_changed_at
            while read and read[0][0] <= day:
                period, at, workflow = read.popleft()
                tables_changed_at = max(tables_changed_at, at if workflow.is_undoable else since)
                changed_at = max(changed_at, tables_changed_at, at if period == day else since)
            found += [(reader, day)] * (changed_at > ran[reader, day])
    return sorted(found, key=lambda step: (step[1], graph.position[step[0].name]))


def not_repeated_alerts(cells: Iterable[Diagnosis]) -> list[Alert]:
    """One alert for each workflow, whose command covers all its periods."""
    periods: dict[Workflow, list[date]] = {}
    for cell in cells:
        if cell.state == "not_repeated":
            periods.setdefault(cell.workflow, []).append(cell.day)
    alerts = []
    for workflow, days in periods.items():
        calendar, runs = workflow.topic.calendar, [[day, day] for day in sorted(days)[:1]]
        for day in sorted(days)[1:]:
            if calendar.next(runs[-1][1]) != day:
                runs.append([day, day])
            runs[-1][1] = day
        for first, last in runs:
            step = diagnose_not_repeated(workflow, last, since=first)
            marks = (mark(workflow, last, "not_repeated"),)
            alerts.append(Alert(*step.step, step.state, step.reason, step.remedies, marks))
    return alerts


def _named(steps: Sequence[Diagnosis], day: date, topics: Sequence[str]) -> str:
    """Names the steps' workflows, and their periods unless that is only `day`."""
    names = list(dict.fromkeys(step.workflow.name for step in steps))
    text = ", ".join(names[:_MOST_NAMED] + [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED))
    if steps and steps[-1].day != day:
        calendar = steps[0].workflow.topic.calendar
        first, last = calendar.label(steps[0].day), calendar.label(steps[-1].day)
        text += f" of {first}" if first == last else f" ({calendar.every}s {first} to {last})"
    if topics:
        text += f"{', and ' * bool(text)}the topic{'s' * (len(topics) > 1)} {', '.join(topics)}"
    return text
