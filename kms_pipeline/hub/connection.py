"""Connections to a hub."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from kms_pipeline.hub.batches import Batches
from kms_pipeline.hub.formats import check_format
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session, StatementError


class HubRefusal(KmsError):
    """The hub answers, but not for this instance or table."""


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
        try:
            yield Batches(session, source.instance, f"{stage.topic.name}/{stage.subtopic}")
        except StatementError as error:
            raise HubRefusal(f"The hub refuses: {error}") from None
