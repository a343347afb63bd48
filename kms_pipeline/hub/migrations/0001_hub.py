"""The hub's bookkeeping, and the functions that instances call."""

from pathlib import Path

from alembic import context

revision = "0001"
down_revision = None


def upgrade() -> None:
    context.config.attributes["session"].run(Path(__file__).with_suffix(".sql").read_text())
