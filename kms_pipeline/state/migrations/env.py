"""Alembic's entry point. The caller owns the transaction."""

from alembic import context

context.configure(connection=context.config.attributes["session"].connection, version_table_schema="etl")
context.run_migrations()
