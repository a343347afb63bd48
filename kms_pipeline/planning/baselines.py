"""Where each workflow's replays and rebuilds begin, and what lies before that. Pure functions."""

from collections.abc import Mapping
from datetime import date

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Graph, Workflow

Baselines = Mapping[Workflow, date]


def baseline_of(graph: Graph, baselines: Baselines, workflow: Workflow) -> date | None:
    """A table's layers share the baseline of its raw. One that `start` has moved past no longer counts."""
    first = baselines.get(graph.layer("raw", workflow) if workflow.is_layer else workflow)
    return first if first and first >= workflow.start else None


def first_period(graph: Graph, baselines: Baselines, workflow: Workflow) -> date:
    return baseline_of(graph, baselines, workflow) or workflow.start


def lacks_baseline(graph: Graph, baselines: Baselines, workflow: Workflow) -> bool:
    """Whether it is a refined table that has yet to derive the rows of its raw's baseline."""
    first = baseline_of(graph, baselines, workflow)
    return (
        bool(first) and workflow.is_layer and workflow.traits.is_derived and baselines.get(workflow) != first
    )


def baseline_error(graph: Graph, baselines: Baselines, workflow: Workflow, day: date) -> KmsError | None:
    """Why a step cannot run, if the reason is a baseline."""
    path = f"{graph.topic.name}/{workflow.subtopic}"
    if lacks_baseline(graph, baselines, workflow):
        return KmsError(f"it lacks the rows of raw's baseline. Run: kms rebuild {path} --yes")
    first = baseline_of(graph, baselines, workflow)
    if first and day < first:
        return KmsError(
            f"{day} lies before the baseline of {first}: the table was adopted then, or its older deliveries have "
            "left the archive (keep_archive_days). Send the corrected rows with a later delivery."
        )
    return too_early(graph, baselines, workflow) if not first else None


def too_early(graph: Graph, baselines: Baselines, workflow: Workflow) -> KmsError | None:
    """A `sql` workflow cannot be worked out for the periods that a pruned table no longer has."""
    if workflow.is_layer or not workflow.is_undoable or baseline_of(graph, baselines, workflow):
        return None
    read = (graph[name] for name in graph.upstream[workflow.name])
    first = max(
        (baselines[other] for other in read if baselines.get(other, date.min) > other.start), default=date.min
    )
    if first <= workflow.start:
        return None
    return KmsError(
        f"{workflow.name} reads a table whose baseline is {first}. Give it 'start: {first}' or later."
    )
