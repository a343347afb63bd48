"""Connections to a hub, for its owner and for its instances."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from kms_pipeline.hub.batches import Batches
from kms_pipeline.hub.migrations import check_format
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session, StatementError


def pulling_stages(graph: Graph) -> list[Workflow]:
    """The workflows that pull from a hub. A table comes after those that it references."""
    return [one for one in graph.values() if one.traits.reads_source and graph.topic.hub_of(one.table)]


@contextmanager
def hub_session(project: Project, url: str | None) -> Iterator[Session]:
    """Without a URL, it connects to the project's warehouse."""
    settings = project.settings.model_copy(update={"warehouse": url}) if url else project.settings
    with closing(Warehouse(replace(project, settings=settings))) as server, ExitStack() as stack:
        try:
            session = stack.enter_context(server.session())
        except KmsError as error:
            if not url:
                raise
            message = str(error).partition(" (KMS_WAREHOUSE_URL")[0].replace(" warehouse", " hub", 1)
            raise type(error)(message) from None
        yield session


@contextmanager
def batches_of(project: Project, stage: Workflow, timeout: float | None = None) -> Iterator[Batches]:
    source = stage.topic.hub_of(stage.table)
    assert source
    with hub_session(project, source.hub) as session, session.time_limit(timeout):
        check_format(session)
        batches, own = Batches(session, source.instance, stage), stage.topic.calendar.identity
        try:
            if batches.facts.calendar != own:
                raise KmsError(
                    f"The hub has one delivery of {batches.path} every {batches.facts.calendar}, but this topic "
                    f"loads every {own}. Give it the 'every', 'start' and 'timezone' of the hub's topic."
                )
            yield batches
        except StatementError as error:
            raise KmsError(f"The hub refuses: {error}") from None
