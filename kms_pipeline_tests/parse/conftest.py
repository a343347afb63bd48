import pytest

from kms_pipeline.parse import limits


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few lines are a file of many blocks."""
    monkeypatch.setattr(limits, "BLOCK_BYTES", 64)
