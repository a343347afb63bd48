"""The texts with which runs and ticks say what has not loaded, and what a correction did."""

from collections.abc import Sequence
from datetime import date

from kms_pipeline.alerts.diagnosis import Diagnosis, diagnose, link_failures, rerun_command
from kms_pipeline.planning.request import Correction, Outcome
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.state.log import Step

_LISTED = 10


def failure_text(problems: Sequence[Outcome]) -> str:
    """Gives each first cause once, with its remedies, and then names the steps that it holds up."""
    causes: dict[str, Diagnosis] = {}
    held_up = []
    for step in link_failures(map(diagnose, sorted(problems, key=lambda o: (o.result == "blocked", o.day)))):
        follows = step.cause or (step.state == "blocked" and any(reason in step.reason for reason in causes))
        if follows or causes.setdefault(step.reason, step) is not step:
            held_up.append(step.step)
    lines = [
        step.describe("dagster").removeprefix(f"{step.workflow.topic.name}/") for step in causes.values()
    ]
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"There are {len(lines) - _LISTED:,} more causes. See: kms status"]
    return "\n".join(lines + [f"Not loaded either: {_listed(held_up)}."] * bool(held_up))


def changed_delivery_text(graph: Graph, stage: Workflow, day: date) -> str:
    topic = graph.topic
    layers = [f"{topic.name}/{w.name}" for w in graph.values() if w.is_layer and w.subtopic == stage.subtopic]
    return (
        f"The delivery of {topic.name}/{stage.subtopic} for {topic.calendar.label(day)} has changed since it was "
        f"loaded. To load the new one, materialize {', '.join(layers)} together, or run: {rerun_command(stage, day)}"
    )


def correction_text(correction: Correction) -> str:
    """It is empty if steps have only loaded for the first time."""
    rows = sum((correction.changed_rows or {}).values())
    replayed = f"A correction replayed {_counted(len(correction.replayed), 'step')}."
    sentences = [] if correction.is_late else [replayed, f"{_counted(rows, 'row')} came out differently."]
    for heading, steps in [("Stale now", correction.stale), ("Not repeated", correction.not_repeated)]:
        sentences += [f"{heading}: {_listed(steps)}."] * bool(steps)
    return " ".join(sentences)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(steps: Sequence[Step]) -> str:
    names = [f"{w.topic.name}/{w.name} of {w.topic.calendar.label(day)}" for w, day in steps[:_LISTED]]
    return ", ".join(names) + f" and {len(steps) - _LISTED:,} more" * (len(steps) > _LISTED)
