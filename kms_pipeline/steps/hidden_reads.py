"""Finds the tables that a workflow's SQL reads through users' views, which the spec alone cannot show."""

from collections.abc import Iterator

from kms_pipeline.spec.reads import mentioned
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.steps.base import Work
from kms_pipeline.tables.user_objects import has_query, names_in, tables_behind_views


def notes_on_hidden_reads(work: Work, workflow: Workflow) -> Iterator[str]:
    """A sentence for each such table that the workflow does not wait for."""
    topic, sql = workflow.topic, work.graph.sql.get(workflow.name, "")
    if not has_query(sql):
        return
    for view, table in tables_behind_views(work.session, names_in(sql)):
        for read in mentioned(table):
            other = work.project.graphs.get(read.topic)
            writer = other and read.writer(other.topic)
            if read.topic == topic.name:
                is_ordered = writer in (workflow.name, *work.graph.upstream[workflow.name])
                remedy = f"Add {writer} to 'depends_on'"
            else:
                is_ordered, remedy = read.topic in topic.after, f"Add {read.topic} to 'after'"
            if writer and not is_ordered:
                yield f"It reads {read} through the view {view}, and is not ordered after that table. {remedy}."
