"""The work of each kind of workflow, behind one interface."""

from importlib import import_module

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.steps.base import Runnable, Task, Work
from kms_pipeline.steps.hidden_reads import notes_on_hidden_reads
from kms_pipeline.tables.shapes import note_on_changed_spec

__all__ = ["prepare", "run"]


def prepare(work: Work, task: Task) -> None:
    """Creates and alters tables before the load's transaction, so that DDL holds its locks only briefly."""
    workflow, graph = task.workflow, work.graph
    # A table that has had only idle periods so far must exist for the workflows that join it.
    for name in sorted(graph.upstream[workflow.name], key=graph.position.__getitem__):
        if graph[name].enabled and graph[name].traits.is_derived:
            _step(work, graph[name], task).provide()
    _step(work, workflow, task).prepare()


def run(work: Work, task: Task) -> None:
    """Does a step's work, inside the runner's transaction."""
    _step(work, task.workflow, task).run()
    if note := note_on_changed_spec(work.session, *task.step):
        task.notes.append(note)
    task.notes += notes_on_hidden_reads(work, task.workflow)


def _step(work: Work, workflow: Workflow, task: Task) -> Runnable:
    module, _, name = workflow.traits.step.partition(":")
    step: type[Runnable] = getattr(import_module(f"{__name__}.{module}"), name)
    return step(work, task if workflow is task.workflow else Task(workflow, task.day))
