"""Turns one local file into typed rows and rejects."""

from kms_pipeline.parse.batch import Batch, Reject
from kms_pipeline.parse.reading import Reading, read

__all__ = ["Batch", "Reading", "Reject", "read"]
