"""Load daily deliveries into a PostgreSQL warehouse, in order, every night."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagster import Definitions

    from kms_pipeline.usercode.functions import Context

__all__ = ["Context", "build_definitions"]


def build_definitions(path: str | os.PathLike[str] | None = None) -> "Definitions":
    """A project's assets, checks, jobs, sensors and resource, to be merged into a code location."""
    from kms_pipeline.defs import build  # Dagster takes seconds to import, and most commands do without.

    return build.build_definitions(path)


def __getattr__(name: str) -> object:
    if name != "Context":
        raise AttributeError(f"module 'kms_pipeline' has no attribute '{name}'")
    from kms_pipeline.usercode.functions import Context

    return Context
