"""What has failed or is late in a topic, with what it blocks and the command that mends it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from kms_pipeline.quality.news import Kind, News, mark, run_command
from kms_pipeline.runner.plan import Planned
from kms_pipeline.runner.survey import Survey
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.warehouse.attempts import KILLED
from kms_pipeline.warehouse.locks import topic_is_busy
from kms_pipeline.warehouse.log import Step

_MOST_NAMED = 12


def faults(survey: Survey, graph: Graph, steps: Sequence[Planned]) -> list[tuple[News, Planned]]:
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
            followers = [name for name, g in survey.project.graphs.items() if topic.name in g.topic.after]
            found.append((_own(survey, cause, _named(held_up, followers)), cause))
        else:
            first, marks = held_up[0], (mark(cause.workflow, cause.day, cause.workflow.topic.name),)
            command = _remedy(cause)
            news = News(*first.step, "blocked", cause.sentence, command, marks, _named(held_up[1:], []))
            found.append((news, cause))
    return found + _failed_corrections(survey, graph, {step.step for step in steps})


def _failed_corrections(survey: Survey, graph: Graph, planned: set[Step]) -> list[tuple[News, Planned]]:
    """Their days stay loaded, so the plan does not have them."""
    found = []
    for step, setback in survey.setbacks.items():
        if step[0].topic is not graph.topic or step in planned or not step[0].is_due(step[1]):
            continue
        if setback.error or not topic_is_busy(survey.session, graph.topic.name):
            reason = f"a correction failed, and the day stays as it was loaded: {setback.error or KILLED}"
            cause = Planned(*step, "failed", reason)
            found.append((_own(survey, cause, ""), cause))
    return found


def _own(survey: Survey, cause: Planned, blocks: str) -> News:
    kind: Kind = "late" if cause.state == "late" else "failed"
    marks = [mark(*cause.step, kind)]
    if kind == "failed":
        # A retry may word its error anew, and a new delivery may meet the old one. Only both are news.
        marks = [mark(*cause.step, kind, re.sub(r"\d+", "", cause.reason))]
        if setback := survey.setbacks.get(cause.step):
            marks.append(mark(*cause.step, kind, setback.inputs, setback.may_pass))
    return News(*cause.step, kind, cause.reason, _remedy(cause, survey), tuple(marks), blocks)


def _remedy(cause: Planned, survey: Survey | None = None) -> str:
    workflow, day = cause.step
    topic = workflow.topic.name
    if cause.state == "late":
        return f'kms skip {topic}/{workflow.subtopic} --day {day} --reason "never delivered"'
    return run_command(workflow, day) if survey and survey.log[cause.step].loaded else f"kms run {topic}"


def _named(steps: Sequence[Planned], topics: Sequence[str]) -> str:
    names = list(dict.fromkeys(step.workflow.name for step in steps))
    parts = names[:_MOST_NAMED] + [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    text = ", ".join(parts)
    if steps and steps[-1].day > steps[0].day:
        text += f" (days {steps[0].day} to {steps[-1].day})"
    if topics:
        text += f"{', and ' * bool(text)}the topic{'s' * (len(topics) > 1)} {', '.join(topics)}"
    return text
