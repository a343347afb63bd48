"""Load daily deliveries into a PostgreSQL warehouse, in order, every night."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagster import Definitions


def build_definitions(path: str | os.PathLike[str] | None = None) -> "Definitions":
    """A project's assets, checks, jobs, sensors and resource, to be merged into a code location."""
    from kms_pipeline.defs import build  # Dagster takes seconds to import, and most commands do without.

    return build.build_definitions(path)
