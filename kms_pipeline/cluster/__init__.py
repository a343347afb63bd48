"""The private PostgreSQL cluster, which serves as the warehouse when a project names none."""

from kms_pipeline.cluster.server import start, stop

__all__ = ["start", "stop"]
