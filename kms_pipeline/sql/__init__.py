"""Connections to PostgreSQL, locks, quoting of values, and DDL."""
