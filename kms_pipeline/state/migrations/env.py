"""Alembic's entry point for the warehouse and the hub. The caller owns the transaction."""

from alembic import context

_given = context.config.attributes
context.configure(
    connection=_given["session"].connection,
    version_table_schema=_given["schema"],
    version_table=_given["table"],
)
context.run_migrations()
