"""Periods other than days, starting states, and what instances hold that they may no longer see."""

from pathlib import Path

from alembic import context

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    context.config.attributes["session"].run(Path(__file__).with_suffix(".sql").read_text())
