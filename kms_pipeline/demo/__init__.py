"""The KMS example: a project and its synthetic deliveries. This package only writes files."""

from kms_pipeline.demo.example import DEFAULT_DAYS, Example, write_example
from kms_pipeline.demo.story import Event

__all__ = ["DEFAULT_DAYS", "Event", "Example", "write_example"]
