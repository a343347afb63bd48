"""The kinds of source."""

from kms_pipeline.sources.base import Source
from kms_pipeline.sources.fetch import FetchSource
from kms_pipeline.sources.files import FileSource
from kms_pipeline.sources.hub import HubSource
from kms_pipeline.sources.numbered import NumberedSource
from kms_pipeline.sources.query import QuerySource
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow

# The first that feeds a table is its source.
KINDS: list[type[Source]] = [HubSource, QuerySource, FetchSource, NumberedSource, FileSource]


def source_of(project: Project, stage: Workflow) -> Source:
    return next(kind for kind in KINDS if kind.feeds(stage))(project, stage)


def sources_of(project: Project, graph: Graph) -> list[Source]:
    """The sources of a topic's enabled tables."""
    stages = (graph[f"stage/{table}"] for table in graph.topic.tables)
    return [source_of(project, stage) for stage in stages if stage.enabled]
