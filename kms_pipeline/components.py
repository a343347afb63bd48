"""The Dagster component with which a `dg` project names a kms project in its `defs.yaml`."""

import dagster as dg
from pydantic import Field

from kms_pipeline.defs.build import build_definitions


class KmsProject(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs and sensors of a kms-pipeline project, and the resource `warehouse`."""

    project: str = Field(description="The project's folder, relative to the folder of this defs.yaml.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions((context.path / self.project).resolve())
