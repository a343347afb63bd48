"""The work of each kind of workflow, behind one interface."""

from kms_pipeline.steps.kinds import prepare, run

__all__ = ["prepare", "run"]
