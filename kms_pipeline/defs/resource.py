"""The resource `warehouse`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import dagster as dg
from pydantic import Field

from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.connection import Warehouse


class WarehouseResource(dg.ConfigurableResource[Any]):
    """A kms project's warehouse. Its `engine` is a SQLAlchemy engine."""

    # It names the project and not the URL, because Dagster stores and shows what a resource is given.
    project: str = Field(description="The project's folder.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Warehouse]:
        with closing(Warehouse(load_project(self.project))) as warehouse:
            yield warehouse
