"""The resource `warehouse`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import dagster as dg

from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.connection import Warehouse


def warehouse_resource(root: Path) -> dg.ResourceDefinition:
    """It has no configuration: the URL, with its password, stays out of all that Dagster stores and shows."""

    @dg.resource(description=f"The warehouse of the project in {root}.")
    def warehouse() -> Iterator[Warehouse]:
        with closing(Warehouse(load_project(root))) as opened:
            yield opened

    return warehouse
