"""What has failed or is late in a topic, with what it blocks and the command that mends it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from kms_pipeline.alerts.warnings import Alert, Kind, mark, run_command
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.planner import Planner
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.state.attempts import KILLED
from kms_pipeline.state.log import Step

_MOST_NAMED = 12


def faults(planner: Planner, graph: Graph, steps: Sequence[Planned]) -> list[tuple[Alert, Planned]]:
    """Each comes with its first cause, which is another topic's step if this one is merely blocked."""
    topic = graph.topic
    causes = {step.step: step for step in steps if step.state in ("failed", "late")}
    blocked: dict[Step, list[Planned]] = defaultdict(list)
    for step in steps:
        if step.cause and step.cause.state in ("failed", "late"):
            causes.setdefault(step.cause.step, step.cause)
            blocked[step.cause.step].append(step)
    found = []
    for cause in causes.values():
        held_up = blocked[cause.step]
        if cause.workflow.topic is topic:
            followers = [name for name, g in planner.project.graphs.items() if topic.name in g.topic.after]
            found.append((_own(planner, cause, _named(held_up, followers)), cause))
        else:
            first, marks = held_up[0], (mark(cause.workflow, cause.day, cause.workflow.topic.name),)
            command = _remedy(cause)
            news = Alert(*first.step, "blocked", cause.sentence, command, marks, _named(held_up[1:], []))
            found.append((news, cause))
    return found + _failed_corrections(planner, graph, {step.step for step in steps})


def _failed_corrections(planner: Planner, graph: Graph, planned: set[Step]) -> list[tuple[Alert, Planned]]:
    """Their days stay loaded, so the plan does not have them."""
    found = []
    for step, retry_state in planner.retry_states.items():
        if step[0].topic is not graph.topic or step in planned or not step[0].is_due(step[1]):
            continue
        if retry_state.error or not topic_is_busy(planner.session, graph.topic.name):
            reason = f"a correction failed, and the day stays as it was loaded: {retry_state.error or KILLED}"
            cause = Planned(*step, "failed", reason)
            found.append((_own(planner, cause, ""), cause))
    return found


def _own(planner: Planner, cause: Planned, blocks: str) -> Alert:
    kind: Kind = "late" if cause.state == "late" else "failed"
    marks = [mark(*cause.step, kind)]
    if kind == "failed":
        # A retry may word its error anew, and a new delivery may meet the old one. Only both are news.
        marks = [mark(*cause.step, kind, re.sub(r"\d+", "", cause.reason))]
        if retry_state := planner.retry_states.get(cause.step):
            marks.append(mark(*cause.step, kind, retry_state.inputs, retry_state.retryable))
    return Alert(*cause.step, kind, cause.reason, _remedy(cause, planner), tuple(marks), blocks)


def _remedy(cause: Planned, planner: Planner | None = None) -> str:
    workflow, day = cause.step
    topic = workflow.topic.name
    if cause.state == "late":
        return f'kms skip {topic}/{workflow.subtopic} --day {day} --reason "never delivered"'
    return run_command(workflow, day) if planner and planner.log[cause.step].loaded else f"kms run {topic}"


def _named(steps: Sequence[Planned], topics: Sequence[str]) -> str:
    names = list(dict.fromkeys(step.workflow.name for step in steps))
    parts = names[:_MOST_NAMED] + [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    text = ", ".join(parts)
    if steps and steps[-1].day > steps[0].day:
        text += f" (days {steps[0].day} to {steps[-1].day})"
    if topics:
        text += f"{', and ' * bool(text)}the topic{'s' * (len(topics) > 1)} {', '.join(topics)}"
    return text
